"""How the host spans of one kind nest within each thread."""

from __future__ import annotations

import copy
from typing import Protocol

import numpy as np

from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, Mask, is_among, nesting_order, stable_order, sum_by
from nbprof.model.events import Events, Kind
from nbprof.model.roles import Role
from nbprof.model.timed import TimeRange


class ThreadSpans(Protocol):
    @property
    def lane(self) -> Ints: ...
    @property
    def start_ns(self) -> Ints: ...
    @property
    def end_ns(self) -> Ints: ...


class Nesting(Forest):
    """A forest whose nodes are the spans, ordered by lane and then by time."""

    def __init__(self, events: Events, kind: Kind, chosen: Mask | bool = True) -> None:
        rows = np.flatnonzero(events.is_a(kind) & chosen)
        rows = rows[nesting_order(events.start_ns[rows], events.end_ns[rows])]
        self.rows = rows[stable_order(events.lane[rows])]
        """For each node, its row in the events. NONE if it lies outside a range that was cut."""
        self.name = events.name[self.rows]
        self.lane = events.lane[self.rows]
        self.start_ns = events.start_ns[self.rows]
        self.end_ns = events.end_ns[self.rows]
        self.duration_ns: Ints = self.end_ns - self.start_ns
        self.shapes = events.shapes[self.rows]
        self.role, self.family = events.role[self.rows], events.family[self.rows]
        super().__init__(enclosing_spans(self.lane, self.end_ns))

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, *roles: Role) -> Mask:
        return is_among(self.role, roles)

    def cut(self, shown: TimeRange, origin_ns: int, new_row: Ints) -> Nesting:
        """Keep every node, but count only its time in the range. Times count from `origin_ns`."""
        part = copy.copy(self)
        part.rows = new_row[self.rows]
        part.start_ns, part.end_ns = self.start_ns - origin_ns, self.end_ns - origin_ns
        part.duration_ns = shown.clip(self.end_ns) - shown.clip(self.start_ns)
        return part

    def self_ns(self) -> Ints:
        duration_ns = self.duration_ns
        # Old traces round to microseconds, so children can add up to more than their parent.
        return (duration_ns - sum_by(self.parent, duration_ns, len(self))).clip(0)

    def innermost(self, lane: Ints, time_ns: Ints) -> Ints:
        """Find the deepest node that is open on each lane at each time, or NONE."""
        found = latest_started(self.lane, self.start_ns, lane, time_ns)
        pending = np.flatnonzero(found != NONE)
        while len(pending := pending[self.end_ns[found[pending]] < time_ns[pending]]):
            found[pending] = self.parent[found[pending]]
            pending = pending[found[pending] != NONE]
        return found


def enclosing_spans(lane: Ints, end_ns: Ints) -> Ints:
    """Find each span's parent. They must be ordered by lane, then by start, then longest first."""
    # The parent is the nearest earlier span that ends no sooner. A candidate that ends sooner
    # rules out everything that it has ruled out itself, so the search jumps ahead.
    parent = np.arange(len(lane)) - 1
    parent[1:][lane[1:] != lane[:-1]] = NONE
    pending = np.flatnonzero(parent != NONE)
    while len(pending := pending[end_ns[parent[pending]] < end_ns[pending]]):
        parent[pending] = parent[parent[pending]]
        pending = pending[parent[pending] != NONE]
    return parent


def innermost_open(tree: ThreadSpans, parent: Ints, spans: ThreadSpans, least_ns: Ints) -> Ints:
    """Find the innermost node that is long enough, and open at each span's midpoint.

    Midpoints tolerate the small difference between the profiler's clock and the line log's.
    """
    middle_ns, length_ns = (spans.start_ns + spans.end_ns) // 2, tree.end_ns - tree.start_ns
    found = latest_started(tree.lane, tree.start_ns, spans.lane, middle_ns)
    pending = np.flatnonzero(found != NONE)
    while len(pending):
        at = found[pending]
        pending = pending[
            (tree.end_ns[at] < middle_ns[pending]) | (length_ns[at] < least_ns[pending])
        ]
        found[pending] = parent[found[pending]]
        pending = pending[found[pending] != NONE]
    return found


def latest_started(span_lane: Ints, span_start_ns: Ints, lane: Ints, time_ns: Ints) -> Ints:
    """For each lane and time, find the last span to have started there, or NONE.

    The spans must be ordered by lane and then by start.
    """
    found = np.full(len(lane), NONE)
    if not len(span_lane):
        return found
    # Grouped once, since a scan for each lane would be quadratic with thousands of threads.
    rows = np.flatnonzero(lane != NONE)
    rows = rows[stable_order(lane[rows])]
    lanes = span_lane[np.append(True, span_lane[1:] != span_lane[:-1])]
    bounds = [np.searchsorted(each, [lanes, lanes + 1]).T for each in (span_lane, lane[rows])]
    for (first, stop), (first_asked, stop_asked) in zip(*bounds, strict=True):
        asked = rows[first_asked:stop_asked]
        started = np.searchsorted(span_start_ns[first:stop], time_ns[asked], "right")
        found[asked] = np.where(started > 0, first + started - 1, NONE)
    return found
