"""Giving every instant of GPU idle time one cause, and a line where there is one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.figures import Total, TotalByName
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, Mask, Spans, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace

_LAUNCH_LATENCY_NS = 50_000
_LONGEST_REFILL = 64
"""Blame a sync for at most this many of the launches that follow it."""
_SHORTEST_STRETCH_NS = 500_000
_INSIDE_A_SPAN_NS = 1000


@dataclass(frozen=True)
class Breakdown:
    """A window of time, divided into busy time and idle time by cause."""

    window_ns: Total
    idle_by_cause: TotalByName

    @property
    def idle_ns(self) -> int:
        return sum(self.idle_by_cause.values())

    @property
    def busy_ns(self) -> int:
        return self.window_ns - self.idle_ns

    @property
    def busy_share(self) -> float:
        return 1 - self.idle_ns / (self.window_ns or 1)


@dataclass(frozen=True, eq=False)
class Idle(Spans):
    """Pieces of idle time, in order, which together cover it exactly."""

    start_ns: Ints
    end_ns: Ints
    cause: Ints
    stack: Ints
    """The call stack to blame, in the line log."""
    wait: Ints
    """For a sync, the row of the call that waited."""
    in_python: Mask
    """Whether the host was between operators, even if a sync is to blame."""

    @property
    def middle_ns(self) -> Ints:
        """Find each piece's midpoint, for looking it up in spans whose edges it may cross."""
        return (self.start_ns + self.end_ns) // 2

    def breakdown(self, window: Intervals, traced: Intervals) -> Breakdown:
        """Divide the window. Any part of it that was not traced is idle for an unknown cause."""
        sums = sum_by(self.cause, window.covered_within(self.start_ns, self.end_ns), len(Cause))
        sums[Cause.UNKNOWN] += window.minus(traced).total_ns
        return Breakdown(window.total_ns, {cause.key: int(sums[cause]) for cause in Cause})

    def in_long_python_stretches(self, calls: Intervals, wall_ns: int) -> Mask:
        """Mark the pieces that fall in a long gap between the host's calls."""
        gap_ns = np.append(calls.start_ns, wall_ns) - np.append(0, calls.end_ns)
        gap = np.searchsorted(calls.end_ns, self.start_ns, "right")
        stretches: Mask = self.in_python & (gap_ns[gap] >= _SHORTEST_STRETCH_NS)
        return stretches


def blame_idle(trace: Trace, host: HostEvents, work: Mask, lost_launches: Mask) -> Idle:
    """Give a cause to each instant of the traced time in which none of `work` ran."""
    events = trace.events
    busy = Intervals.of(events, work)
    idle = trace.traced.minus(busy)
    refills = _Refills(trace, host, busy, idle, work)
    queued, stalled = _already_launched(trace, host, work, idle)
    loading, compiling = Intervals.of(events, host.loading), Intervals.of(events, host.compiling)
    # Later layers win. Refills after a sync come below, as they replace only LAUNCH and PYTHON.
    layers = [
        (Cause.OTHER, Intervals.of(events, host.communicating)),
        (Cause.LAUNCH, host.in_calls),
        (Cause.OTHER, Intervals.of(events, host.slow_calls)),
        (Cause.SYNC, Intervals.of(events, host.waiting)),
        (Cause.ALLOCATION, Intervals.of(events, host.allocating)),
        (Cause.DATALOADER, loading),
        (Cause.COMPILE, compiling),
        (Cause.GC, Intervals.of(events, host.collecting)),
        (Cause.LAUNCH, queued),
        (Cause.OTHER, stalled),
        (Cause.UNKNOWN, _unrecorded(trace, host, work, lost_launches)),
    ]
    cuts = [edges for _, spans in layers for edges in (spans.start_ns, spans.end_ns)]
    cuts.append(refills.until_ns)
    if log := trace.line_log:
        cuts += [log.runs.start_ns[host.main_runs], log.runs.end_ns[host.main_runs]]
    start_ns, end_ns = idle.cut_at(np.concatenate(cuts))

    cause = np.full(len(start_ns), Cause.PYTHON, np.int8)
    for layer_cause, spans in layers:
        cause[spans.index_at(start_ns) != NONE] = layer_cause
    in_python = cause == Cause.PYTHON
    wait = refills.wait_at(start_ns)
    is_queued = queued.index_at(start_ns) != NONE
    cause[(wait != NONE) & (in_python | (cause == Cause.LAUNCH)) & ~is_queued] = Cause.SYNC
    wait[cause != Cause.SYNC] = NONE

    # A loader or a compile runs the user's lines too, but the line to blame is its caller.
    blamed_ns = start_ns.copy()
    for layer_cause, spans in ((Cause.DATALOADER, loading), (Cause.COMPILE, compiling)):
        pieces = cause == layer_cause
        blamed_ns[pieces] = spans.start_ns[spans.index_at(start_ns[pieces])] + _INSIDE_A_SPAN_NS
    waited = wait != NONE
    blamed_ns[waited] = (events.start_ns[wait[waited]] + events.end_ns[wait[waited]]) // 2
    stack = np.where(cause == Cause.UNKNOWN, NONE, host.stack_at(blamed_ns))
    return Idle(start_ns, end_ns, cause, stack, wait, in_python)


class _Refills:
    """Finds the idle time that each sync causes.

    The sync drains the queue, so it is blamed for later idle time, up to the GPU time that it
    waited for.
    """

    def __init__(
        self, trace: Trace, host: HostEvents, busy: Intervals, idle: Intervals, work: Mask
    ) -> None:
        events = trace.events
        rows = np.flatnonzero(host.waiting)
        self._rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
        self._start_ns, end_ns = events.start_ns[self._rows], events.end_ns[self._rows]
        lead_ns = busy.covered_within(self._start_ns, end_ns)
        until_ns = idle.time_covering(idle.covered_before(end_ns) + lead_ns)
        work_ns = np.sort(events.start_ns[work])
        refilled = (np.searchsorted(work_ns, end_ns) + _LONGEST_REFILL).clip(max=len(work_ns) - 1)
        self.until_ns: Ints = np.maximum(end_ns, np.minimum(until_ns, lookup(work_ns, refilled)))

    def wait_at(self, time_ns: Ints) -> Ints:
        """Find the sync to blame at each time, or NONE. Of several, the furthest-reaching wins."""
        reach_ns = np.maximum.accumulate(self.until_ns)
        extends = np.where(self.until_ns == reach_ns, np.arange(len(reach_ns)), 0)
        wait = lookup(
            np.maximum.accumulate(extends), np.searchsorted(self._start_ns, time_ns, "right") - 1
        )
        return np.where(time_ns < lookup(self.until_ns, wait), lookup(self._rows, wait), NONE)


def _already_launched(
    trace: Trace, host: HostEvents, work: Mask, idle: Intervals
) -> tuple[Intervals, Intervals]:
    """Find the short and the long idle gaps before queued work. The host causes neither.

    A short wait is the latency of a launch. A long one is for another stream, device or process.
    """
    events = trace.events
    rows = np.flatnonzero(work & (host.launch != NONE))
    gap = idle.index_at(events.start_ns[rows] - 1)
    rows, gap = rows[gap != NONE], gap[gap != NONE]
    end_ns = events.start_ns[rows]
    start_ns = np.maximum(idle.start_ns[gap], events.end_ns[host.launch[rows]])
    is_short = (start_ns < end_ns) & (end_ns - start_ns <= _LAUNCH_LATENCY_NS)
    is_long = end_ns - start_ns > _LAUNCH_LATENCY_NS
    return (
        Intervals.union(start_ns[is_short], end_ns[is_short]),
        Intervals.union(start_ns[is_long], end_ns[is_long]),
    )


def _unrecorded(trace: Trace, host: HostEvents, work: Mask, lost_launches: Mask) -> Intervals:
    """Find when work with no record may have run, and the gaps before work with no launch."""
    events = trace.events
    recorded = np.flatnonzero(work & (host.launch != NONE))
    recorded = recorded[np.argsort(host.time_ns[recorded], kind="stable")]
    lost_ns = events.start_ns[lost_launches]
    following = np.searchsorted(host.time_ns[recorded], lost_ns, "right")
    until_ns = np.append(events.start_ns[recorded], trace.wall_ns)[following]

    # Work launched before the trace began shows that the host's part in it was not recorded.
    first_launch_ns = events.start_ns[recorded[:1]].min(initial=trace.wall_ns)
    inherited = work & (host.launch == NONE) & (events.start_ns <= first_launch_ns)
    inherited_until_ns = events.start_ns[inherited].max(initial=0)
    return Intervals.union([0, *lost_ns], [inherited_until_ns, *np.maximum(lost_ns, until_ns)])
