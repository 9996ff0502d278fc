"""Giving every instant of GPU idle time one cause, and a line where there is one."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nbprof.analysis.devices import covered
from nbprof.analysis.host import Host
from nbprof.analysis.trees import lookup, sum_by
from nbprof.model.events import NONE, Columns, Ints, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace

_LAUNCH_LATENCY_NS = 50_000
_LONGEST_REFILL = 64
"""Launches. After that many, an empty queue is no longer the fault of the wait before them."""
_INSIDE_A_SPAN_NS = 1000


class Cause(IntEnum):
    DATALOADER = 0
    SYNC = 1
    COMPILE = 2
    ALLOCATION = 3
    GC = 4
    LAUNCH = 5
    PYTHON = 6
    OTHER = 7
    UNKNOWN = 8


@dataclass(frozen=True, eq=False)
class Idle(Columns):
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
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def middle_ns(self) -> Ints:
        """For looking a piece up in spans that it was not cut at."""
        return (self.start_ns + self.end_ns) // 2

    def by_cause(self) -> dict[str, int]:
        sums = sum_by(self.cause, self.duration_ns, len(Cause))
        return {cause.name.lower(): int(sums[cause]) for cause in Cause}


def blame_idle(trace: Trace, host: Host, work: Mask, lost_launches: Mask) -> Idle:
    """The traced time in which none of `work` ran. With no work, that is all of it."""
    events = trace.events
    busy = covered(events, work)
    idle = trace.traced.minus(busy)
    refills = _Refills(trace, host, busy, idle, work)
    queued, stalled = _already_launched(trace, host, work, idle)
    dispatching = covered(events, host.dispatching)
    loading, compiling = covered(events, host.loading), covered(events, host.compiling)
    # Later layers win. The refill is settled apart, because it replaces only launch and python.
    layers = [
        (Cause.OTHER, covered(events, host.communicating)),
        (Cause.LAUNCH, dispatching),
        (Cause.OTHER, covered(events, host.busy_otherwise)),
        (Cause.SYNC, covered(events, host.waiting)),
        (Cause.ALLOCATION, covered(events, host.allocating)),
        (Cause.DATALOADER, loading),
        (Cause.COMPILE, compiling),
        (Cause.GC, covered(events, host.collecting)),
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
    """A host that waits for the GPU gives up its lead. The GPU then idles for up to that long."""

    def __init__(
        self, trace: Trace, host: Host, busy: Intervals, idle: Intervals, work: Mask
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
        """Of the waits that have begun, the one that reaches furthest, if it reaches this far."""
        reach_ns = np.maximum.accumulate(self.until_ns)
        extends = np.where(self.until_ns == reach_ns, np.arange(len(reach_ns)), 0)
        wait = lookup(
            np.maximum.accumulate(extends), np.searchsorted(self._start_ns, time_ns, "right") - 1
        )
        return np.where(time_ns < lookup(self.until_ns, wait), lookup(self._rows, wait), NONE)


def _already_launched(
    trace: Trace, host: Host, work: Mask, idle: Intervals
) -> tuple[Intervals, Intervals]:
    """Idle time before work that was in the queue, for which the host is not to blame.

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


def _unrecorded(trace: Trace, host: Host, work: Mask, lost_launches: Mask) -> Intervals:
    """When work with no record may have run, and the gaps before work with no launch."""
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
