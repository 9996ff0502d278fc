"""The chain of host code and GPU work that decided when a recording ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.replay.dependencies import Dependencies
from nbprof.analysis.replay.hosts import MAIN_HOST
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class CriticalPath:
    tasks: Ints
    host: Intervals
    """The stretches of the hosts' time, as recorded, that are on the path."""


def walk_back(graph: Dependencies, last_edge: Ints, node: int, host_ns: int = 0) -> CriticalPath:
    """Follow what came last, from a node. Any work from its end to `host_ns` is on the path."""
    nodes, edges = graph.nodes, graph.edges
    earlier, path = lookup(edges.source, last_edge).tolist(), []
    end_ns = int(nodes.end_ns[node])
    while node != NONE:
        path.append(node)
        node = earlier[node]
    on_path = np.array(path)
    taken = edges.take(last_edge[on_path[:-1]])
    taken = taken.take(taken.is_on_host)
    return CriticalPath(
        on_path[nodes.is_task[on_path]],
        Intervals.union(
            np.append(nodes.end_ns[taken.source], end_ns),
            np.append(nodes.ready_ns[taken.target], max(end_ns, host_ns)),
        ),
    )


def host_ends_ns(trace: Trace, host: HostEvents, graph: Dependencies) -> Ints:
    """Find when each host had done its part. A file runs on while its profiler stops."""
    nodes, ends_ns = graph.nodes, np.zeros(len(graph.hosts), np.int64)
    np.maximum.at(ends_ns, nodes.host[nodes.is_task], nodes.ready_ns[nodes.is_task])
    if not nodes.is_task.any():
        ends_ns[MAIN_HOST] = trace.wall_ns
    elif trace.is_live:
        events, calls = trace.events, host.dispatching
        np.maximum.at(ends_ns, graph.hosts.of_lane[events.lane[calls]], events.end_ns[calls])
        if trace.line_log:
            ends_ns[MAIN_HOST] = trace.line_log.runs.end_ns.max(initial=ends_ns[MAIN_HOST])
    return ends_ns


def recorded_path(trace: Trace, host: HostEvents, graph: Dependencies) -> Mask:
    """Mark the GPU work on the critical path, and the host's calls on it."""
    nodes, ends_ns = graph.nodes, host_ends_ns(trace, host, graph)
    last, slowest = int((nodes.end_ns * nodes.is_task).argmax()), np.argsort(ends_ns)[-1:]
    if nodes.end_ns[last] < ends_ns.max():
        last = int(graph.last_wait(slowest, ends_ns[slowest])[0])
    path = walk_back(graph, graph.last_edge, last, int(ends_ns.max()))
    events = trace.events
    on_path = host.dispatching & (
        2 * path.host.covered_within(events.start_ns, events.end_ns) > events.duration_ns
    )
    on_path[nodes.row[path.tasks]] = True
    return on_path
