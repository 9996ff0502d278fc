"""Running the recorded dependencies again, with some durations changed.

A replay's times leave out the pauses in which nothing was traced.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nbprof.analysis.core.names import is_named
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.columns import NONE, Floats, Ints
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role

_WAITS_FOR_PEERS = (Cause.COMMUNICATION, Cause.QUEUED)


@dataclass(frozen=True)
class Factors:
    """Factors on time."""

    dataloader: float = 1
    host: float = 1
    """For all the host's other work. Its waits for other ranks stay as they were."""
    gpu: float = 1
    """For computing, and for copies within a GPU. A faster GPU does not speed up its links."""
    kernels: Mapping[str, float] = field(default_factory=dict)
    """By any part of a kernel's name, in either case."""
    stalls: float = 1
    """For the delays that nothing in the trace explains."""

    def on(self, cause: Cause) -> float:
        """Give the factor on the host's time that has this cause."""
        if cause is Cause.DATALOADER:
            return self.dataloader
        return 1 if cause in _WAITS_FOR_PEERS else self.host


class Replay:
    """Times the nodes that began by `until_ns`. What happened before `since_ns` stays as it was."""

    def __init__(self, process: TraceAnalysis, change: Factors, since_ns: int, until_ns: int):
        self.process, self.graph, self.change = process, process.dependencies, change
        self.since_ns = since_ns
        nodes = self.graph.nodes
        # A node that stalled until later had begun.
        (begun,) = np.nonzero(nodes.start_ns - self.graph.stall_ns <= until_ns)
        self.nodes = nodes.take(np.arange(begun[-1] + 1))

    @property
    def end_ns(self) -> Floats:
        return self._timed[0]

    @property
    def last_edge(self) -> Ints:
        """For each node, the edge that is the last to let it start, or NONE."""
        return self._timed[1]

    def traced_ns(self, time_ns: Ints) -> Ints:
        """Put recorded times on a replay's scale."""
        return self.process.trace.traced.covered_before(time_ns)

    def host_at(self, host: Ints, time_ns: Ints) -> Floats:
        """Find when each host reaches what it was doing at each recorded time."""
        wait = self.graph.last_wait(host, time_ns)
        reached_ns: Floats = self.end_ns[wait] + self.work_ns(
            host, self.nodes.end_ns[wait], time_ns
        )
        return reached_ns

    def work_ns(self, host: Ints, start_ns: Ints, end_ns: Ints) -> Floats:
        """Find how long each host takes for what it did between two recorded times."""
        process, change = self.process, self.change
        work_ns = process.trace.traced.covered_within(start_ns, end_ns).astype(float)
        if change.host == change.dataloader == 1:
            return work_ns
        start_ns, end_ns = start_ns.clip(min=self.since_ns), end_ns.clip(min=self.since_ns)
        events, hosts = process.events, self.graph.hosts
        work_ns += (change.host - 1) * self._own_time.covered_within(start_ns, end_ns)
        loads = np.flatnonzero(process.host.loading)
        loader = hosts.of_lane[events.lane[loads]]
        for each in np.unique(loader):
            loading = Intervals.of(events, loads[loader == each]).intersection(self._own_time)
            own = host == each
            loading_ns = loading.covered_within(start_ns[own], end_ns[own])
            work_ns[own] += (change.dataloader - change.host) * loading_ns
        return work_ns

    @cached_property
    def _own_time(self) -> Intervals:
        """Find the traced time, less that in which the host waited for other ranks."""
        traced = self.process.trace.traced
        if not self.process.host.communicating.any():
            return traced
        account = self.process.host_account
        return traced.minus(Intervals.of(account, account.has(*_WAITS_FOR_PEERS)))

    def rest_ns(self, node: Ints, from_ns: Ints) -> Floats:
        """Find how long each node takes from a recorded time to its end, with any stall."""
        start_ns, end_ns = self.nodes.start_ns[node], self.nodes.end_ns[node]
        stalled_ns = start_ns - self.graph.stall_ns[node]
        from_ns = from_ns.clip(stalled_ns, end_ns)
        changed_ns = from_ns.clip(min=self.since_ns)
        rest_ns: Floats = (
            end_ns
            - from_ns
            + (self.change.stalls - 1) * (start_ns - changed_ns).clip(0)
            + (self.factor[node] - 1) * (end_ns - np.maximum(start_ns, changed_ns)).clip(0)
        )
        return rest_ns

    @cached_property
    def factor(self) -> Floats:
        """For each node, the factor on its duration."""
        trace, change = self.process.trace, self.change
        rows = self.nodes.row[self.nodes.is_task]
        names, is_kernel = trace.events.name[rows], trace.events.kind[rows] == Kind.KERNEL
        is_within = is_kernel | trace.events.has(Role.DEVICE_COPY, Role.FILL)[rows]
        of_task = np.where(is_within, change.gpu, 1.0)
        of_task[np.isin(rows, self.process.collectives)] = 1
        for part, own in change.kernels.items():
            meant = {text for text in trace.strings if part.lower() in text.lower()}
            of_task[is_kernel & is_named(trace, names, meant)] *= own
        factor = np.ones(len(self.nodes))
        factor[self.nodes.is_task] = of_task
        return factor

    @cached_property
    def _timed(self) -> tuple[Floats, Ints]:
        nodes, edges = self.nodes, self.graph.edges
        is_open, each = nodes.end_ns > self.since_ns, np.arange(len(nodes))
        since_ns = np.array([self.since_ns])
        end_ns = np.where(
            is_open,
            self.traced_ns(since_ns) + self.rest_ns(each, since_ns),
            self.traced_ns(nodes.end_ns),
        )
        (chosen,) = is_open[edges.target[: np.searchsorted(edges.target, len(nodes))]].nonzero()
        edges = edges.take(chosen)
        target, source = edges.target, edges.source
        # From the source's end to the target's. An overlap shrinks or grows with its source.
        step_ns = self.rest_ns(each, np.array([0]))[target] + edges.delay_ns.clip(0)
        early, host = edges.delay_ns < 0, edges.is_on_host
        step_ns[early] -= self.rest_ns(source[early], nodes.start_ns[target[early]])
        step_ns[host] += self.work_ns(
            nodes.host[target[host]], nodes.end_ns[source[host]], nodes.ready_ns[target[host]]
        )

        ends_ns, last_edge = end_ns.tolist(), [NONE] * len(nodes)
        columns = (column.tolist() for column in (chosen, target, source, step_ns))
        for edge, node, before, step in zip(*columns, strict=True):
            if (end := ends_ns[before] + step) > ends_ns[node]:
                ends_ns[node], last_edge[node] = end, edge
        return np.array(ends_ns), np.array(last_edge)
