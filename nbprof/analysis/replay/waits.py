"""Where a host waited for the GPU, and for which tasks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import SHORTEST_STRETCH_NS, HostEvents
from nbprof.analysis.replay.hosts import MAIN_HOST, Hosts
from nbprof.analysis.replay.tasks import Tasks, Ties
from nbprof.analysis.time.backlog import LAUNCH_LATENCY_NS
from nbprof.model.columns import NONE, Ints, Mask, Spans, distinct_rows, lookup
from nbprof.model.events import Events
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

_FULL_QUEUE = 900
"""With this much work outstanding, a launch blocks until there is room. CUDA's limit is 1,024."""


@dataclass(frozen=True, eq=False)
class HostWaits(Spans):
    """The part of each blocking call that was spent waiting. It can be empty."""

    start_ns: Ints
    end_ns: Ints
    host: Ints


def find_waits(
    trace: Trace, host: HostEvents, hosts: Hosts, tasks: Tasks
) -> tuple[HostWaits, Ties]:
    waits, ties = _in_calls(trace, host, hosts, tasks)
    if not trace.provenance.is_xla or not len(tasks):
        return waits, ties
    more, task = _in_pauses(trace, host, tasks, Intervals.union(waits.start_ns, waits.end_ns))
    more_ties = Ties(len(waits) + np.arange(len(more)), task)
    return HostWaits.concatenate([waits, more]), Ties.concatenate([ties, more_ties])


def _in_pauses(
    trace: Trace, host: HostEvents, tasks: Tasks, known: Intervals
) -> tuple[HostWaits, Ints]:
    """Find JAX's waits, which are recorded only with Python's frames, and the task that ended each.

    They show as pauses in the host's calls and lines that end just after the GPU has caught up.
    """
    spans: list[Spans] = [trace.events.take(host.dispatching)]
    if trace.line_log:
        spans.append(trace.line_log.runs.take(host.main_runs))
    edges_ns = np.concatenate([ns for each in spans for ns in (each.start_ns, each.end_ns)])
    start_ns, end_ns = trace.traced.cut_at(edges_ns)
    task = tasks.last_ended(end_ns)
    done_ns = lookup(tasks.end_ns, task)
    launched = np.searchsorted(np.sort(tasks.called_ns), end_ns)
    is_wait = launched == np.searchsorted(np.sort(tasks.end_ns), end_ns, "right")
    is_wait &= (done_ns - start_ns > SHORTEST_STRETCH_NS) & (end_ns - done_ns < SHORTEST_STRETCH_NS)
    is_wait &= ~known.holds((start_ns + done_ns) // 2)
    return HostWaits(start_ns, done_ns, np.full(len(task), MAIN_HOST)).take(is_wait), task[is_wait]


def _in_calls(trace: Trace, host: HostEvents, hosts: Hosts, tasks: Tasks) -> tuple[HostWaits, Ties]:
    """Keep even the calls that found the GPU done, since after a change they may have to wait."""
    events = trace.events
    frees = host.driving(Role.FREE)
    for_room = events.has(Role.QUEUE_WAIT) & (events.duration_ns > LAUNCH_LATENCY_NS)
    is_wait = (host.waiting | events.has(Role.ARRAY_WAIT) | for_room | frees) & (len(tasks) > 0)
    is_wait[tasks.launch[tasks.is_blocking]] = is_wait[_blocked_launches(events, tasks)] = True
    rows = _outermost(events, np.flatnonzero(is_wait))
    rows = rows[hosts.stops_its_host(events, rows)]
    began_ns = events.start_ns.copy()
    blocking = np.flatnonzero(tasks.is_blocking)
    began_ns[tasks.launch[blocking]] = np.maximum(tasks.launched_ns, tasks.called_ns)[blocking]
    blocked = HostWaits(began_ns[rows], events.end_ns[rows], hosts.of_lane[events.lane[rows]])

    is_for_all = (frees | events.has(Role.DEVICE_SYNC))[rows]
    is_for_a_stream = (host.waiting & ~events.has(Role.EVENT_SYNC))[rows]
    stream, told = tasks.recorded_waits(rows)
    told = np.where(told == NONE, tasks.last_launched(tasks.stream, stream, blocked.start_ns), told)
    # A thread most likely waits for the stream to which it last launched.
    thread = np.where(is_for_a_stream & (told == NONE), events.lane[rows], NONE)
    own = tasks.last_launched(tasks.thread, thread, blocked.start_ns + 1)
    ties = Ties.concatenate(
        [
            *map(Ties.of_each, (told, own)),
            Ties.of_each(
                np.where(told == NONE, tasks.last_ended(blocked.end_ns, blocked.host), NONE)
            ),
            _all_launched(blocked, is_for_all, hosts, tasks),
        ]
    )
    ties = ties.take(tasks.end_ns[ties.task] <= blocked.end_ns[ties.waiter])
    ties = Ties.concatenate([ties, _ending_with(blocked, _ended_ns(blocked, ties, tasks), tasks)])
    ties = ties.take(distinct_rows(ties.waiter, ties.task)[1])

    # A copy or a free goes on to work on the host. A plain wait has nothing more to do.
    end_ns, only_waits = _ended_ns(blocked, ties, tasks), (host.waiting & ~host.copying)[rows]
    end_ns = np.where(only_waits, np.maximum(end_ns, blocked.end_ns - LAUNCH_LATENCY_NS), end_ns)
    return HostWaits(blocked.start_ns, end_ns, blocked.host), ties


def _blocked_launches(events: Events, tasks: Tasks) -> Ints:
    """Find the launches that had to wait for room in the queue."""
    launches = np.unique(tasks.launch[tasks.launch != NONE])
    if not len(launches):
        return launches
    began_ns, each_ns = events.start_ns[launches], events.duration_ns[launches]
    launched, ended = (
        np.searchsorted(np.sort(t), began_ns) for t in (tasks.called_ns, tasks.end_ns)
    )
    blocked: Ints = launches[
        (launched - ended >= _FULL_QUEUE) & (each_ns > 2 * np.quantile(each_ns, 0.25))
    ]
    return blocked


def _outermost(events: Events, rows: Ints) -> Ints:
    """Drop the driver's call inside a runtime call, since the two are one wait."""
    rows = rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows], events.lane[rows]))]
    is_inner = np.zeros(len(rows), bool)
    is_inner[1:] = events.start_ns[rows[1:]] < events.end_ns[rows[:-1]]
    is_inner[1:] &= np.diff(events.lane[rows]) == 0
    return rows[~is_inner]


def _all_launched(calls: HostWaits, is_for_all: Mask, hosts: Hosts, tasks: Tasks) -> Ties:
    """Tie the calls that wait for a whole device to what each stream did since the last such."""
    parts = [Ties.of_each(np.zeros(0, int))]
    for host in np.unique(calls.host[is_for_all]):
        own = np.flatnonzero(is_for_all & (calls.host == host))
        own = own[np.argsort(calls.start_ns[own], kind="stable")]
        first = np.maximum(
            np.searchsorted(calls.start_ns[own], tasks.called_ns, "right"),
            np.searchsorted(np.maximum.accumulate(calls.end_ns[own]), tasks.end_ns),
        )
        is_shared = hosts.process[tasks.host] == hosts.process[host]
        waiter = np.where(is_shared, np.append(own, NONE)[first], NONE)
        # Only the last of a stream's tasks matters, since it follows the rest.
        follows = (tasks.previous != NONE) & (waiter[tasks.previous] == waiter)
        waiter[tasks.previous[follows]] = NONE
        parts.append(Ties(waiter, np.arange(len(tasks))).take(waiter != NONE))
    return Ties.concatenate(parts)


def _ended_ns(calls: HostWaits, ties: Ties, tasks: Tasks) -> Ints:
    """Find when each call had nothing left to wait for."""
    end_ns = calls.start_ns.copy()
    np.maximum.at(end_ns, ties.waiter, tasks.end_ns[ties.task])
    return end_ns.clip(max=calls.end_ns)


def _ending_with(calls: HostWaits, ended_ns: Ints, tasks: Tasks) -> Ties:
    """Tie the calls that went on for longer to any task that ended when they did.

    It may be another host's, or seem to end just after the call, since the clocks differ a little.
    """
    late = np.flatnonzero(calls.end_ns - ended_ns > LAUNCH_LATENCY_NS)
    returned_ns, task = calls.end_ns[late], np.full(len(late), NONE)
    for allowance_ns in (LAUNCH_LATENCY_NS, 0):
        last = tasks.last_ended(returned_ns + allowance_ns)
        fits = lookup(tasks.end_ns, last) >= returned_ns - LAUNCH_LATENCY_NS
        fits &= lookup(tasks.start_ns, last) < returned_ns
        task = np.where(fits, last, task)
    return Ties(late, task).take(task != NONE)
