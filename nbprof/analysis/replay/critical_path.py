"""The chain of host code and GPU work that decided when a recording ended."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.replay.dependencies import Dependencies
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class CriticalPath:
    tasks: Ints
    host: Intervals
    """The stretches of the host's time, as recorded, that are on the path."""


def walk_back(
    graph: Dependencies, blocker: Ints, awaited: Ints, task: int, host_ns: int
) -> CriticalPath:
    """Follow what came last, from a `task` or, if that is NONE, from the host at `host_ns`.

    `blocker` is the task that held up each task, and `awaited` the one that held up each wait.
    """
    tasks, waits = graph.tasks, graph.waits.take(awaited != NONE)
    earlier = np.where(tasks.is_pinned, NONE, blocker).tolist()
    ends_ns, enders = waits.end_ns.tolist(), awaited[awaited != NONE].tolist()
    on_path, stretches, wait = [], [], len(waits)
    while True:
        while task != NONE:
            on_path.append(task)
            task = earlier[task]
        if on_path:
            host_ns = 0 if tasks.is_pinned[on_path[-1]] else int(tasks.launched_ns[on_path[-1]])
        wait = min(wait, bisect_right(ends_ns, host_ns)) - 1
        stretches.append((ends_ns[wait] if wait >= 0 else 0, host_ns))
        if wait < 0:
            return CriticalPath(
                np.array(on_path, np.int64), Intervals.union(*zip(*stretches, strict=True))
            )
        task = enders[wait]


def host_end_ns(trace: Trace, host: HostEvents, graph: Dependencies) -> int:
    """Find when the host had done its part. A file runs on while its profiler stops."""
    if not len(graph.tasks):
        return trace.wall_ns
    if not trace.is_live:
        return int(graph.tasks.launched_ns[-1])
    lines_ns = trace.line_log.runs.end_ns.max(initial=0) if trace.line_log else 0
    return int(trace.events.end_ns[host.dispatching].max(initial=lines_ns))


def recorded_path(trace: Trace, host: HostEvents, graph: Dependencies) -> Mask:
    """Mark the GPU work on the critical path, and the host's calls on it."""
    tasks, waits, end_ns = graph.tasks, graph.waits, host_end_ns(trace, host, graph)
    last = int(tasks.end_ns.argmax()) if tasks.end_ns.max(initial=0) > end_ns else NONE
    path = walk_back(
        graph, tasks.blocker, np.where(waits.duration_ns > 0, waits.task, NONE), last, end_ns
    )
    events = trace.events
    on_path = host.dispatching & (
        2 * path.host.covered_within(events.start_ns, events.end_ns) > events.duration_ns
    )
    on_path[tasks.row[path.tasks]] = True
    return on_path
