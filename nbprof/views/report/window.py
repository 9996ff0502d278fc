"""Sentences on which time the report's figures are of, and on what that leaves out."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nbprof.analysis.cost import cost_of, time_by_line
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import steady_paces_ns
from nbprof.analysis.time.window import LeftOut, Window
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import duration

_LEAST_SHARE_NAMED = 0.01


def window_sentence(analysis: Analysis) -> str | None:
    if analysis.breakdown is None:
        return None
    first, window_ns = analysis.judged[0], analysis.breakdown.window_ns
    what = duration(window_ns)
    if steps := first.window.steps:
        median_ns = int(np.median(steady_paces_ns(analysis.steps)))
        what = f"{steps:,} steady steps ({what}; the median step took {duration(median_ns)})"
    elif (steps := sum(step.steady or step.warmup for step in analysis.steps)) > 1:
        what += f", which hold {steps} steps"
    left_out = [
        f"{duration(ns)} {why.value}"
        for why, ns in _left_out_ns(analysis).most_common()
        if ns > _LEAST_SHARE_NAMED * window_ns
    ]
    left_out += [
        f"GPU {index}, which ran no kernel"
        for index in first.devices
        if index not in first.judged_devices
    ]
    mean = " as the mean of the ranks" if len(analysis.judged) > 1 else ""
    sentence = f"The figures above are of {what}{mean and ','}{mean}."
    return f"{sentence} Left out: {'; '.join(left_out)}." if left_out else sentence


def what_the_window_misses(analysis: Analysis) -> str | None:
    """Say where the time went, if the window has less than half of the code's."""
    assert analysis.breakdown
    first, left_out = analysis.judged[0], _left_out_ns(analysis)
    untraced = first.window.left_out.get(LeftOut.UNTRACED)
    lines_ns = _time_by_line(first, untraced) if untraced else {}
    if 2 * sum(lines_ns.values()) < left_out[LeftOut.UNTRACED]:  # The user chose to --skip it.
        del left_out[LeftOut.UNTRACED]
    left_out = Counter({why: ns for why, ns in left_out.items() if why.is_the_codes})
    whole_ns = left_out.total() + analysis.breakdown.window_ns
    if 2 * left_out.total() <= whole_ns:
        return None
    ((why, ns),) = left_out.most_common(1)
    sentence = f"{duration(ns)} of {duration(whole_ns)} was spent {why.value}"
    if 2 * ns > whole_ns:
        sentence = (
            f"Most of the time ({duration(ns)} of {duration(whole_ns)}) was spent {why.value}"
        )
    if why is not LeftOut.UNTRACED:
        owner = max(analysis.judged, key=lambda p: why in p.window.left_out)
        part = owner.with_window(Window(owner.window.left_out[why]))
        cause = part.breakdown.largest
        cost = cost_of(part, part.account.has(cause))
        lines_ns = dict(cost.ns_by_line)
        if 2 * cost.ns <= cost.window_ns:
            return sentence
        is_on_host = not part.devices or (cause in (Cause.COMPILE, Cause.PYTHON, Cause.GC))
        sentence += f", mostly {cause.phrase_on_host if is_on_host else cause.phrase}"
    line, line_ns = next(iter(lines_ns.items()), (None, 0))
    return f"{sentence} ({duration(line_ns)} at {line.place})" if line else sentence


def _left_out_ns(analysis: Analysis) -> Counter[LeftOut]:
    """Find each part's mean length over the ranks."""
    sums = Counter[LeftOut]()
    for process in analysis.judged:
        sums.update({why: spans.total_ns for why, spans in process.window.left_out.items()})
    return Counter({why: ns // len(analysis.judged) for why, ns in sums.items()})


def _time_by_line(process: ProcessAnalysis, spans: Intervals) -> dict[SourceLine, int]:
    log = process.trace.line_log
    if log is None:
        return {}
    runs = log.runs.take(process.host.main_runs)
    return time_by_line(process, runs.stack, spans.covered_within(runs.start_ns, runs.end_ns))
