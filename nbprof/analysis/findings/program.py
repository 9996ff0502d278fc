"""The one description of the recorded program, from which all advice is chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.card import Card
from nbprof.analysis.findings.fixes.user_code import UserCode
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, sum_by
from nbprof.model.events import Kind
from nbprof.model.facts import Facts, ModelFacts, OptimizerFacts
from nbprof.model.origin import SourceLine
from nbprof.model.roles import Precision, Role
from nbprof.model.trace import Settings, Trace

_FUSED_UPDATES = aten("_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_")
_OPTIMIZERS_TAKE = {
    **dict.fromkeys(("Adam", "AdamW", "SGD"), ("fused", "foreach")),
    **dict.fromkeys(("Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop"), ("foreach",)),
}

COMPILERS = {"JAX": "jax.jit", "TensorFlow": "tf.function"}
"""The decorator that compiles a function, in the frameworks that run on XLA."""


@dataclass(frozen=True)
class Program:
    framework: str | None
    """"PyTorch", "JAX" or "TensorFlow". None for any other program, such as one in C++."""
    library: str | None
    """What runs the loop: "Transformers" (its Trainer), "pipeline", "Lightning" or "Keras"."""
    device: Literal["cuda", "cpu"]
    card: Card
    settings: Settings
    facts: Facts
    code: UserCode
    takes_our_options: bool
    """Whether nbprof recorded it, so that advice can name nbprof's options."""
    has_operators: bool
    """Nsight's traces never do."""
    trains: bool
    generates: bool
    is_compiled: bool
    """Whether any of it went through torch.compile."""
    uses_graphs: bool
    is_quantised: bool
    uses_bfloat16: bool
    optimizer: str | None
    """The class of the one whose updates took the longest."""
    has_fused_updates: bool
    main_model: ModelFacts | None
    """The one that was called most often."""
    line_of_the_model: SourceLine | None
    """The line that last called it."""
    lines_of_models: tuple[SourceLine, ...]
    """All that called any model."""

    @classmethod
    def of(cls, trace: Trace, host: HostEvents, generates: bool) -> Program:
        events, shown = trace.events, trace.provenance
        has_operators = bool(events.is_a(Kind.OPERATOR).any())
        is_compiled = events.has(Role.COMPILED_REGION, Role.COMPILED_KERNEL).any()
        facts = trace.facts
        counts = Counter(call.model for call in facts.model_calls)
        main = max(counts, key=counts.__getitem__, default=None)
        called_ns = [call.time_ns for call in facts.model_calls if call.model == main][-1:]
        return cls(
            # A live trace is read with nbprof's own operators, which are then dropped.
            framework=shown.framework if has_operators or not trace.is_live else None,
            library="Keras"
            if facts.keras
            else facts.library.library
            if facts.library
            else shown.library,
            device="cuda" if events.on_device.any() else "cpu",
            card=Card.of(trace),
            settings=trace.settings,
            facts=facts,
            code=UserCode(trace),
            takes_our_options=trace.is_live,
            has_operators=has_operators,
            trains=len(host.backward) > 0
            or shown.has_backward_kernels
            or any(each.phase == "backward" for each in trace.details),
            generates=generates,
            is_compiled=bool(is_compiled or trace.compiles),
            uses_graphs=bool(events.has(Role.GRAPH_LAUNCH).any()),
            is_quantised=shown.has_quantised_kernels or any(m.is_quantised for m in facts.models),
            uses_bfloat16=bool((events.precision == Precision.BFLOAT16.value).any())
            or any(model.dtype == "bfloat16" for model in facts.models),
            optimizer=_main_optimizer(trace, host),
            has_fused_updates=bool(operators_named(trace, _FUSED_UPDATES).any()),
            main_model=None if main is None else facts.models[main],
            line_of_the_model=next(iter(lines_at(trace, host, called_ns)), None),
            lines_of_models=lines_at(trace, host, [each.time_ns for each in facts.model_calls]),
        )

    @property
    def interface(self) -> str | None:
        """What the user's code is written in, and so what advice must be."""
        return "Keras" if self.library == "Keras" else self.framework

    @property
    def has_dataloaders(self) -> bool:
        """Whether any wait for a batch is for one of PyTorch's, that the user made."""
        run = self.facts.keras
        return run.source == "DataLoader" if run else self.framework != "TensorFlow"

    @property
    def is_python(self) -> bool:
        """Whether the time between calls is known to be Python's."""
        return self.has_operators or self.takes_our_options

    @property
    def calls_in_words(self) -> str:
        """Say what the host's recorded calls go into."""
        if self.has_operators and self.framework:
            return self.framework
        return "an operator or the GPU's runtime" if self.takes_our_options else "the GPU's runtime"

    @property
    def can_compile(self) -> bool:
        """Whether `torch.compile` would work. Inductor skips bfloat16 on a card that lacks it."""
        is_skipped = self.uses_bfloat16 and self.card.emulates_bfloat16
        is_refused = self.card.is_too_old_for_triton or self.is_quantised
        return self.interface == "PyTorch" and not (is_skipped or is_refused)

    @property
    def can_be_tried(self) -> bool:
        """Whether `%%gputry` could run it: it is a notebook's, and calls a model in PyTorch."""
        is_in_a_cell = any(each.file.startswith("In[") for each in self.code.lines)
        return is_in_a_cell and self.main_model is not None and self.library != "Keras"

    @property
    def can_fuse_optimizer(self) -> bool:
        return "fused" in self.optimizer_takes and not self.has_fused_updates

    @property
    def optimizer_facts(self) -> OptimizerFacts | None:
        return next((o for o in self.facts.optimizers if o.class_name == self.optimizer), None)

    @property
    def optimizer_takes(self) -> tuple[str, ...]:
        """Which of `fused` and `foreach` it accepts. A file tells only the name of its class."""
        facts = self.optimizer_facts
        return facts.takes if facts else _OPTIMIZERS_TAKE.get(self.optimizer or "", ())

    def label(self, cause: Cause) -> str:
        return self._renamed(cause, "host code", "input pipeline") or cause.label

    def phrase(self, cause: Cause) -> str:
        waiting = self._renamed(cause, "waiting for code on the host", "waiting for batches")
        return waiting or cause.phrase

    def phrase_on_host(self, cause: Cause) -> str:
        own = self._renamed(cause, "in code on the host", "waiting for batches")
        return own or cause.phrase_on_host

    def _renamed(self, cause: Cause, if_not_python: str, without_dataloaders: str) -> str | None:
        if cause is Cause.PYTHON and not self.is_python:
            return if_not_python
        return (
            without_dataloaders if cause is Cause.DATALOADER and not self.has_dataloaders else None
        )


def lines_at(trace: Trace, host: HostEvents, times_ns: Sequence[int]) -> tuple[SourceLine, ...]:
    """List the user's lines that were running at these times, each once."""
    log, stacks = trace.line_log, host.stack_at(np.array(times_ns, np.int64))
    if log is None:
        return ()
    return tuple(log.lines[i] for i in np.unique(log.stacks.line[stacks[stacks != NONE]]))


def _main_optimizer(trace: Trace, host: HostEvents) -> str | None:
    """Read the class from spans such as "Optimizer.step#AdamW.step"."""
    updates = trace.events.take(host.updating)
    if not len(updates):
        return None
    name = trace.strings[sum_by(updates.name, updates.duration_ns, len(trace.strings)).argmax()]
    return name.partition("#")[2].removesuffix(".step")
