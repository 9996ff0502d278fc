"""Which line of the user's code each thread was on, and when."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.model.columns import Columns, Ints, Mask, Spans
from nbprof.model.origin import SourceLine
from nbprof.model.timed import Timed, TimeRange

WITHHELD = "…"
"""In a saved cell, stands for a line that did not run, in a function that did."""


@dataclass(frozen=True, eq=False)
class Stacks(Columns):
    """The tree of call stacks. A stack is a line, called from another stack."""

    line: Ints
    """Index into `LineLog.lines`."""
    parent: Ints
    folded_ns: Ints
    """The time of this stack's runs that were left out of a long log."""
    folded_hits: Ints


@dataclass(frozen=True, eq=False)
class LineSpans(Spans):
    """Stretches that a thread spent on one stack, in time order within each lane."""

    lane: Ints
    stack: Ints
    start_ns: Ints
    end_ns: Ints
    is_hit: Mask
    """True where the line begins, False where it carries on after a call."""

    def during(self, time_range: TimeRange) -> Self:
        began_inside = replace(self, is_hit=self.is_hit & time_range.holds(self.start_ns))
        return super(LineSpans, began_inside).during(time_range)


@dataclass(frozen=True, eq=False)
class LineLog(Timed):
    lines: tuple[SourceLine, ...]
    stacks: Stacks
    runs: LineSpans
    main_lane: int
    """The recording thread. Work on a thread with no line of its own is charged to this one's."""
    cells: Mapping[str, tuple[str, ...]]
    """The text of each cell in `lines`. A saved one has only what views show of it."""
    undercounted: tuple[int, ...] = ()
    """Indices of the lines that ran unwatched for a time, so that their hits are lower bounds."""

    def during(self, time_range: TimeRange) -> Self:
        """Cut the log. Folded runs have no time, so they are in no range."""
        zeros = np.zeros(len(self.stacks), np.int64)
        stacks = replace(self.stacks, folded_ns=zeros, folded_hits=zeros)
        return replace(self, runs=self.runs.during(time_range), stacks=stacks)


def enclosing_lines(cell: Sequence[str]) -> dict[int, tuple[int, ...]]:
    """For each line's number, find those of the lines that it is indented under, nearest first."""
    enclosing, headers = {}, list[tuple[int, int]]()
    for number, text in enumerate(cell, 1):
        indent = len(text) - len(text.lstrip())
        outer = [(depth, n) for depth, n in headers if depth < indent]
        enclosing[number] = tuple(n for _, n in reversed(outer))
        if text.lstrip()[:1].isidentifier():
            headers = [*outer, (indent, number)]
    return enclosing


def reading_order(line: SourceLine) -> tuple[int, str, int]:
    """Sort cells from the newest back, which puts the profiled one first, then files by name."""
    number = line.file.removeprefix("In[").removesuffix("]")
    return (-int(number), "", line.line) if number.isdecimal() else (1, line.file, line.line)
