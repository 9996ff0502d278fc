"""Sets of time, as sorted intervals that do not overlap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nbprof.model.columns import NONE, Ints, Mask, Spans

AnySpans = TypeVar("AnySpans", bound=Spans)


@dataclass(frozen=True, eq=False)
class Intervals(Spans):
    start_ns: Ints
    end_ns: Ints

    @classmethod
    def union(cls, start_ns: ArrayLike, end_ns: ArrayLike) -> Intervals:
        """The time covered by at least one of the spans."""
        starts, ends = np.asarray(start_ns, np.int64), np.asarray(end_ns, np.int64)
        if len(starts) < 2:
            return cls(starts.copy(), ends.copy())
        order = starts.argsort(kind="stable")
        starts, reached = starts[order], np.maximum.accumulate(ends[order])
        is_break = np.ones(len(starts) + 1, bool)
        is_break[1:-1] = starts[1:] > reached[:-1]
        return cls(starts[is_break[:-1]], reached[is_break[1:]])

    @classmethod
    def of(cls, spans: Spans, rows: Mask | Ints) -> Intervals:
        """The time covered by those rows of a table."""
        return cls.union(spans.start_ns[rows], spans.end_ns[rows])

    @classmethod
    def joined(cls, sets: Iterable[Intervals]) -> Intervals:
        """The time covered by at least one of the sets."""
        spans = cls.concatenate([cls.union([], []), *sets])
        return cls.union(spans.start_ns, spans.end_ns)

    @property
    def total_ns(self) -> int:
        return int(self.duration_ns.sum())

    def covered_before(self, times_ns: Ints) -> Ints:
        """How much of the set lies before each time."""
        if not len(self):
            return np.zeros(len(times_ns), np.int64)
        if len(self) == 1:  # As most windows are, and then nothing need be searched.
            return np.asarray(times_ns.clip(self.start_ns[0], self.end_ns[0]) - self.start_ns[0])
        through = np.cumsum(self.duration_ns)
        last = (np.searchsorted(self.start_ns, times_ns, "right") - 1).clip(0)
        still_ahead = self.end_ns[last] - times_ns.clip(self.start_ns[last], self.end_ns[last])
        covered: Ints = through[last] - still_ahead
        return covered

    def covered_within(self, start_ns: Ints, end_ns: Ints) -> Ints:
        """How much of the set lies in each span."""
        return self.covered_before(end_ns) - self.covered_before(start_ns)

    def trimmed(self, spans: AnySpans) -> AnySpans:
        """Shorten each span to the length of its part in these intervals."""
        end_ns = spans.start_ns + self.covered_within(spans.start_ns, spans.end_ns)
        return type(spans)(**spans.columns() | {"end_ns": end_ns})

    def time_covering(self, amounts_ns: Ints) -> Ints:
        """When that much of the set has passed, or it has ended: `covered_before` inverted."""
        if not len(self):
            return np.zeros(len(amounts_ns), np.int64)
        through = np.cumsum(self.duration_ns)
        index = np.searchsorted(through, amounts_ns).clip(max=len(self) - 1)
        times_ns: Ints = self.end_ns[index] - (through[index] - amounts_ns).clip(0)
        return times_ns

    def index_at(self, times_ns: Ints) -> Ints:
        """The interval that holds each time, or NONE. An interval does not hold its own end."""
        index = np.searchsorted(self.start_ns, times_ns, "right") - 1
        if len(self):
            index[times_ns >= self.end_ns[index]] = NONE
        return index

    def within(self, start_ns: int, end_ns: int) -> Intervals:
        starts, ends = self.start_ns.clip(min=start_ns), self.end_ns.clip(max=end_ns)
        return Intervals(starts, ends).take(starts < ends)

    def minus(self, other: Intervals) -> Intervals:
        start_ns, end_ns = self.cut_at(np.concatenate([other.start_ns, other.end_ns]))
        kept = other.index_at(start_ns) == NONE
        return Intervals.union(start_ns[kept], end_ns[kept])

    def intersection(self, other: Intervals) -> Intervals:
        # Each of ours overlaps a run of theirs.
        first = np.searchsorted(other.end_ns, self.start_ns, "right")
        counts = (np.searchsorted(other.start_ns, self.end_ns) - first).clip(0)
        ours = np.repeat(np.arange(len(self)), counts)
        theirs = np.arange(len(ours)) + (first + counts - np.cumsum(counts))[ours]
        start_ns = np.maximum(self.start_ns[ours], other.start_ns[theirs])
        end_ns = np.minimum(self.end_ns[ours], other.end_ns[theirs])
        return Intervals.union(start_ns[start_ns < end_ns], end_ns[start_ns < end_ns])

    def holds(self, times_ns: Ints) -> Mask:
        if len(self) == 1:
            return np.asarray((times_ns >= self.start_ns[0]) & (times_ns < self.end_ns[0]))
        held: Mask = self.index_at(times_ns) != NONE
        return held

    def cut_at(self, times_ns: Ints) -> tuple[Ints, Ints]:
        """The starts and ends of the pieces that cutting at these times leaves."""
        edges = np.sort(np.concatenate([self.start_ns, self.end_ns, times_ns]), kind="stable")
        is_piece = (edges[:-1] < edges[1:]) & (self.index_at(edges[:-1]) != NONE)
        return edges[:-1][is_piece], edges[1:][is_piece]
