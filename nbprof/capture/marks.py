"""The marks that users put in their own code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import ContextDecorator
from numbers import Integral
from typing import Any

from nbprof.capture.lines.signposts import log_signpost
from nbprof.capture.recorder import active_recorder
from nbprof.errors import OptionError

STEP_LISTENERS: list[Callable[[int | None], None]] = []
"""Each is called at every `step`, with its samples, whether or not anything is recording."""


class annotate(ContextDecorator):
    """Name a stretch of code, as a `with` block or a decorator."""

    def __init__(self, name: str) -> None:
        self._name = str(name)

    def __enter__(self) -> None:
        if not _is_being_compiled() and (recorder := active_recorder()):
            recorder.open_annotation(self, self._name)

    def __exit__(self, *exception: object) -> None:
        if not _is_being_compiled() and (recorder := active_recorder()):
            recorder.close_annotation(self)

    def _recreate_cm(self) -> annotate:
        return annotate(self._name)  # A decorated function can recurse, or run on two threads.


def step(kind: str | None = None, samples: int | None = None, tokens: int | None = None) -> None:
    """Mark the end of a step. Once this is called, optimizer steps no longer count as steps.

    Only steps of one `kind` are compared with each other. `samples` and `tokens` are how many the
    step processed, which lets runs with different batch sizes be compared.
    """
    if _is_being_compiled():
        return
    if not isinstance(kind, str | None):
        raise OptionError(f"a step's kind must be text, not {kind!r}")
    counts = _count("samples", samples), _count("tokens", tokens)
    if recorder := active_recorder():
        recorder.step(kind, *counts)
    for listener in STEP_LISTENERS:
        listener(counts[0])


def _count(name: str, value: object) -> int | None:
    if value is None:
        return None
    # Not a tensor: reading one would make the host wait for the GPU.
    if not isinstance(value, Integral) or int(value) < 0:
        raise OptionError(f"{name} must be an int, 0 or more, not this {type(value).__name__}")
    return int(value)


def signpost(category: str, name: str, parameters: Mapping[str, Any] | None = None) -> None:
    """Mark this instant in the profile, and log it to the `nbprof.signpost` logger."""
    if not _is_being_compiled():
        log_signpost(category, name, parameters)
        if recorder := active_recorder():
            recorder.logs.signposts.add(category, name, parameters)


def _is_being_compiled() -> bool:
    """Dynamo must not see whether a recording is on, or it would compile a graph for each case."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())
