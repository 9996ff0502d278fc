"""Grouping threads into hosts: the parts of a program that each go at a pace of their own.

Each process has a host, led by its main thread. A thread that takes turns with that one, as
autograd's does, or that is mostly idle, as a prefetcher's is, goes at its pace. A thread that is
busy at the same time as the main thread is a host of its own.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.events import Events, Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

MAIN_HOST = 0
_LEAST_BUSY_SHARE = 0.5
_LEAST_OVERLAP = 0.05
"""Of the main thread's time in the GPU's runtime. Threads that take turns have none."""


@dataclass(frozen=True, eq=False)
class Hosts:
    of_lane: Ints
    """For a stream, the host that leads its process."""
    leader: Ints
    """For each host, the lane of the thread that leads it."""
    process: Ints
    """For each host, the one that its process's main thread leads."""

    def __len__(self) -> int:
        return len(self.leader)

    def stops_its_host(self, events: Events, calls: Ints) -> Mask:
        """Mark the blocking calls during which their host's leader made no call of its own."""
        stops, lane = np.ones(len(calls), bool), events.lane[calls]
        leader = self.leader[self.of_lane[lane]]
        for each in np.unique(leader[leader != lane]):
            led = np.flatnonzero((leader == each) & (lane != each))
            began_ns = np.sort(events.start_ns[events.is_call & (events.lane == each)])
            before, after = (
                np.searchsorted(began_ns, edge_ns[calls[led]])
                for edge_ns in (events.start_ns, events.end_ns)
            )
            stops[led] = before == after
        return stops


def find_hosts(trace: Trace, host: HostEvents) -> Hosts:
    events = trace.events
    rows = np.flatnonzero(host.dispatching)
    rows = rows[np.argsort(events.lane[rows], kind="stable")]
    lanes, first = np.unique(events.lane[rows], return_index=True)
    calls = dict(zip(lanes.tolist(), np.split(rows, first)[1:], strict=True))
    # Steps are timed on the main host, so it is that of the thread which marks them.
    marks = host.fetching | events.has(Role.UPDATE, Role.PROFILER_STEP)
    marks &= ~events.on_device & np.isin(events.lane, lanes)
    main = int(np.bincount(events.lane[marks]).argmax()) if marks.any() else host.main_lane
    threads_by_process: dict[int | None, list[int]] = defaultdict(list)
    if main != NONE:
        calls.setdefault(main, rows[:0])
    for lane in sorted(calls, key=lambda lane: (lane != main, -len(calls[lane]))):
        threads_by_process[trace.lanes[lane].process].append(lane)

    leaders = [threads[0] for threads in threads_by_process.values()]
    host_of_process = {key: index for index, key in enumerate(threads_by_process)}
    of_lane = np.array([host_of_process.get(each.process, MAIN_HOST) for each in trace.lanes], int)
    process = list(range(len(leaders)))
    # XLA's threads all work for the code that called it.
    for leader, *others in threads_by_process.values() if not trace.provenance.is_xla else ():
        in_runtime = Intervals.of(events, calls[leader][events.kind[calls[leader]] == Kind.RUNTIME])
        for lane in others:
            if _runs_beside(Intervals.of(events, calls[lane]), in_runtime):
                of_lane[lane] = len(leaders)
                leaders.append(lane)
                process.append(int(of_lane[leader]))
    return Hosts(of_lane, np.array(leaders or [NONE]), np.array(process or [MAIN_HOST]))


def _runs_beside(busy: Intervals, leader_busy: Intervals) -> bool:
    start_ns, end_ns = int(busy.start_ns[0]), int(busy.end_ns[-1])
    if busy.total_ns < _LEAST_BUSY_SHARE * (end_ns - start_ns):
        return False
    meanwhile = leader_busy.within(start_ns, end_ns)
    overlap_ns = busy.covered_within(meanwhile.start_ns, meanwhile.end_ns).sum()
    return bool(overlap_ns > _LEAST_OVERLAP * meanwhile.total_ns)
