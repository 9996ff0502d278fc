"""Ending a run from inside the user's code: when it has done enough, is refused, or is stopped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NoReturn

from nbprof.errors import Error
from nbprof.model.origin import SourceLine
from nbprof.source.sources import Sources
from nbprof.units import elided

_MOST_SWALLOWED = 3
_LONGEST_SOURCE = 60


class Refusal(Error):
    """The cell cannot be tried safely. The message says why, and what to do."""


class RunEnded(BaseException):
    """Passes `except Exception`, and the `except KeyboardInterrupt` that saves a checkpoint."""


class Ending:
    """Once the end is due, every check raises, in case the user's code catches one."""

    def __init__(self, cell: CodeType) -> None:
        self.was_interrupted = False
        self.refusal: str | None = None
        self.sources = Sources()
        self._cell, self._process = cell, os.getpid()
        self._is_due, self._raised = False, 0

    @contextmanager
    def of_a_run(self) -> Iterator[None]:
        self._is_due, self._raised, self.refusal = False, 0, None
        try:
            with suppress(RunEnded):
                yield
        finally:
            if sys.gettrace() is _trace_nothing:
                sys.settrace(None)

    def on_interrupt(self, _signal: int, frame: FrameType | None) -> None:
        """Raise only inside the cell, so that nothing can cut a restore short."""
        if os.getpid() != self._process:
            raise KeyboardInterrupt  # At which a DataLoader's worker ends quietly.
        self.was_interrupted = True
        if self._is_in_the_cell(frame):
            self._raise()

    def check(self) -> None:
        is_due = self._is_due or self.was_interrupted or self.refusal
        if is_due and self._is_in_the_cell(sys._getframe()):
            self._raise()

    def end(self) -> None:
        self._is_due = True
        self.check()

    def refuse(self, action: str, remedy: str = "Move that to another cell.") -> NoReturn:
        """`action` is what the running line would do, as in "would delete a file"."""
        reason = refusal_at(self.running_line(), action, remedy)
        self.refusal = self.refusal or reason
        if os.getpid() == self._process:
            self.check()
        raise Refusal(reason)  # In a worker or a thread, which hands errors on.

    def running_line(self) -> SourceLine | None:
        frames = self.sources.running(sys._getframe())
        return self.sources.line(frames[-1].f_code, frames[-1].f_lineno) if frames else None

    def _is_in_the_cell(self, frame: FrameType | None) -> bool:
        return any(each.f_code is self._cell for each, _ in walk_stack(frame))

    def _raise(self) -> NoReturn:
        self._raised += 1
        if self._raised > _MOST_SWALLOWED:
            # A bare `except:` in an endless loop. Raise at the first line of its handler too.
            for frame in self.sources.running(sys._getframe()):
                frame.f_trace = _raise_at_a_line
            sys.settrace(_trace_nothing)
        raise RunEnded


def refusal_at(line: SourceLine | None, action: str, remedy: str) -> str:
    source = elided(line.source.strip(), _LONGEST_SOURCE) if line else ""
    return f"{f'{line.place} (`{source}`)' if line else 'The cell'} {action}. {remedy}"


def _trace_nothing(*_event: Any) -> None:
    """Python calls a frame's own trace function only while the thread has one."""


def _raise_at_a_line(_frame: FrameType, event: str, _argument: Any) -> Any:
    if event == "line":
        raise RunEnded
    return _raise_at_a_line
