"""What each piece of GPU work waited for, and where the host waited for the GPU.

The threads that drive the GPU take turns, so they are treated as one host.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import FREE_CALL, named
from nbprof.analysis.time.idle import LAUNCH_LATENCY_NS
from nbprof.analysis.time.steps import backlog_end_ns
from nbprof.model.columns import NONE, Ints, Mask, Spans, lookup
from nbprof.model.events import Events, Kind
from nbprof.model.trace import Trace

_FULL_QUEUE = 900
"""With this much work outstanding, a launch blocks until there is room. CUDA's limit is 1,024."""
_MOST_JOINED = 8
_STREAM_WAIT = re.compile("StreamWaitEvent")
_NEVER = np.iinfo(np.int64).min // 4


@dataclass(frozen=True, eq=False)
class Tasks(Spans):
    """The device's work in the order of its launches, which puts every task after what it needs."""

    start_ns: Ints
    end_ns: Ints
    row: Ints
    launched_ns: Ints
    is_pinned: Mask
    """Whether it was held up by work from before the recording, and so stays where it ran."""
    previous: Ints
    """The task before it on its stream."""
    other: Ints
    """A task on another stream that held it up."""
    delays_ns: Ints
    """Three columns: how soon it can start after its launch, after `previous` and after `other`."""
    blocker: Ints
    """The task that it waited for last, or NONE if that was its own launch."""


@dataclass(frozen=True, eq=False)
class Waits(Spans):
    """The part of each blocking call that was spent waiting, in order. It can be empty."""

    start_ns: Ints
    end_ns: Ints
    task: Ints
    """The task that ended the wait."""
    is_for_all: Mask
    """Whether everything launched so far had ended."""
    launched: Ints
    """How many tasks had been launched."""


@dataclass(frozen=True, eq=False)
class Dependencies:
    tasks: Tasks
    waits: Waits
    joins: Mapping[int, Sequence[int]]
    """For some tasks, those on other streams that they were told to wait for."""


def find_dependencies(trace: Trace, host: HostEvents) -> Dependencies:
    tasks = _tasks(trace, host)
    return Dependencies(tasks, _waits(trace, host, tasks), _joins(trace, tasks))


def _tasks(trace: Trace, host: HostEvents) -> Tasks:
    events = trace.events
    rows = np.flatnonzero(events.on_device)
    rows = rows[np.lexsort((events.start_ns[rows], events.lane[rows]))]
    # Work with no recorded launch was launched no later than the next on its stream.
    launched_ns = _launched_ns(events, host, rows)
    for stream in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(events.lane[rows])) + 1):
        launched_ns[stream] = np.minimum.accumulate(launched_ns[stream][::-1])[::-1]
    before = np.where(np.diff(events.lane[rows], prepend=NONE) == 0, np.arange(len(rows)) - 1, NONE)
    order = np.lexsort((events.start_ns[rows], launched_ns))
    rows, launched_ns, previous = (
        rows[order],
        launched_ns[order],
        lookup(np.argsort(order), before[order]),
    )
    start_ns, end_ns = events.start_ns[rows], events.end_ns[rows]

    def ended_ns(task: Ints) -> Ints:
        return np.where(task == NONE, _NEVER, lookup(end_ns, task))

    is_late = start_ns - np.maximum(launched_ns, ended_ns(previous)) > LAUNCH_LATENCY_NS
    other = np.where(is_late, _last_to_end(end_ns, start_ns + 1), NONE)
    other[(other >= np.arange(len(rows))) | (start_ns - ended_ns(other) > LAUNCH_LATENCY_NS)] = NONE

    # The last to come keeps its measured delay. The others get the usual one, if that fits.
    slack_ns = start_ns[:, None] - np.column_stack(
        [launched_ns, ended_ns(previous), ended_ns(other)]
    )
    binding = slack_ns.argmin(axis=1)
    is_binding = binding[:, None] == np.arange(3)
    usual_ns = [
        np.median(slack_ns[is_binding[:, k], k]) if is_binding[:, k].any() else 0 for k in range(3)
    ]
    delays_ns = np.where(
        is_binding,
        slack_ns,
        np.minimum(slack_ns, np.clip(usual_ns, 0, LAUNCH_LATENCY_NS).astype(np.int64)),
    )
    blocker = np.choose(binding, [NONE, previous, other])
    backlog_ns = backlog_end_ns(trace, host)
    is_pinned = (start_ns <= backlog_ns) & (backlog_ns > 0)
    return Tasks(
        start_ns, end_ns, rows, launched_ns, is_pinned, previous, other, delays_ns, blocker
    )


def _launched_ns(events: Events, host: HostEvents, rows: Ints) -> Ints:
    """Find when the host had done its part of each launch. The rest of a blocking call waits."""
    launch, start_ns = host.launch[rows], events.start_ns[rows]
    called_ns, returned_ns = events.start_ns[launch], events.end_ns[launch]
    blocks = host.waiting[launch] & (launch != NONE)
    if blocks.any():
        lead_ns = min(int(np.median((start_ns - called_ns)[blocks])), LAUNCH_LATENCY_NS)
        returned_ns = np.where(blocks, called_ns + max(lead_ns, 0), returned_ns)
    return np.where(launch == NONE, start_ns, returned_ns.clip(max=start_ns).clip(min=called_ns))


def _last_to_end(end_ns: Ints, before_ns: Ints) -> Ints:
    order = np.argsort(end_ns, kind="stable")
    return lookup(order, np.searchsorted(end_ns[order], before_ns) - 1)


def _joins(trace: Trace, tasks: Tasks) -> dict[int, list[int]]:
    """Tie the first task after n StreamWaitEvents to the latest on n other streams.

    Traces seldom say which streams such a call joined. A tie holds only if the times agree.
    """
    calls_ns = trace.events.start_ns[named(trace, Kind.RUNTIME, _STREAM_WAIT)]
    waiters, counts = np.unique(np.searchsorted(tasks.launched_ns, calls_ns), return_counts=True)
    waiters, counts = waiters[waiters < len(tasks)], counts[waiters < len(tasks)]
    lane, latest = trace.events.lane[tasks.row], np.full((len(waiters), _MOST_JOINED), NONE)
    for stream in np.unique(lane) if len(waiters) else ():
        own = np.flatnonzero(lane == stream)
        task = lookup(own, np.searchsorted(own, waiters) - 1)
        task[lane[waiters] == stream] = NONE
        latest = -np.sort(-np.column_stack([latest, task]))[:, :_MOST_JOINED]
    latest[tasks.end_ns[latest] > tasks.start_ns[waiters, None]] = NONE
    rows = zip(waiters.tolist(), counts.tolist(), latest.tolist(), strict=True)
    return {waiter: [t for t in joined[:count] if t != NONE] for waiter, count, joined in rows}


def _waits(trace: Trace, host: HostEvents, tasks: Tasks) -> Waits:
    events = trace.events
    launches = np.unique(host.launch[tasks.row][host.launch[tasks.row] != NONE])
    began_ns, ends_ns = events.start_ns[launches], np.sort(tasks.end_ns)
    outstanding = np.searchsorted(tasks.launched_ns, began_ns) - np.searchsorted(ends_ns, began_ns)
    usual_ns = int(np.quantile(events.duration_ns[launches], 0.25)) if len(launches) else 0
    blocked = launches[(outstanding >= _FULL_QUEUE) & (events.duration_ns[launches] > 2 * usual_ns)]
    calls = np.flatnonzero(host.waiting | (named(trace, Kind.RUNTIME, FREE_CALL) & host.is_driving))
    rows = np.union1d(calls, blocked) if len(tasks) else calls[:0]
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]

    ready_ns, copies = (
        events.start_ns.copy(),
        host.copying[host.launch[tasks.row]] & (host.launch[tasks.row] != NONE),
    )
    ready_ns[host.launch[tasks.row[copies]]] = tasks.launched_ns[copies]
    start_ns, returned_ns = ready_ns[rows], events.end_ns[rows]
    launched = np.searchsorted(tasks.launched_ns, start_ns, "right")
    task = _last_to_end(tasks.end_ns, returned_ns + 1)
    is_for_all = lookup(np.maximum.accumulate(tasks.end_ns), launched - 1) <= returned_ns
    end_ns = np.maximum(start_ns, lookup(tasks.end_ns, task))
    # A runtime call and the driver call inside it are one wait.
    is_first = start_ns >= np.append(0, np.maximum.accumulate(returned_ns))[:-1]
    waits = Waits(start_ns, end_ns, task, is_for_all, launched)
    return waits.take(is_first & (task != NONE) & (task < launched))
