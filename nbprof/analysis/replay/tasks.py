"""The GPU's work, with when each piece was launched and which other pieces it waited for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.nesting import latest_started
from nbprof.analysis.replay.hosts import Hosts
from nbprof.analysis.time.backlog import LAUNCH_LATENCY_NS
from nbprof.model.columns import NONE, Columns, Ints, Mask, lookup
from nbprof.model.details import SyncRecord
from nbprof.model.events import Kind, last_match
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

_MOST_JOINED = 8


@dataclass(frozen=True, eq=False)
class Ties(Columns):
    """Pairs of something that waited, and the task that it waited for."""

    waiter: Ints
    task: Ints

    @classmethod
    def of_each(cls, task: Ints) -> Ties:
        """Tie each waiter, in order, to its task, unless that is NONE."""
        return cls(np.arange(len(task)), task).take(task != NONE)


class Tasks:
    """The kernels, copies and memsets, in the order in which they started."""

    def __init__(self, trace: Trace, host: HostEvents, hosts: Hosts) -> None:
        self._trace, events = trace, trace.events
        rows = np.flatnonzero(events.on_device)
        self.row = rows[np.lexsort((events.end_ns[rows], events.start_ns[rows]))]
        self.start_ns, self.end_ns = events.start_ns[self.row], events.end_ns[self.row]
        self.stream, self.launch = events.lane[self.row], host.launch[self.row]

        self._by_stream = order = np.argsort(self.stream, kind="stable")
        self.previous = np.full(len(order), NONE)
        """The task before it on its stream."""
        follows = np.diff(self.stream[order]) == 0
        self.previous[order[1:][follows]] = order[:-1][follows]

        self.is_blocking = host.waiting[self.launch] & (self.launch != NONE)
        """Whether its launch is a call that waits for it, as a pageable copy's is."""
        self.is_blocking |= self._held_up_its_launch()

        # With no recorded launch, work that follows on at once was queued with the work before.
        was_queued = (self.launch == NONE) & (self.previous != NONE)
        was_queued &= self.start_ns - self.end_ns[self.previous] <= LAUNCH_LATENCY_NS
        head = np.empty_like(order)
        head[order] = order[np.maximum.accumulate(np.arange(len(order)) * ~was_queued[order])]
        launch = self.launch[head]
        self.thread = lookup(events.lane, launch)
        self.host = hosts.of_lane[np.where(launch == NONE, self.stream, self.thread)]
        self.called_ns = np.where(launch == NONE, self.start_ns[head], events.start_ns[launch])
        self.launched_ns = self._launched_ns()[head]
        """When the host had done its part."""

    def __len__(self) -> int:
        return len(self.row)

    def _held_up_its_launch(self) -> Mask:
        """Mark the tasks whose launch is seen to wait for them, as under CUDA_LAUNCH_BLOCKING."""
        events = self._trace.events
        called_ns, returned_ns = events.start_ns[self.launch], events.end_ns[self.launch]
        was_queued = self.start_ns - lookup(self.end_ns, self.previous) <= LAUNCH_LATENCY_NS
        held: Mask = (
            (self.launch != NONE)
            & (returned_ns - called_ns > LAUNCH_LATENCY_NS)
            & (self.end_ns <= returned_ns)
            & (self.end_ns >= returned_ns - LAUNCH_LATENCY_NS)
            & (was_queued | (2 * (self.end_ns - self.start_ns) > returned_ns - called_ns))
        )
        return held

    def _launched_ns(self) -> Ints:
        events, blocks = self._trace.events, self.is_blocking
        called_ns, returned_ns = events.start_ns[self.launch], events.end_ns[self.launch]
        if blocks.any():  # The rest of such a call is a wait.
            lead_ns = np.clip(np.median((self.start_ns - called_ns)[blocks]), 0, LAUNCH_LATENCY_NS)
            returned_ns = returned_ns.clip(
                max=np.where(blocks, called_ns + int(lead_ns), returned_ns)
            )
        launched_ns = np.where(
            self.launch == NONE, self.start_ns, returned_ns.clip(max=self.start_ns)
        )
        # Nothing is launched later than what follows it on its stream.
        order = self._by_stream
        for own in np.split(order, np.flatnonzero(np.diff(self.stream[order])) + 1):
            launched_ns[own] = np.minimum.accumulate(launched_ns[own][::-1])[::-1]
        return launched_ns

    def last_launched(self, group: Ints, wanted: Ints, before_ns: Ints) -> Ints:
        """Find the last task of each `wanted` group, such as a stream, launched before a time."""
        return _last_in_group(group, self.called_ns, wanted, before_ns - 1)

    def last_ended(self, by_ns: Ints, host: Ints | None = None) -> Ints:
        """Find the last task to have ended by each time, among a host's or among all."""
        if host is None:
            return _last_in_group(0 * self.host, self.end_ns, 0 * by_ns, by_ns)
        return _last_in_group(self.host, self.end_ns, host, by_ns)

    def recorded_waits(self, calls: Ints) -> tuple[Ints, Ints]:
        """Read what the trace says of each call that waits or makes a stream wait.

        Return the stream that the call is about, and the last task that the CUDA event which it
        names stands for. Each is NONE where that was not recorded.
        """
        events, details = self._trace.events, self._trace.details
        told = np.array([self._facts(each.wait) for each in details], int)
        records = events.rows(Kind.OTHER)
        if not (len(calls) and told.size and (told != NONE).any()):
            return np.full(len(calls), NONE), np.full(len(calls), NONE)
        records = records[events.details[records] != NONE]
        records = records[(told[events.details[records]] != NONE).any(axis=1)]
        record = lookup(records, last_match(events.correlation[records], events.correlation[calls]))
        stream, source, correlation = (
            lookup(column, lookup(events.details, record)) for column in told.T
        )
        runtime = events.rows(Kind.RUNTIME)
        marker = lookup(runtime, last_match(events.correlation[runtime], correlation))
        source[(marker == NONE) | (correlation == NONE)] = NONE
        return stream, self.last_launched(self.stream, source, events.start_ns[marker])

    def _facts(self, wait: SyncRecord | None) -> tuple[int, int, int]:
        if wait is None:
            return NONE, NONE, NONE
        stream, source = (
            self._lanes.get((wait.device, str(each)), self._lanes.get((None, str(each)), NONE))
            for each in (wait.stream, wait.on_stream)
        )
        return stream, source, NONE if wait.on_correlation is None else wait.on_correlation

    @cached_property
    def _lanes(self) -> dict[tuple[int | None, str], int]:
        """Index the streams by device and id, and by id alone for a wait on another device."""
        streams = [(index, self._trace.lanes[index]) for index in np.unique(self.stream).tolist()]
        return {(d, lane.id): index for index, lane in streams for d in (None, lane.device)}

    def joins(self) -> Ties:
        """Tie the first task after each StreamWaitEvent to the work on other streams before it.

        Where the trace does not say which streams a call joined, n calls are taken to tie the
        thread's next task to the latest on n other streams. A tie holds only if the times agree.
        """
        events = self._trace.events
        calls = np.flatnonzero(events.has(Role.STREAM_WAIT))
        stream, source = self.recorded_waits(calls)
        called_ns = events.start_ns[calls]
        waiter = np.where(
            stream == NONE,
            self._next_launched(self.thread, events.lane[calls], called_ns),
            self._next_launched(self.stream, stream, called_ns),
        )
        guessed = self._latest_elsewhere(waiter[(source == NONE) & (waiter != NONE)])
        ties = Ties.concatenate([Ties(waiter, source), guessed])
        ties = ties.take((ties.task != NONE) & (ties.task < ties.waiter))
        return ties.take(self.end_ns[ties.task] <= self.start_ns[ties.waiter])

    def _next_launched(self, group: Ints, wanted: Ints, after_ns: Ints) -> Ints:
        from_end = _last_in_group(group[::-1], -self.called_ns[::-1], wanted, -after_ns)
        return np.where(from_end == NONE, NONE, len(self) - 1 - from_end)

    def _latest_elsewhere(self, waiters: Ints) -> Ties:
        """Tie a task that is listed n times to its host's latest launches on n other streams."""
        waiters, counts = np.unique(waiters, return_counts=True)
        if not len(waiters):
            return Ties(waiters, waiters)
        by_launch = np.argsort(self.called_ns, kind="stable")
        place = np.argsort(by_launch)
        latest = np.full((len(waiters), _MOST_JOINED), NONE)
        for stream in np.unique(self.stream):
            own = np.sort(place[self.stream == stream])
            found = lookup(own, np.searchsorted(own, place[waiters]) - 1)
            is_foreign = self.host[by_launch[found]] != self.host[waiters]
            found[(self.stream[waiters] == stream) | is_foreign] = NONE
            latest = -np.sort(-np.column_stack([latest, found]))[:, :_MOST_JOINED]
        is_joined = np.arange(_MOST_JOINED) < counts[:, None]
        return Ties(waiters[is_joined.nonzero()[0]], lookup(by_launch, latest[is_joined]))


def _last_in_group(group: Ints, time_ns: Ints, wanted: Ints, by_ns: Ints) -> Ints:
    """For each `wanted` group, find its last row whose time is not after `by_ns`, or NONE."""
    if not len(wanted):
        return wanted
    order = np.lexsort((time_ns, group))
    order = order[group[order] != NONE]
    return lookup(order, latest_started(group[order], time_ns[order], wanted, by_ns))
