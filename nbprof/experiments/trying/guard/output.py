"""Discarding what a trial prints, displays, logs, warns of and plots."""

from __future__ import annotations

import logging
import sys
from contextlib import ExitStack
from typing import Any

from nbprof.errors import warnings_ignored
from nbprof.experiments.trying.guard.callers import Callers
from nbprof.patching import wrap


def discard_output(undo: ExitStack, shell: Any, callers: Callers) -> None:
    """The streams are patched, not replaced, because a handler made meanwhile keeps its stream."""

    def add_handler(original: Any, logger: logging.Logger, hdlr: logging.Handler) -> None:
        if callers.is_the_cell():  # An import adds its handlers only once, so they stay.
            undo.callback(logger.removeHandler, hdlr)
        original(logger, hdlr)

    for stream in (sys.stdout, sys.stderr):
        wrap(undo, stream, "write", lambda _original, text: len(text))
    for name in ("publish", "clear_output"):
        wrap(undo, shell.display_pub, name, _do_nothing)
    wrap(undo, logging.Logger, "callHandlers", _do_nothing)
    wrap(undo, logging.Logger, "addHandler", add_handler)
    undo.enter_context(warnings_ignored())
    undo.callback(_close_figures_other_than, _figures())


def _do_nothing(*_args: object, **_kwargs: object) -> None:
    pass


def _figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


def _close_figures_other_than(earlier: set[int]) -> None:
    """A notebook shows every open figure when its cell ends."""
    for number in _figures() - earlier:
        sys.modules["matplotlib.pyplot"].close(number)
