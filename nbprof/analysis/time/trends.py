"""Lasting changes in a run's pace and memory.

Warm-up, epochs' ends and evaluations are brief, so a stretch is judged without its slowest steps.
A busy machine is slow for seconds at a time, so the shorter a change, the larger it must be.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbprof.model.columns import Columns, Floats, Mask
from nbprof.model.run import PaceRow

_FEWEST_ROWS, _FEWEST_LATE_ROWS = 20, 6
_LEAST_RATIO, _LEAST_EXCESS_NS, _LEAST_RISE = 1.5, 1_000_000, 1.05
_SHORTEST_GROWTH_NS = 200_000_000
_LONG_NS = 30 * 10**9
_BRIEF_CHANGES = ((5 * 10**9, 2.5), (10**9, 4))
"""A length, and the ratio that counts if it lasts that long, apart from waits for a core."""
_RUN_AHEAD_NS = 100_000_000
"""For about this long, a host can queue steps faster than its GPU runs them."""
_FEWEST_READINGS, _SLICES = 8, 10
_LEAST_LEAK_BYTES, _LEAST_STEP_BYTES = 2**23, 2**12


@dataclass(frozen=True, eq=False)
class Paces(Columns):
    """Stretches of steps, in order."""

    step_ns: Floats
    core_wait_ns: Floats
    """This too is for one step."""
    total_ns: Floats

    @classmethod
    def of_watched(cls, rows: Sequence[PaceRow]) -> Paces:
        own = [row for row in rows if not row.is_traced]
        columns = np.array([(r.total_ns, r.core_wait_ns, r.steps) for r in own], float)
        total_ns, wait_ns, steps = columns.reshape(-1, 3).T
        paces = cls(total_ns / steps, wait_ns / steps, total_ns)
        on_gpu = any(row.allocated_bytes for row in own)
        return paces.take(total_ns.cumsum() > on_gpu * min(_RUN_AHEAD_NS, total_ns.sum() / 10))

    def part(self, start: float, end: float) -> Paces:
        """Take the rows between these shares of them all, and at least three."""
        first, last = int(start * len(self)), int(end * len(self))
        first = max(0, min(first, len(self) - 3))
        return self.take(np.arange(first, min(max(last, first + 3), len(self))))

    def last(self, duration_ns: int) -> Paces:
        to_the_end_ns = self.total_ns[::-1].cumsum()[::-1]
        count = max(int((to_the_end_ns - self.total_ns < duration_ns).sum()), _FEWEST_LATE_ROWS)
        return self.take(np.arange(max(len(self) - count, 0), len(self)))

    def split(self, count: int) -> list[Paces]:
        return [self.take(rows) for rows in np.array_split(np.arange(len(self)), count)]

    @property
    def typical_ns(self) -> float:
        """A mean, since workers deliver in bursts, but without the outliers."""
        return float(self.step_ns[self._is_usual].mean())

    @property
    def wait_ns(self) -> float:
        return min(float(self.core_wait_ns.mean()), self.typical_ns)

    @property
    def running_ns(self) -> float:
        return self.typical_ns - self.wait_ns

    @property
    def _is_usual(self) -> Mask:
        usual: Mask = self.step_ns <= 2 * np.quantile(self.step_ns, 0.9, method="lower")
        return usual


class Change(NamedTuple):
    first: Paces
    last: Paces

    @property
    def ratio(self) -> float:
        return self.last.typical_ns / (self.first.typical_ns or 1)

    @property
    def excess_ns(self) -> float:
        return self.last.typical_ns - self.first.typical_ns

    @property
    def is_from_waiting(self) -> bool:
        return 2 * (self.last.wait_ns - self.first.wait_ns) > self.excess_ns > 0


def slowing(paces: Paces) -> Change | None:
    """Find steps that grew throughout, or that became slower and stayed so."""
    if len(paces) < _FEWEST_ROWS:
        return None
    change = Change(paces.part(0, 0.1), paces.part(0.9, 1)) if _keeps_growing(paces) else None
    change = change or lasting_change(paces)
    is_large = change and change.ratio >= _LEAST_RATIO and change.excess_ns >= _LEAST_EXCESS_NS
    return change if is_large else None


def lasting_change(paces: Paces) -> Change | None:
    """Compare the end with the start. Only a long change counts if it is for the better."""
    for length_ns, ratio in ((_LONG_NS, _LEAST_RATIO), *_BRIEF_CHANGES):
        last = paces.last(length_ns)
        earlier = len(paces) - len(last)
        if earlier < _FEWEST_LATE_ROWS:
            continue
        first = paces.take(np.arange(earlier)).part(0, max(0.2, _FEWEST_LATE_ROWS / earlier))
        if length_ns == _LONG_NS:
            ratios = [each.typical_ns / (first.typical_ns or 1) for each in last.split(3)]
            if min(ratios) >= ratio or max(ratios) <= 1 / ratio:
                return Change(first, last)
        elif min(each.running_ns for each in last.split(3)) >= ratio * first.typical_ns:
            return Change(first, last)
    return None


def _keeps_growing(paces: Paces) -> bool:
    fifths = paces.split(5)
    levels = [np.median([each.typical_ns for each in f.split(4)]) - f.wait_ns for f in fifths]
    rises = all(later >= _LEAST_RISE * earlier > 0 for earlier, later in pairwise(levels))
    is_large = levels[-1] >= _LEAST_RATIO * (levels[0] + fifths[0].wait_ns)
    return bool(rises and is_large and paces.total_ns.sum() >= _SHORTEST_GROWTH_NS)


class Growth(NamedTuple):
    bytes_per_step: int
    grown_bytes: int
    last_step: int
    last_bytes: int

    @property
    def is_a_leak(self) -> bool:
        """Keeping a few numbers from each step is not."""
        return self.grown_bytes >= _LEAST_LEAK_BYTES and self.bytes_per_step >= _LEAST_STEP_BYTES


def memory_growth(rows: Sequence[PaceRow]) -> Growth | None:
    """Measure memory that rose to the end, or give 0 for any other. None if it is unknown."""
    # The first steps make the gradients and the optimizer's state.
    known = [(r.first_step + r.steps, r.allocated_bytes) for r in rows[2:] if r.allocated_bytes]
    if len(known) < _FEWEST_READINGS:
        return None
    step, size = np.array(known, np.int64).T
    floors = [each.min() for each in np.array_split(size, min(_SLICES, len(size) // 2))]
    rises, half = np.diff(floors), len(size) // 2
    # A cache that has levelled off has the same size in the last few readings.
    still_rises = size[-2:].min() > size[-max(4, len(size) // _SLICES) :][:2].min()
    if not ((rises > 0).all() and 4 * rises[-1] >= rises.mean() and still_rises):
        return Growth(0, 0, int(step[-1]), int(size[-1]))
    slope = np.median((size[half:] - size[: len(size) - half]) / (step[half:] - step[:-half]))
    return Growth(round(slope), round(slope * (step[-1] - step[0])), int(step[-1]), int(size[-1]))
