"""The time bar: the window divided between findings and causes, the busy ones first."""

from __future__ import annotations

from nbprof.analysis.findings.shares import Share
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.units import duration, percent
from nbprof.views.report.blocks import BarPart
from nbprof.views.report.glossary import meaning_of
from nbprof.views.report.palette import CAUSE_COLOURS

_LEAST_LABELLED_SHARE = 0.005
_GROUPS = ("GPU busy", "GPU partly idle", "GPU idle", "Not recorded")
_GROUPS_ON_HOST = ("Working", "Partly working", "Outside operators", "Not recorded")


def time_bar(analysis: Analysis) -> tuple[BarPart, ...]:
    shares = sorted(analysis.shares, key=lambda share: (_group(share), -share.ns))
    return tuple(_part(analysis, share) for share in shares)


def _group(share: Share) -> int:
    if share.cause is Cause.UNKNOWN and not share.problem:
        return 3
    return 0 if share.is_busy else 2 if share.is_idle else 1


def _part(analysis: Analysis, share: Share) -> BarPart:
    assert analysis.breakdown
    cause, window_ns, on_gpu = share.cause, analysis.breakdown.window_ns, bool(analysis.devices)
    label, meaning = analysis.accounted[0].program.label(cause), meaning_of(cause, on_gpu)
    label = "operators" if cause is Cause.COMPUTE and not on_gpu else label
    if share.problem:
        label, meaning = share.problem.measured.label or label, share.problem.finding.title
    elif share.is_remainder:
        label = f"{label} (the rest)"
    is_labelled = share.ns >= _LEAST_LABELLED_SHARE * window_ns
    return BarPart(
        label=label,
        share=share.ns / window_ns,
        text=f"{percent(share.ns, window_ns)} ({duration(share.ns)})",
        colour=CAUSE_COLOURS[cause.key],
        meaning=meaning,
        group=(_GROUPS if on_gpu else _GROUPS_ON_HOST)[_group(share)] if is_labelled else "",
    )
