"""What a DataLoader's worker processes did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.model.timed import Timed, TimeRange


@dataclass(frozen=True)
class WorkerLine:
    line: SourceLine
    total_ns: int
    self_ns: int


@dataclass(frozen=True, eq=False)
class Worker(Timed):
    number: int
    """Its place in its loader. A later epoch's worker has the same one."""
    batches: Intervals
    """When it was making each batch."""
    cpu_share: float
    """How much of that time it was on a core, rather than waiting."""
    lines: tuple[WorkerLine, ...] = ()
    transforms_ns: Mapping[str, int] = field(default_factory=dict)
    """By class. These times and the lines' are sampled."""

    def during(self, time_range: TimeRange) -> Self | None:
        """Cut the batches. The sampled totals have no times, so they are in no range."""
        batches = self.batches.during(time_range)
        return replace(self, batches=batches, lines=(), transforms_ns={}) if len(batches) else None
