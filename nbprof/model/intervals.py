"""Sets of time, as sorted intervals that do not overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nbprof.model.events import Columns, Ints


@dataclass(frozen=True, eq=False)
class Intervals(Columns):
    start_ns: Ints
    end_ns: Ints

    @classmethod
    def union(cls, start_ns: ArrayLike, end_ns: ArrayLike) -> Intervals:
        """The time covered by at least one of the spans."""
        starts, ends = np.asarray(start_ns, np.int64), np.asarray(end_ns, np.int64)
        order = np.argsort(starts, kind="stable")
        starts, reached = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reached[:-1]
        return cls(starts[opens], reached[np.roll(opens, -1)])

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())

    def covered_before(self, times_ns: Ints) -> Ints:
        """How much of the set lies before each time."""
        if not len(self):
            return np.zeros(len(times_ns), np.int64)
        through = np.cumsum(self.end_ns - self.start_ns)
        last = (np.searchsorted(self.start_ns, times_ns, "right") - 1).clip(0)
        still_ahead = self.end_ns[last] - times_ns.clip(self.start_ns[last], self.end_ns[last])
        covered: Ints = through[last] - still_ahead
        return covered
