"""The backlog: work that was already queued when the recording, or a range of it, began."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.model.columns import NONE
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace

LAUNCH_LATENCY_NS = 50_000
_LONGEST_STAGING_NS = 2_000_000
"""A blocking copy that takes longer to begin on the GPU is waiting for other work there."""


def backlog_end_ns(trace: Trace, host: HostEvents) -> int:
    """Find when the GPU, or else XLA's threads, finished the backlog."""
    events, first = trace.events, _first_launched(trace, host)
    if first == NONE:
        inherited = host.compiled_work[host.compiled_work_dispatched_ns < 0]
        return int(events.end_ns[inherited].max(initial=0))
    earlier = events.on_device & (events.start_ns < events.start_ns[first])
    seen_ns = events.end_ns[earlier].max(initial=0)
    return int(unseen_backlog(trace, host).end_ns.max(initial=0) or seen_ns)


def unseen_backlog(trace: Trace, host: HostEvents) -> Intervals:
    """Find when a file's first work waited, which may be the only sign of a backlog.

    nbprof's own recordings have none, since they wait for the GPU before they begin.
    """
    events, first = trace.events, _first_launched(trace, host)
    if first != NONE and not trace.is_live:
        launch, began_ns = host.launch[first], events.start_ns[first]
        if began_ns - events.end_ns[launch] > LAUNCH_LATENCY_NS:
            return Intervals.union([events.end_ns[launch]], [began_ns])
        if host.waiting[launch] and began_ns - events.start_ns[launch] > _LONGEST_STAGING_NS:
            return Intervals.union([events.start_ns[launch]], [began_ns])
    return Intervals.union([], [])


def _first_launched(trace: Trace, host: HostEvents) -> int:
    """Find the row of the earliest device work whose launch was recorded, or NONE."""
    launched = np.flatnonzero(trace.events.on_device & (host.launch != NONE))
    return int(launched[trace.events.start_ns[launched].argmin()]) if len(launched) else NONE
