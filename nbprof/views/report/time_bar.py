"""One stacked bar of the GPU's time: busy, and idle by cause."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import CAUSES
from nbprof.units import duration, percent
from nbprof.views.palette import CAUSE_COLOURS, GPU_COLOUR

_LEAST_LABELLED_SHARE = 0.005


@dataclass(frozen=True)
class Segment:
    label: str
    share: float
    text: str
    colour: str
    is_labelled: bool


def time_bar(analysis: Analysis) -> tuple[Segment, ...]:
    """Divide the traced time: busy, then idle for each cause from the largest down.

    For a job, each time is the mean of the ranks that did GPU work.
    """
    if not analysis.devices:
        return ()
    time, traced_ns = analysis.breakdown, analysis.traced.total_ns
    has_several = any(len(process.devices) > 1 for process in analysis.processes)
    parts = [("a GPU busy" if has_several else "GPU busy", time.busy_ns, GPU_COLOUR)] + [
        (CAUSES[cause].label, ns, CAUSE_COLOURS[cause])
        for cause, ns in Counter(time.idle_by_cause).most_common()
    ]
    return tuple(
        Segment(
            label,
            ns / time.window_ns,
            f"{percent(ns, time.window_ns)} ({duration(ns * traced_ns // time.window_ns)})",
            colour,
            ns / time.window_ns >= _LEAST_LABELLED_SHARE,
        )
        for label, ns, colour in parts
        if ns
    )
