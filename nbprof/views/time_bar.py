"""One stacked bar of the GPU's time: busy, and idle by cause."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.summary import Summary
from nbprof.units import duration, percent
from nbprof.views.palette import CAUSE_COLOURS, CAUSE_LABELS, GPU_COLOUR

_LEAST_LABELLED_SHARE = 0.005


@dataclass(frozen=True)
class Segment:
    label: str
    share: float
    text: str
    colour: str
    is_labelled: bool


def time_bar(summary: Summary) -> tuple[Segment, ...]:
    """The traced time: the GPU busy, then idle for each cause from the largest down."""
    if not summary.devices:
        return ()
    traced_ns, idle = summary.trace.traced.total_ns, summary.idle.by_cause()
    busy_label = "GPU busy" if len(summary.devices) == 1 else "a GPU busy"
    parts = [(busy_label, traced_ns - sum(idle.values()), GPU_COLOUR)] + [
        (CAUSE_LABELS[cause], idle[cause], CAUSE_COLOURS[cause])
        for cause in sorted(idle, key=lambda cause: -idle[cause])
    ]
    return tuple(
        Segment(
            label,
            ns / traced_ns,
            f"{percent(ns, traced_ns)} ({duration(ns)})",
            colour,
            ns / traced_ns >= _LEAST_LABELLED_SHARE,
        )
        for label, ns, colour in parts
        if ns
    )
