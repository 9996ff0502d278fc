"""Which line of the user's code each thread was on, and when."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nbprof.model.events import Columns, Ints, Mask


@dataclass(frozen=True)
class SourceLine:
    file: str
    """A cell, as "In[3]", or a path that is never absolute."""
    line: int
    source: str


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
class Runs(Columns):
    """Stretches that a thread spent on one stack, in time order within each lane."""

    lane: Ints
    stack: Ints
    start_ns: Ints
    end_ns: Ints
    is_hit: Mask
    """True where the line begins, False where it carries on after a call."""


@dataclass(frozen=True, eq=False)
class LineLog:
    lines: tuple[SourceLine, ...]
    stacks: Stacks
    runs: Runs
    main_lane: int
    """The recording thread. Work on a thread with no line of its own is charged to this one's."""
    cells: Mapping[str, tuple[str, ...]]
    """The whole text of each cell in `lines`, to show the lines in their context."""
