"""The traces of several processes that worked together."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.model.notes import Note
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class Clock:
    """How far a rank's clock ran ahead of the first rank's. None if that could not be found."""

    offset_ns: int | None = None
    error_ns: int | None = None
    """Nine in ten matching collectives end within this of each other, once it is corrected."""


@dataclass(frozen=True, eq=False)
class Job:
    ranks: tuple[Trace, ...]
    """By rank, and never empty."""
    clocks: tuple[Clock, ...] = ()
    """Empty until the ranks are aligned, after which they share `origin_ns` and `wall_ns`."""
    notes: tuple[Note, ...] = ()


def traces_of(recorded: Trace | Job) -> tuple[Trace, ...]:
    return recorded.ranks if isinstance(recorded, Job) else (recorded,)
