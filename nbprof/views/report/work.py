"""Sentences on what the computing was: its costliest line and operator, its phases, its tokens."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nbprof.analysis.core.names import ATEN, matching
from nbprof.analysis.cost import ALL_TRACED_TIME
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.units import duration, percent

_SIDE_PHASES = {"evaluation": "evaluation", "checkpoint": "saving checkpoints"}
_LEAST_SIDE_SHARE = 0.15
_LEAST_OTHER_PASSES_SHARE = 0.1
_LEAST_SAMPLER_SHARE = 0.3


def costliest_work(analysis: Analysis) -> str | None:
    """Name the line and the operator or kernel that have the most of the window's computing."""
    cost, by_name = analysis.cost_of(Cause.COMPUTE), Counter[str]()
    for process in analysis.judged:
        by_name.update(_computing_by_name(process))
    parts = []
    # In a file the rows are whole functions, and a cell of one line has nowhere else to be.
    if analysis.judged[0].trace.is_live and len(analysis.lines) > 1:
        parts += [("line", line.place, ns) for line, ns in Counter(cost.ns_by_line).most_common(1)]
    for name, ns in by_name.most_common(1):
        what = "operator" if "::" in name else "call", name
        what = next((("kernel", k.short_name) for k in analysis.kernels if k.name == name), what)
        parts.append((*what, ns // len(analysis.judged)))
    clauses = (f"costliest {what} was {name} ({cost.percent(ns)})" for what, name, ns in parts)
    return f"The {', and the '.join(clauses)}" if parts else None


def _computing_by_name(process: ProcessAnalysis) -> dict[str, int]:
    """Sum by operator. A kernel keeps its own name unless an aten operator launched it."""
    trace, account, operators = process.trace, process.account, process.links.operators
    if process.devices:
        pieces = account.take(account.has(Cause.COMPUTE))
        names = lookup(operators.name, process.links.operator[pieces.work])
        is_aten = np.append(matching(trace, operators.name, ATEN), False)[
            process.links.operator[pieces.work]
        ]
        names = np.where(is_aten, names, trace.events.name[pieces.work])
        each_ns = process.window.spans.covered_within(pieces.start_ns, pieces.end_ns)
    else:
        computing = Intervals.of(account, account.has(Cause.COMPUTE))
        whole_ns = computing.intersection(process.window.spans).covered_within(
            operators.start_ns, operators.end_ns
        )
        names, each_ns = (
            operators.name,
            (whole_ns - sum_by(operators.parent, whole_ns, len(operators))).clip(0),
        )
    sums = sum_by(names, each_ns, len(trace.strings)) // process.device_count
    # Operators that run on several threads at once can add up to more than the time that passed.
    sums = sums.clip(max=process.breakdown.ns_by_cause[Cause.COMPUTE])
    return {trace.strings[name]: int(sums[name]) for name in np.flatnonzero(sums)}


def phases_sentence(analysis: Analysis) -> str | None:
    """List the phases' shares, if there are several besides the usual rest."""
    whole_ns = sum(phase.elapsed_ns for phase in analysis.phases)
    shown = [phase for phase in analysis.phases if phase.elapsed_ns > whole_ns / 100]
    if sum(phase.name != "other" for phase in shown) < 2:
        return None
    shares = ", ".join(
        f"{'the rest' if each.name == 'other' else each.name} {percent(each.elapsed_ns, whole_ns)}"
        for each in sorted(shown, key=lambda each: each.name == "other")
    )
    return f"By phase, {ALL_TRACED_TIME} was {shares}."


def side_phases(analysis: Analysis) -> str | None:
    """Name the evaluations and checkpoints, if they take much of the time."""
    whole_ns = sum(phase.elapsed_ns for phase in analysis.phases)
    shares = [
        f"{_SIDE_PHASES[each.name]} took {percent(each.elapsed_ns, whole_ns)}"
        for each in analysis.phases
        if each.name in _SIDE_PHASES and each.elapsed_ns > _LEAST_SIDE_SHARE * whole_ns
    ]
    return f"Of {ALL_TRACED_TIME}, {' and '.join(shares)}" if shares else None


def generation_sentence(analysis: Analysis) -> str | None:
    """Give the pace of generation, and say what limits decoding where no finding does."""
    pace = analysis.inference
    if pace is None:
        return None
    sentence = f"The first token took {duration(pace.first_token_ns)}"
    if pace.token_ns is None:
        return f"{sentence}.{_other_passes(analysis)}"
    kernels = f" and {pace.kernels_per_token:,.0f} kernels" if pace.kernels_per_token else ""
    sentence += (
        f", and a later one typically {duration(pace.token_ns)}{kernels}. On average, each "
        f"sequence gained {pace.tokens_per_second:,.1f} tokens a second."
    )
    if (pace.outside_model_share or 0) > _LEAST_SAMPLER_SHARE:
        sentence += (
            f" Of that time, {percent(pace.outside_model_share or 0, 1)} was outside the model, in "
            "the sampler or the rest of the loop."
        )
    elif analysis.breakdown and analysis.breakdown.bottleneck is Cause.COMPUTE:
        sentence += (
            " Each token reads all the weights. If that sets the pace, smaller weights would be "
            "faster, and a larger batch would cost little more."
        )
    return sentence + _other_passes(analysis)


def _other_passes(analysis: Analysis) -> str:
    """Tell of passes that chose no token, such as Whisper's for detecting the language."""
    time_ns = sum(phase.elapsed_ns for phase in analysis.phases if phase.name == "forward")
    if time_ns < _LEAST_OTHER_PASSES_SHARE * analysis.traced.total_ns:
        return ""
    return (
        f" Those times leave out {duration(time_ns)} of forward passes outside the decoding loop."
    )
