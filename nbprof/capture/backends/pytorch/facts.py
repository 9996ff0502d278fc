"""Asking the program about its models, optimizers and loaders, as each is first used.

This runs no operator, waits for no GPU, and keeps no object alive.
"""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections import Counter
from dataclasses import replace
from itertools import islice
from traceback import walk_stack
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.capture.logs import Logs
from nbprof.model.facts import (
    Facts,
    LibraryFacts,
    LoaderFacts,
    ModelCall,
    ModelFacts,
    Named,
    OptimizerFacts,
)
from nbprof.source.statements import statements_calling
from nbprof.source.variables import global_variables, names_of
from nbprof.tensors.private import imported_torch, overrides_disabled

_MOST_OBJECTS, _MOST_MODULES, _MOST_UNTRACED_CALLS = 20, 2000, 1000
_QUANTISERS = ("bitsandbytes", "torchao", "torch.ao", "auto_gptq", "gptqmodel", "awq", "optimum")


class FactLog:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._seen: dict[int, tuple[weakref.ref[Any], int]] = {}
        """By id, each object that has been asked, and its place in its list."""
        self._models: list[ModelFacts] = []
        self._calls: list[ModelCall] = []
        self._optimizers: list[OptimizerFacts] = []
        self._loaders: list[LoaderFacts] = []
        self._library: LibraryFacts | None = None
        self._detects_anomalies = False

    def before_top_module(self, frame: FrameType) -> None:
        torch, model = sys.modules["torch"], private.called_object(frame)
        if self._is_new(model, self._models):
            facts = _model_facts(torch, model)
            if facts.dtype is None:  # A loss or a transform.
                self._seen[id(model)] = weakref.ref(model), -1
            else:
                self._models.append(facts)
                self._library = self._library or _library_on_the_stack(frame)
        known, index = self._seen.get(id(model), (None, -1))
        has_room = self._logs.is_tracing or len(self._calls) < _MOST_UNTRACED_CALLS
        if index >= 0 and known and known() is model and has_room:
            modes = bool(vars(model).get("training")), torch.is_grad_enabled()
            self._calls.append(ModelCall(clock.now_ns(), index, *modes))

    def before_backward(self) -> None:
        self._detects_anomalies |= sys.modules["torch"].is_anomaly_enabled()

    def after_update(self, optimizer: Any) -> None:
        if self._is_new(optimizer, self._optimizers):
            arguments = inspect.signature(type(optimizer).__init__).parameters
            takes = tuple(name for name in ("fused", "foreach") if name in arguments)
            if type(optimizer).__name__ == "Adagrad":  # Only the CPU has its fused form.
                takes = ("foreach",)
            self._optimizers.append(OptimizerFacts(*names_of(optimizer), takes))

    def before_epoch(self, frame: FrameType) -> None:
        loader = private.called_object(frame)
        if self._is_new(loader, self._loaders):
            is_iterable = isinstance(
                loader.dataset, sys.modules["torch"].utils.data.IterableDataset
            )
            size = loader.batch_size if type(loader.batch_size) is int else None
            self._loaders.append(LoaderFacts(*names_of(loader), size, is_iterable))

    def added_to(self, facts: Facts) -> Facts:
        if (torch := imported_torch()) is None:
            return facts
        library = self._library
        made: list[Named | None] = [*self._optimizers, *self._loaders, library]
        makers = {each.class_name for each in (*made, library and library.arguments) if each}
        if any(model.is_from_transformers for model in self._models):
            makers |= {"from_pretrained", "pipeline"}
        return replace(
            facts,
            models=tuple(self._models),
            model_calls=tuple(self._calls),
            optimizers=tuple(self._optimizers),
            loaders=tuple(self._loaders),
            library=library,
            detects_anomalies=self._detects_anomalies,
            blocks_launches=os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            is_gpu_build=bool(torch.version.cuda or torch.version.hip),
            has_torch_variable=global_variables().get("torch") is torch,
            statements=statements_calling(makers),
        )

    def _is_new(self, value: object, listed: list[Any]) -> bool:
        """Say whether to ask this object now. If so, it is taken to join the end of that list."""
        known = self._seen.get(id(value))
        if (known and known[0]() is value) or len(listed) >= _MOST_OBJECTS:
            return False
        self._seen[id(value)] = weakref.ref(value), len(listed)
        return True


def _model_facts(torch: Any, model: Any) -> ModelFacts:
    modules = list(islice(torch.nn.Module.modules(model), _MOST_MODULES))
    weights = (w for module in modules for w in private.own_weights(module) if w is not None)
    sizes = Counter[tuple[Any, bool]]()
    with overrides_disabled(torch):
        for weight in weights:
            if not torch.nn.parameter.is_lazy(weight):
                sizes[weight.dtype, weight.is_cpu] += weight.numel()
    if not sizes:
        return ModelFacts(type(model).__name__, None)
    (dtype, is_on_cpu), _ = sizes.most_common(1)[0]
    classes = {base for kind in set(map(type, modules)) for base in kind.__mro__}
    layers = torch.nn.modules
    return ModelFacts(
        *names_of(model),
        dtype=str(dtype).removeprefix("torch."),
        is_on_cpu=is_on_cpu,
        is_quantised=any(each.__module__.startswith(_QUANTISERS) for each in classes)
        or any(map(private.is_quantised_or_offloaded, modules)),
        has_dropout=any(isinstance(m, private.dropout_base(torch)) and m.p > 0 for m in modules),
        has_batch_norm=any(
            isinstance(m, private.batch_norm_base(torch)) and m.track_running_stats for m in modules
        ),
        has_multihead_attention=layers.MultiheadAttention in classes,
        is_from_transformers=any(each.__name__ == "PreTrainedModel" for each in classes),
        has_built_in_forward=getattr(type(model).forward, "__module__", "").startswith("torch.nn."),
    )


def _library_on_the_stack(frame: FrameType) -> LibraryFacts | None:
    for caller, _ in walk_stack(frame):
        if library := private.library_of(caller):
            owner = caller.f_locals["self"]
            arguments = getattr(owner, "args", None) if library == "Transformers" else None
            tokenizer = getattr(owner, "tokenizer", None) if library == "pipeline" else None
            return LibraryFacts(
                *names_of(owner),
                library,
                arguments=arguments and Named(*names_of(arguments)),
                can_pad=tokenizer is None or tokenizer.pad_token is not None,
            )
    return None
