"""The time bar: the window divided between findings and causes, the busy ones first."""

from __future__ import annotations

from itertools import groupby

from nbprof.analysis.findings.shares import Share
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.units import duration, percent
from nbprof.views.report.blocks import BarPart, TimeBar
from nbprof.views.report.glossary import meaning_of
from nbprof.views.report.palette import CAUSE_COLOURS

_MOST_NAMED, _LEAST_NAMED_SHARE, _LEAST_LISTED_SHARE = 3, 0.05, 0.005
_GROUPS = ("GPU busy", "GPU partly idle", "GPU idle", "Not recorded")
_GROUPS_ON_HOST = ("Working", "Partly working", "Outside operators", "Not recorded")


def time_bar(analysis: Analysis) -> TimeBar:
    """Name the largest parts, and that of the top finding."""
    whole_ns, top = _window_ns(analysis), analysis.diagnosis.problems[:1]
    largest = sorted(analysis.shares, key=lambda share: -share.ns)[:_MOST_NAMED]
    named = [each for each in largest if each.ns >= _LEAST_NAMED_SHARE * whole_ns]
    named += [each for each in analysis.shares if top and each.problem is top[0]]
    return TimeBar(
        [
            BarPart(
                label=_label(analysis, share),
                share=share.ns / whole_ns,
                percent=percent(share.ns, whole_ns),
                colour=CAUSE_COLOURS[share.cause.key],
                meaning=_meaning(analysis, share),
                is_named=any(share is each for each in named),
            )
            for share in _in_order(analysis)
        ]
    )


def breakdown_sentences(analysis: Analysis) -> list[str]:
    """List every part that is not tiny, with its time in the whole window."""
    whole_ns, groups = _window_ns(analysis), _GROUPS if analysis.devices else _GROUPS_ON_HOST

    def in_words(share: Share) -> str:
        return f"{_label(analysis, share)} {percent(share.ns, whole_ns)} ({duration(share.ns)})"

    listed = (each for each in _in_order(analysis) if each.ns >= _LEAST_LISTED_SHARE * whole_ns)
    return [f"{groups[n]}: {', '.join(map(in_words, own))}." for n, own in groupby(listed, _group)]


def _window_ns(analysis: Analysis) -> int:
    return analysis.breakdown.window_ns if analysis.breakdown else 0


def _in_order(analysis: Analysis) -> list[Share]:
    return sorted(analysis.shares, key=lambda share: (_group(share), -share.ns))


def _group(share: Share) -> int:
    if share.cause is Cause.UNKNOWN and not share.problem:
        return 3
    return 0 if share.is_busy else 2 if share.is_idle else 1


def _label(analysis: Analysis, share: Share) -> str:
    is_on_cpu = share.cause is Cause.COMPUTE and not analysis.devices
    label = "operators" if is_on_cpu else analysis.accounted[0].program.label(share.cause)
    if share.problem:
        return share.problem.measured.label or label
    return f"{label} (the rest)" if share.is_remainder else label


def _meaning(analysis: Analysis, share: Share) -> str:
    if share.problem:
        return share.problem.finding.title
    return meaning_of(share.cause, bool(analysis.devices))
