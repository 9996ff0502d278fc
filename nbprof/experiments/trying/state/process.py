"""Saving what belongs to the whole process: its environment, and PyTorch's modes and generators."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from nbprof.experiments.generators import random_state_restorer
from nbprof.experiments.trying import private
from nbprof.experiments.trying.state.objects import Undo, save_dict
from nbprof.patching import attribute_at

_BACKEND_FLAGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    # After the older switches, since setting one of those changes some of these.
    *("fp32_precision", "cuda.matmul.fp32_precision", "mkldnn.matmul.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
)


def save_process(torch: Any) -> list[Undo]:
    settings = (_save_setting(read, write) for read, write in _settings(torch))
    return [*settings, _save_environment(), _save_autocast_depth(torch), _save_generators(torch)]


def _settings(torch: Any) -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Pair the functions that read and write each."""
    yield os.getcwd, os.chdir
    yield sys.path.copy, partial(sys.path.__setitem__, slice(None))
    yield partial(signal.getsignal, signal.SIGTERM), partial(signal.signal, signal.SIGTERM)
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.is_anomaly_enabled, torch.set_anomaly_enabled
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    for device in ("cpu", "cuda"):
        yield (
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
        )
        yield partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
    for flag in _BACKEND_FLAGS:
        *path, name = flag.split(".")
        owner = attribute_at(torch.backends, path)
        yield partial(getattr, owner, name, None), partial(setattr, owner, name)


def _save_setting(read: Callable[[], Any], write: Callable[[Any], object]) -> Undo:
    def value() -> Any:
        # Reading a switch for TF32 raises if the older and the newer ones disagree.
        with suppress(RuntimeError):
            return read()

    saved = value()
    return lambda: saved is not None and value() != saved and write(saved)


def _save_environment() -> Undo:
    saved = dict(os.environ)

    def undo() -> None:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved.items() - os.environ.items())

    return undo


def _save_autocast_depth(torch: Any) -> Undo:
    """Stop can skip an autocast's exit. Its cache of weights would then never be cleared."""
    torch.autocast_increment_nesting()
    depth = torch.autocast_decrement_nesting()

    def undo() -> None:
        torch.autocast_increment_nesting()
        while torch.autocast_decrement_nesting() > depth:
            pass
        torch.clear_autocast_cache()

    return undo


def _save_generators(torch: Any) -> Undo:
    restore = random_state_restorer()
    if torch.cuda.is_initialized():
        return restore
    seeds, restore_queue = (
        private.pending_cuda_seeds(torch),
        save_dict(private.cuda_seed_queue(torch)),
    )

    def undo() -> None:
        restore()
        restore_queue()
        if torch.cuda.is_initialized():  # The cell did that, so the generators had not been used.
            for generator in torch.cuda.default_generators:
                generator.manual_seed(generator.initial_seed())
            for seed in seeds:
                seed()

    return undo
