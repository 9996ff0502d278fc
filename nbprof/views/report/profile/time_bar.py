"""The time bar: the window divided by cause, first the busy causes and then the idle ones."""

from __future__ import annotations

from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.units import duration, percent
from nbprof.views.report.blocks import BarPart
from nbprof.views.report.glossary import meaning_of
from nbprof.views.report.palette import CAUSE_COLOURS

_LEAST_LABELLED_SHARE = 0.005


def time_bar(analysis: Analysis) -> tuple[BarPart, ...]:
    time = analysis.breakdown
    if time is None:
        return ()
    causes = sorted(Cause, key=lambda c: (not c.is_busy, c is Cause.UNKNOWN, -time.share(c)))
    return tuple(_segment(analysis, time, cause) for cause in causes if time.ns_by_cause[cause])


def _segment(analysis: Analysis, time: Breakdown, cause: Cause) -> BarPart:
    ns, on_gpu = time.ns_by_cause[cause], bool(analysis.devices)
    label = analysis.accounted[0].program.label(cause)
    group = "GPU busy" if cause.is_busy else "GPU idle"
    if not on_gpu:
        label = "operators" if cause is Cause.COMPUTE else label
        group = "Working" if cause.is_busy else "Outside operators"
    if cause is Cause.UNKNOWN:
        group = "Not recorded"
    return BarPart(
        label=label,
        share=time.share(cause),
        text=f"{percent(ns, time.window_ns)} ({duration(ns)})",
        colour=CAUSE_COLOURS[cause.key],
        meaning=meaning_of(cause, on_gpu),
        group=group if time.share(cause) >= _LEAST_LABELLED_SHARE else "",
    )
