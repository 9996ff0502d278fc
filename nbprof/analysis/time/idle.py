"""Finding what the host was doing whenever a device was idle."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.backlog import LAUNCH_LATENCY_NS, unseen_backlog
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.events import Events
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

_LONGEST_REFILL = 64
"""Blame a sync for at most this many of the launches that follow it."""
_INSIDE_A_SPAN_NS = 1000

_Layers: TypeAlias = list[tuple[Cause, Intervals]]
"""Where several hold an instant, the last one wins."""


def idle_pieces(trace: Trace, host: HostEvents, device: int, work: Mask, lost: Mask) -> Account:
    """Give a cause to each traced instant in which none of the device's `work` ran."""
    events = trace.events
    busy = Intervals.of(events, work)
    idle = trace.traced.minus(busy)
    queued, stalled = _already_launched(trace, host, work, idle)
    elsewhere = Intervals.of(events, events.on_device & ~work)
    layers = [
        *_host_layers(events, host, elsewhere),
        (Cause.UNKNOWN, unseen_backlog(trace, host)),
        (Cause.LAUNCH, queued),
        (Cause.QUEUED, stalled),
    ]
    refills = _Refills(trace, host, busy, idle, work)
    unrecorded = _unrecorded(trace, host, work, lost)
    layers.append((Cause.UNKNOWN, unrecorded))
    start_ns, end_ns, cause = _layered(trace, host, idle, layers, refills.until_ns)

    in_python = cause == Cause.PYTHON
    wait = refills.wait_at(start_ns)
    cause[(wait != NONE) & (in_python | (cause == Cause.LAUNCH)) & ~queued.holds(start_ns)] = (
        Cause.SYNC
    )
    wait[(cause != Cause.SYNC) & (cause != Cause.HOST_COPY)] = NONE

    blamed_ns, waited = _blamed_ns(trace, host, start_ns, cause), wait != NONE
    blamed_ns[waited] = (events.start_ns[wait[waited]] + events.end_ns[wait[waited]]) // 2
    stack = np.where(unrecorded.holds(start_ns), NONE, host.stack_at(blamed_ns))
    devices, none = np.full(len(cause), device, np.int32), np.full(len(cause), NONE)
    return Account(start_ns, end_ns, devices, cause, stack, none, wait, in_python)


def host_pieces(trace: Trace, host: HostEvents, on_gpu: bool = False) -> Account:
    """Give a cause to each traced instant of the host. With no GPU, its operators compute."""
    events = trace.events
    layers = (
        _host_layers(events, host, Intervals.union([], []))
        if on_gpu
        else [
            (Cause.COMMUNICATION, Intervals.of(events, host.communicating)),
            (Cause.COMPUTE, Intervals.of(events, host.dispatching | host.helping)),
            *_whole_tasks(events, host),
        ]
    )
    if not on_gpu:  # XLA goes on computing while the loop fetches a batch or compiles.
        fetching = Intervals.of(events, host.loading)
        layers += [
            (Cause.COMPUTE, fetching.intersection(Intervals.of(events, host.calculating))),
            (Cause.COMPUTE, host.executing),
        ]
    cuts_ns = events.start_ns[host.calculating], events.end_ns[host.calculating]
    start_ns, end_ns, cause = _layered(trace, host, trace.traced, layers, *cuts_ns)
    stack = host.stack_at(_blamed_ns(trace, host, start_ns, cause))
    if len(host.compiled_work):  # XLA's threads compute while the code is already on a later line.
        caller = host.dispatching_stack_at(start_ns)
        stack = np.where((cause == Cause.COMPUTE) & (caller != NONE), caller, stack)
    none = np.full(len(cause), NONE)
    return Account(start_ns, end_ns, none, cause, stack, none, none, cause == Cause.PYTHON)


def _host_layers(events: Events, host: HostEvents, other_devices_busy: Intervals) -> _Layers:
    waiting = Intervals.of(events, host.blocking)
    return [
        (Cause.QUEUED, Intervals.of(events, host.communicating)),
        (Cause.SYNC, Intervals.of(events, events.has(Role.ARRAY_WAIT))),
        (Cause.CPU_OPERATOR, Intervals.of(events, host.helping)),
        (Cause.LAUNCH, host.in_calls),
        (Cause.CPU_OPERATOR, Intervals.of(events, host.computing)),
        (Cause.OTHER, Intervals.of(events, host.slow_calls)),
        (Cause.SYNC, waiting),
        (Cause.HOST_COPY, Intervals.of(events, host.copying)),
        (Cause.QUEUED, waiting.intersection(other_devices_busy)),
        (Cause.ALLOCATION, Intervals.of(events, host.allocating)),
        (Cause.COLD_START, host.starting_cold),
        *_whole_tasks(events, host),
        (Cause.TRACING, host.stalls.tracing),
    ]


def _whole_tasks(events: Events, host: HostEvents) -> _Layers:
    """List the causes that own every call made inside them."""
    return [
        (Cause.DATALOADER, Intervals.of(events, host.loading)),
        (Cause.COMPILE, Intervals.of(events, host.driving(Role.COMPILE))),
        (Cause.GC, Intervals.of(events, events.has(Role.GARBAGE_COLLECTION))),
    ]


def _layered(
    trace: Trace, host: HostEvents, time: Intervals, layers: _Layers, *more_cuts_ns: Ints
) -> tuple[Ints, Ints, Ints]:
    """Cut the time at every edge and line. Return the pieces' starts, ends and causes."""
    layers = [(cause, spans) for cause, spans in layers if len(spans)]
    cuts = [edges for _, spans in layers for edges in (spans.start_ns, spans.end_ns)]
    if log := trace.line_log:
        cuts += [log.runs.start_ns[host.main_runs], log.runs.end_ns[host.main_runs]]
    start_ns, end_ns = time.cut_at(np.concatenate([time.start_ns, *cuts, *more_cuts_ns]))
    # A thread between operators may be waiting for those of a thread that was not traced.
    between_calls = Cause.UNKNOWN if trace.gaps.has_unseen_threads else Cause.PYTHON
    cause = np.full(len(start_ns), between_calls, np.int8)
    for layer_cause, spans in layers:
        cause[spans.holds(start_ns)] = layer_cause
    return start_ns, end_ns, cause


def _blamed_ns(trace: Trace, host: HostEvents, start_ns: Ints, cause: Ints) -> Ints:
    """Find when to look for each piece's line. A loader or a compile is blamed on its caller."""
    blamed_ns = start_ns.copy()
    for task, spans in _whole_tasks(trace.events, host)[:2]:
        pieces, inside_ns = cause == task, spans.start_ns + _INSIDE_A_SPAN_NS
        # JAX tells of a compile afterwards, so its start can be late, and inside the function.
        if task is Cause.COMPILE and trace.provenance.framework == "JAX":
            inside_ns = spans.end_ns - _INSIDE_A_SPAN_NS
        blamed_ns[pieces] = inside_ns[spans.index_at(start_ns[pieces])]
    return blamed_ns


class _Refills:
    """Finds the idle time that each sync causes.

    The sync drains the queue, so it is blamed for later idle time, up to the GPU time that it
    waited for.
    """

    def __init__(
        self, trace: Trace, host: HostEvents, busy: Intervals, idle: Intervals, work: Mask
    ) -> None:
        events = trace.events
        rows = np.flatnonzero(host.blocking)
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
    is_short = (start_ns < end_ns) & (end_ns - start_ns <= LAUNCH_LATENCY_NS)
    is_long = end_ns - start_ns > LAUNCH_LATENCY_NS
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
