"""The pace and the memory of all of a run's steps, traced or not, in a bounded number of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, Self

from nbprof.model.timed import Retiming, Timed, TimeRange


@dataclass(frozen=True)
class PaceRow:
    """Consecutive steps, as the host saw them."""

    first_step: int
    steps: int
    end_ns: int
    total_ns: int
    """Their time, without the pauses between cells and nbprof's own."""
    core_wait_ns: int
    allocated_bytes: int | None
    """On the fullest GPU, as the last of them ended."""
    is_traced: bool
    """Whether nbprof was slowing them, with a profiler or its line hook."""
    samples: int | None = None
    """Those of the last of them."""


@dataclass(frozen=True)
class RunLength:
    """How many steps the loop would have taken."""

    steps: int
    of: Literal["run", "epoch"]


@dataclass(frozen=True)
class Run(Timed):
    rows: tuple[PaceRow, ...] = ()
    is_whole: bool = True
    """False if steps may have followed that could not be seen."""
    device: int | None = None
    holder: str | None = None
    """The variable that held the memory by which the run grew."""
    was_stopped: bool = False
    """By --stop."""
    length: RunLength | None = None

    @property
    def steps(self) -> int:
        return sum(row.steps for row in self.rows)

    def retimed(self, new_time: Retiming) -> Self:
        rows = (replace(row, end_ns=int(new_time(row.end_ns))) for row in self.rows)
        return replace(self, rows=tuple(rows))

    def during(self, time_range: TimeRange) -> None:
        """A range says nothing of the whole run."""
