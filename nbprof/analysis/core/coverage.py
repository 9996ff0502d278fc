"""Checks that every launch has a matching record from the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np

from nbprof.analysis.core.figures import Total
from nbprof.analysis.core.links import Links
from nbprof.model.columns import NONE, Columns, Mask
from nbprof.model.events import Kind
from nbprof.model.notes import Note
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

Status: TypeAlias = Literal["complete", "partial", "missing", "none"]


_LIKELY_CAUSES = {
    "missing": (
        "GPU activity was not captured, so GPU time is unknown, not zero. Likely causes: another "
        "tool holds CUPTI (Nsight, JAX's profiler); a CPU-only trace was taken earlier in this "
        "process; profiling is not permitted here (WSL2, a virtual GPU); or CUPTI does not match "
        "the driver. Once CUPTI has refused, only a new process can trace the GPU."
    ),
    "partial": (
        "Some launches have no record from the GPU, so GPU times are lower bounds and idle time "
        "is an upper bound. Likely causes: CUPTI's buffers filled (trace fewer steps); work was "
        "still queued when tracing stopped; or the process has taken many traces (restart it)."
    ),
}


@dataclass(frozen=True, eq=False)
class LaunchRecords(Columns):
    """Masks over the events that say which launches and device records found a match."""

    answered: Mask
    """Launches that have a record from the device."""
    lost: Mask
    """Launches that should have one but do not."""
    orphaned: Mask
    """Device work whose launch was not recorded."""


def _overall(statuses: list[Status]) -> Status:
    first, *others = set(statuses) - {"none"} or statuses[:1]
    return "partial" if others else first


@dataclass(frozen=True)
class Coverage:
    status: Annotated[Status, _overall]
    launches: Total
    launches_without_activity: Total
    activities_without_launch: Total

    @classmethod
    def of(cls, trace: Trace, records: LaunchRecords) -> Coverage:
        found, lost, orphans = (
            int(mask.sum()) for mask in (records.answered, records.lost, records.orphaned)
        )
        status: Status
        if lost:
            status = "partial" if found else "missing"
        elif trace.events.on_device.any():
            status = "complete"
        else:
            status = "missing" if trace.gaps.gpu_unobserved else "none"
        return cls(status, found + lost, lost, orphans)

    @property
    def likely_causes(self) -> tuple[Note, ...]:
        causes = _LIKELY_CAUSES.get(self.status)
        return (Note("gpu-records-missing", causes, warning=True),) if causes else ()


def launch_records(trace: Trace, links: Links) -> LaunchRecords:
    events = trace.events
    answered = np.isin(events.correlation, events.correlation[events.on_device])
    answered &= events.correlation != NONE
    launches = events.has(Role.LAUNCH, Role.GRAPH_LAUNCH)
    unanswered = launches & ~answered & ~_during_capture(trace)
    if trace.provenance.is_xla:
        unanswered &= ~_before_a_graph_call(trace, launches & answered)
    unanswered &= ~_repeats_a_launch(trace, launches, answered)
    return LaunchRecords(launches & answered, unanswered, events.on_device & (links.launch == NONE))


def _during_capture(trace: Trace) -> Mask:
    """Mark the events inside a graph capture, when any thread's launches go into the graph."""
    start_ns = trace.events.start_ns
    begins = np.sort(start_ns[trace.events.has(Role.BEGIN_CAPTURE)])
    ends = np.sort(start_ns[trace.events.has(Role.END_CAPTURE)])
    # A trace can begin in the middle of a capture.
    already_open = int(len(ends) > 0 and (len(begins) == 0 or ends[0] < begins[0]))
    begun = np.searchsorted(begins, start_ns, "right") + already_open
    return begun > np.searchsorted(ends, start_ns, "right")


def _before_a_graph_call(trace: Trace, launched: Mask) -> Mask:
    """Mark the calls that a graph call follows on their thread, with no real launch between.

    XLA does not record the start or end of a capture, so this is the only sign of one.
    """
    events, on_a_graph = trace.events, trace.events.has(Role.GRAPH_LAUNCH, Role.GRAPH_CALL)
    calls = events.rows(Kind.RUNTIME)
    calls = calls[np.lexsort((events.start_ns[calls], events.lane[calls]))]
    signs = np.flatnonzero((on_a_graph | launched)[calls])
    sign = np.append(calls[signs], NONE)[np.searchsorted(signs, np.arange(len(calls)), "right")]
    before = np.zeros(len(events), bool)
    before[calls] = (sign != NONE) & on_a_graph[sign] & (events.lane[sign] == events.lane[calls])
    return before & ~on_a_graph


def _repeats_a_launch(trace: Trace, launches: Mask, answered: Mask) -> Mask:
    """Mark duplicate launches: a runtime call and the driver call in it share one kernel."""
    events = trace.events
    rows = np.flatnonzero(launches)
    rows = rows[np.lexsort((events.start_ns[rows], events.lane[rows]))]
    outer, inner = rows[:-1], rows[1:]
    nested = (
        (events.lane[outer] == events.lane[inner])
        & (events.name[outer] != events.name[inner])
        & (events.end_ns[inner] < events.end_ns[outer])
    )
    repeats = np.zeros(len(events), bool)
    repeats[np.where(answered[inner], outer, inner)[nested]] = True
    return repeats
