"""The Python stacks of a snapshot, as a line log whose runs have no duration."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from nbprof.formats.building.batches import Memo
from nbprof.model.columns import NONE, Ints
from nbprof.model.lines import LineLog, LineSpans, Stacks
from nbprof.model.origin import SourceLine
from nbprof.source.frame_names import LONGEST_NAME, Frame

_DEEPEST_STACK = 200
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_PYTHON_FILE = re.compile(r"\.py$|^<")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\")


class SnapshotStacks:
    """Keeps the user's frames, and of installed packages the `forward` methods of their models."""

    def __init__(self) -> None:
        self.is_from_windows = False
        self._lines = Memo[SourceLine]()
        self._stacks = Memo[tuple[int, int]]()
        self._frames = Memo[tuple[str, int, str]](self._line_number)
        self._by_id: dict[int, tuple[int, SourceLine | None]] = {}
        self._known_lines: list[SourceLine] = []

    def stack_of(self, frames: Any) -> int:
        return self._read(frames)[0]

    def line_of(self, frames: Any) -> SourceLine | None:
        return self._read(frames)[1]

    def line_log(self, time_ns: Ints, stack: Ints) -> LineLog | None:
        """Make a log in which each of these stacks runs for an instant."""
        if not self._stacks:
            return None
        parent, line = np.array(list(self._stacks), np.int32).T
        zeros, known = np.zeros(len(parent), np.int64), stack != NONE
        lane = np.zeros(int(known.sum()), np.int32)
        runs = LineSpans(lane, stack[known], time_ns[known], time_ns[known], lane.astype(bool))
        return LineLog(tuple(self._lines), Stacks(line, parent, zeros, zeros), runs, 0, {})

    def _read(self, frames: Any) -> tuple[int, SourceLine | None]:
        """Read frames that come innermost first. Many entries may share one list of them."""
        if id(frames) not in self._by_id:
            stack, line = NONE, NONE
            for frame in reversed(frames[:_DEEPEST_STACK]) if type(frames) is list else ():
                match frame:
                    case {"filename": str(file), "line": int(number), "name": str(function)}:
                        if (own := self._frames[file, number, function]) != NONE:
                            stack, line = self._stacks[stack, own], own
            self._by_id[id(frames)] = stack, None if line == NONE else self._known_lines[line]
        return self._by_id[id(frames)]

    def _line_number(self, frame: tuple[str, int, str]) -> int:
        file, number, function = frame
        self.is_from_windows |= bool(_WINDOWS_PATH.match(file))
        if not _PYTHON_FILE.search(file) or (_INSTALLED.search(file) and function != "forward"):
            return NONE
        if not 0 <= number < 2**31 or len(file) + len(function) > LONGEST_NAME:
            return NONE
        own = Frame.at(file, number, function)
        if not own.is_the_users:
            return NONE
        line = SourceLine(own.file, number, function, function=function)
        if self._lines[line] == len(self._known_lines):
            self._known_lines.append(line)
        return self._lines[line]
