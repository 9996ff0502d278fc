"""The graph of what waited for what: the GPU's tasks, and the hosts' waits for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.nesting import latest_started
from nbprof.analysis.replay.hosts import Hosts, find_hosts
from nbprof.analysis.replay.tasks import Tasks, Ties
from nbprof.analysis.replay.waits import find_waits
from nbprof.analysis.time.backlog import LAUNCH_LATENCY_NS
from nbprof.model.columns import NONE, Columns, Ints, Mask, Spans, lookup
from nbprof.model.trace import Trace

ORIGIN = 0
"""The node at time 0, from which every host starts."""
_SLOWEST_STAGING = 10
"""The driver first moves a pageable copy's data on the host, in up to this many times as long."""


@dataclass(frozen=True, eq=False)
class Nodes(Spans):
    """The tasks, and the instants at which waits ended, in order. Each needs only earlier ones."""

    start_ns: Ints
    end_ns: Ints
    row: Ints
    """A task's event."""
    is_task: Mask
    host: Ints
    called_ns: Ints
    """When its host began the call."""
    ready_ns: Ints
    """When its host had launched it, or began to wait."""


@dataclass(frozen=True, eq=False)
class Edges(Columns):
    """Each says that a target starts no sooner than some time after its source has ended."""

    target: Ints
    source: Ints
    is_on_host: Mask
    """Whether the target's host first has to get from the source, a wait, to `ready_ns`."""
    delay_ns: Ints
    """It is negative where the two overlapped."""


@dataclass(frozen=True, eq=False)
class Dependencies:
    hosts: Hosts
    nodes: Nodes
    edges: Edges
    """In the order of their targets."""
    stall_ns: Ints
    """For each node, how long it was held up by something that is not in the trace."""
    last_edge: Ints
    """For each node, the edge that was the last to let it start."""

    def last_wait(self, host: Ints, time_ns: Ints) -> Ints:
        """Find the last wait that each host had ended by each time, or ORIGIN."""
        return _last_wait(self.nodes, host, self.nodes.end_ns, time_ns)


def find_dependencies(trace: Trace, host: HostEvents) -> Dependencies:
    hosts = find_hosts(trace, host)
    tasks = Tasks(trace, host, hosts)
    waits, awaited = find_waits(trace, host, hosts, tasks)
    nodes = Nodes(
        start_ns=np.r_[0, tasks.start_ns, waits.end_ns],
        end_ns=np.r_[0, tasks.end_ns, waits.end_ns],
        row=np.r_[NONE, tasks.row, np.full(len(waits), NONE)],
        is_task=np.repeat([False, True, False], [1, len(tasks), len(waits)]),
        host=np.r_[NONE, tasks.host, waits.host],
        called_ns=np.r_[0, tasks.called_ns, waits.start_ns],
        ready_ns=np.r_[0, tasks.launched_ns, waits.start_ns],
    )
    order = np.lexsort((nodes.end_ns, nodes.start_ns))
    nodes, number = nodes.take(order), np.empty_like(order)
    number[order] = np.arange(len(order))
    of_task, of_wait = np.split(number[1:], [len(tasks)])

    def edges(waiters: Ints, ties: Ties) -> Edges:
        return _measured(nodes, waiters[ties.waiter], of_task[ties.task])

    kinds = [
        _from_hosts(nodes, of_task),
        _from_hosts(nodes, of_wait),
        _between_waits(nodes),
        edges(of_task, Ties.of_each(tasks.previous)),
        edges(of_task, tasks.joins()),
        edges(of_wait, awaited),
    ]
    # Work that started late for no other reason waited for whatever ended just before.
    late = np.flatnonzero(_least_delays_ns(nodes, kinds)[of_task] > LAUNCH_LATENCY_NS)
    inferred = Ties(late, tasks.last_ended(tasks.start_ns[late]))
    guesses = edges(of_task, inferred.take(inferred.task != NONE))
    kinds.append(guesses.take(guesses.delay_ns <= LAUNCH_LATENCY_NS))

    least_ns = _least_delays_ns(nodes, kinds)
    allowed_ns = np.zeros(len(nodes), np.int64)
    staging_ns = _SLOWEST_STAGING * nodes.duration_ns[of_task] * tasks.is_blocking
    allowed_ns[of_task] = LAUNCH_LATENCY_NS + staging_ns
    stall_ns = (least_ns - allowed_ns).clip(0)
    joined = Edges.concatenate([_tightened(each, least_ns, stall_ns) for each in kinds])
    was_last = np.concatenate([each.delay_ns == least_ns[each.target] for each in kinds])
    order = np.argsort(joined.target, kind="stable")
    joined, last_edge = joined.take(order), np.full(len(nodes), NONE)
    lasts = np.flatnonzero(was_last[order])[::-1]
    last_edge[joined.target[lasts]] = lasts
    return Dependencies(hosts, nodes, joined, stall_ns, last_edge)


def _last_wait(nodes: Nodes, host: Ints, key: Ints, at_most: Ints) -> Ints:
    """Find each host's last wait whose `key`, which rises from wait to wait, is within a bound."""
    waits = np.flatnonzero(~nodes.is_task)[1:]
    waits = waits[np.argsort(nodes.host[waits], kind="stable")]
    found = lookup(waits, latest_started(nodes.host[waits], key[waits], host, at_most))
    return np.where(found == NONE, ORIGIN, found)


def _wait_before(nodes: Nodes, targets: Ints) -> Ints:
    return _last_wait(nodes, nodes.host[targets], np.arange(len(nodes)), targets - 1)


def _from_hosts(nodes: Nodes, targets: Ints) -> Edges:
    """Tie each node to the last wait that its host ended on the way to it."""
    ready_ns = nodes.ready_ns[targets]
    ended = _last_wait(nodes, nodes.host[targets], nodes.end_ns, ready_ns)
    ties = np.flatnonzero(ended >= targets)
    ended[ties] = _wait_before(nodes, targets[ties])
    return Edges(targets, ended, np.ones(len(targets), bool), nodes.start_ns[targets] - ready_ns)


def _between_waits(nodes: Nodes) -> Edges:
    """Keep the order of waits that overlap, which are those of a host's several threads."""
    waits = np.flatnonzero(~nodes.is_task)[1:]
    before = _wait_before(nodes, waits)
    overlaps = nodes.end_ns[before] > nodes.ready_ns[waits]
    return _measured(nodes, waits[overlaps], before[overlaps])


def _measured(nodes: Nodes, target: Ints, source: Ints) -> Edges:
    delay_ns = nodes.start_ns[target] - nodes.end_ns[source]
    return Edges(target, source, np.zeros(len(target), bool), delay_ns).take(source < target)


def _least_delays_ns(nodes: Nodes, kinds: list[Edges]) -> Ints:
    least_ns = nodes.start_ns.copy()
    for edges in kinds:
        np.minimum.at(least_ns, edges.target, edges.delay_ns)
    return least_ns


def _tightened(edges: Edges, least_ns: Ints, stall_ns: Ints) -> Edges:
    """Keep the delay of each edge that came last. Give the rest their kind's usual, if it fits."""
    was_last = edges.delay_ns == least_ns[edges.target]
    delay_ns = edges.delay_ns - stall_ns[edges.target]
    usual_ns = np.clip(np.median(delay_ns[was_last]), 0, LAUNCH_LATENCY_NS) if was_last.any() else 0
    delay_ns = np.where(was_last, delay_ns, delay_ns.clip(max=int(usual_ns)))
    return Edges(edges.target, edges.source, edges.is_on_host, delay_ns)
