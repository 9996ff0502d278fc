"""The self-check: does every launch have its record from the device?"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from nbprof.analysis.links import Links
from nbprof.analysis.names import named
from nbprof.model.events import NONE, Kind, Mask
from nbprof.model.notes import Note
from nbprof.model.trace import Trace

Status: TypeAlias = Literal["complete", "partial", "missing", "none"]

LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch")
_BEGIN_CAPTURE = re.compile("StreamBeginCapture")
_END_CAPTURE = re.compile("StreamEndCapture")
_GRAPH_CALL = re.compile(r"^(cu|cuda|hip)Graph|^CudaGraph")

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


@dataclass(frozen=True)
class Coverage:
    status: Status
    launches: int
    launches_without_activity: int
    activities_without_launch: int

    @property
    def notes(self) -> tuple[Note, ...]:
        causes = _LIKELY_CAUSES.get(self.status)
        return (Note(causes, warning=True),) if causes else ()


class _ExplainedCoverage(Coverage):
    """The trace's own notes give the cause, so a list of likely ones would mislead."""

    @property
    def notes(self) -> tuple[Note, ...]:
        return ()


def sort_launches(trace: Trace) -> tuple[Mask, Mask]:
    """The launches that have a record from the device, and those that should have but do not."""
    events = trace.events
    answered = np.isin(events.correlation, events.correlation[events.on_device])
    answered &= events.correlation != NONE
    launches = named(trace, Kind.RUNTIME, LAUNCH)
    unanswered = launches & ~answered & ~_during_capture(trace)
    if trace.framework == "XLA":
        unanswered &= ~_before_a_graph_call(trace, launches & answered)
    unanswered &= ~_repeats_a_launch(trace, launches, answered)
    return launches & answered, unanswered


def check_coverage(trace: Trace, links: Links) -> Coverage:
    on_device = trace.events.on_device
    found, lost = (int(launches.sum()) for launches in sort_launches(trace))

    status: Status
    if lost:
        status = "partial" if found else "missing"
    elif on_device.any():
        status = "complete"
    else:
        status = "missing" if trace.gpu_unobserved else "none"
    coverage = _ExplainedCoverage if trace.gpu_gap_explained else Coverage
    return coverage(status, found + lost, lost, int((on_device & (links.launch == NONE)).sum()))


def _during_capture(trace: Trace) -> Mask:
    """Launches go into the graph while a stream is captured, from any thread, and do not run."""
    start_ns = trace.events.start_ns
    begins = np.sort(start_ns[named(trace, Kind.RUNTIME, _BEGIN_CAPTURE)])
    ends = np.sort(start_ns[named(trace, Kind.RUNTIME, _END_CAPTURE)])
    # A trace can begin in the middle of a capture.
    already_open = int(len(ends) > 0 and (len(begins) == 0 or ends[0] < begins[0]))
    begun = np.searchsorted(begins, start_ns, "right") + already_open
    return begun > np.searchsorted(ends, start_ns, "right")


def _before_a_graph_call(trace: Trace, launched: Mask) -> Mask:
    """Which calls are followed on their thread by a call on a graph, with no real launch between.

    XLA does not record the start or end of a capture, so this is the only sign of one.
    """
    events, on_a_graph = trace.events, named(trace, Kind.RUNTIME, _GRAPH_CALL)
    calls = events.rows(Kind.RUNTIME)
    calls = calls[np.lexsort((events.start_ns[calls], events.lane[calls]))]
    signs = np.flatnonzero((on_a_graph | launched)[calls])
    sign = np.append(calls[signs], NONE)[np.searchsorted(signs, np.arange(len(calls)), "right")]
    before = np.zeros(len(events), bool)
    before[calls] = (sign != NONE) & on_a_graph[sign] & (events.lane[sign] == events.lane[calls])
    return before & ~on_a_graph


def _repeats_a_launch(trace: Trace, launches: Mask, answered: Mask) -> Mask:
    """A runtime launch can be recorded with the driver call inside it. Only one gets the kernel."""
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
