"""Sentences on which time the report's figures are of, and on what that leaves out."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nbprof.analysis.findings.cost import cost_of, time_by_line
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import steady_paces_ns
from nbprof.analysis.time.window import LeftOut, Window
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import duration

_LEAST_SHARE_NAMED = 0.01


def steady_steps(analysis: Analysis) -> str:
    """Count the window's steps. Each rank has its own warm-up, so ranks can differ."""
    counts = [process.window.steps for process in analysis.accounted]
    least, most = min(counts), max(counts)
    noun = "steps" if any(each.course.in_trace for each in analysis.accounted) else "steady steps"
    return f"{most:,} {noun}" if least == most else f"{least:,} to {most:,} {noun}"


def window_sentence(analysis: Analysis) -> str | None:
    if analysis.breakdown is None:
        return None
    first, window_ns = analysis.accounted[0], analysis.breakdown.window_ns
    what = duration(window_ns)
    if first.window.steps:
        median_ns = int(np.median(steady_paces_ns(analysis.steps)))
        what = f"{steady_steps(analysis)} ({what}; the median step took {duration(median_ns)})"
    elif (steps := sum(bool(s.steady or s.warmup or s.extra_work) for s in analysis.steps)) > 1:
        what += f", which hold {steps} steps"
    left_out = [
        f"{duration(ns)} {why.value}"
        for why, ns in _left_out_ns(analysis).most_common()
        if ns > _LEAST_SHARE_NAMED * window_ns
    ]
    left_out += [
        f"GPU {index}, which ran no kernel"
        for index in first.devices
        if index not in first.accounted_devices
    ]
    mean = " as the mean of the ranks" if len(analysis.accounted) > 1 else ""
    sentence = f"These figures cover {what}{mean and ','}{mean}."
    return f"{sentence} Left out: {'; '.join(left_out)}." if left_out else sentence


def what_the_window_misses(analysis: Analysis) -> str | None:
    """Say where the time went, if the window has less than half of the code's."""
    process = analysis.accounted[0]
    parts = _parts_of_the_code(process)
    whole_ns = process.window.total_ns + sum(spans.total_ns for spans in parts.values())
    if 2 * process.window.total_ns >= whole_ns:
        return None
    why, spans = max(parts.items(), key=lambda part: part[1].total_ns)
    amount = f"{duration(spans.total_ns)} of {duration(whole_ns)}"
    if 2 * spans.total_ns > whole_ns:
        amount = f"Most of the time ({amount})"
    if why is LeftOut.UNTRACED:
        line, ns = next(iter(_time_by_line(process, spans).items()))
        how = "chiefly" if 2 * ns > spans.total_ns else "partly"
        return f"{amount} was spent {why.value} ({how} at {line.place})"
    part = process.with_window(Window(spans))
    cause = part.breakdown.largest
    cost = cost_of(part, part.account.has(cause))
    is_on_host = not part.devices or cause in (Cause.COMPILE, Cause.PYTHON, Cause.GC)
    how = "mostly" if 2 * cost.ns > cost.window_ns else "the largest part"
    place = ""
    if cost.line and not cost.is_spread:
        place = f" ({'at' if cost.is_on_one_line else 'chiefly at'} {cost.line.place})"
    phrase = part.program.phrase_on_host(cause) if is_on_host else part.program.phrase(cause)
    return f"{amount} was spent {why.value}, {how} {phrase}{place}"


def _parts_of_the_code(process: ProcessAnalysis) -> dict[LeftOut, Intervals]:
    """Group the left-out time that says something about the code, rather than its recording."""
    window = process.window
    later = Intervals.joined(window.later_parts.values())
    is_nearly_all = (w for w, s in window.later_parts.items() if s.total_ns > 0.9 * later.total_ns)
    parts = {next(is_nearly_all, LeftOut.UNSTEADY): later}
    if warmup := window.left_out.get(LeftOut.WARMUP):
        parts[LeftOut.WARMUP] = warmup
    untraced = window.left_out.get(LeftOut.UNTRACED)
    # What the user chose to --skip has no lines.
    if untraced and 2 * sum(_time_by_line(process, untraced).values()) > untraced.total_ns:
        parts[LeftOut.UNTRACED] = untraced
    return parts


def _left_out_ns(analysis: Analysis) -> Counter[LeftOut]:
    """Find each part's mean length over the ranks."""
    sums = Counter[LeftOut]()
    for process in analysis.accounted:
        sums.update({why: spans.total_ns for why, spans in process.window.left_out.items()})
    return Counter({why: ns // len(analysis.accounted) for why, ns in sums.items()})


def _time_by_line(process: ProcessAnalysis, spans: Intervals) -> dict[SourceLine, int]:
    log = process.trace.line_log
    if log is None:
        return {}
    runs = log.runs.take(process.host.main_runs)
    return time_by_line(process, runs.stack, spans.covered_within(runs.start_ns, runs.end_ns))
