"""Sentences on what the computing was: its costliest line and operator, its phases, its pace."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nbprof.analysis.core.figures import sum_by_key
from nbprof.analysis.findings.busy_gpu import computing_by_family, family_advice
from nbprof.analysis.findings.cost import ALL_TRACED_TIME
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.units import duration, percent, rounded

_SIDE_PHASES = {"evaluation": "evaluation", "checkpoint": "saving checkpoints"}
_LEAST_SIDE_SHARE = 0.15
_LEAST_OTHER_PASSES_SHARE = 0.1
_LEAST_SAMPLER_SHARE = 0.3
_LEAST_BUSY_SHARE = 0.5
_LEAST_LEADING_SHARE = 0.1
_MOST_FAMILIES, _LEAST_FAMILY_SHARE = 3, 0.05
_MOSTLY_FOUND = 0.75


def most_of_the_work(analysis: Analysis) -> str:
    """Give a clause that names the costliest operator or kernel, if it leads its table too."""
    work, computing_ns = _costliest_operator_or_kernel(analysis), analysis.cost_of(Cause.COMPUTE).ns
    is_large = work and work[2] >= _LEAST_LEADING_SHARE * computing_ns
    return f", above all in {work[1]}" if work and work[3] and is_large else ""


def costliest_work(analysis: Analysis) -> str | None:
    """Name the line and the operator or kernel that have the most of the window's computing."""
    cost, parts, scope = analysis.cost_of(Cause.COMPUTE), [], ""
    # In a file the rows are whole functions, and a cell of one line has nowhere else to be.
    if analysis.accounted[0].trace.is_live and len(analysis.lines) > 1:
        parts += [("line", line.place, ns) for line, ns in Counter(cost.ns_by_line).most_common(1)]
    if work := _costliest_operator_or_kernel(analysis):
        what, name, ns, leads_its_table = work
        scope = "" if leads_its_table else _how_the_tables_differ(analysis)
        if leads_its_table or scope:
            parts.append((what, name, ns))
    clauses = (f"costliest {what} was {name} ({cost.percent(ns)})" for what, name, ns in parts)
    opening = f"{scope}, the" if scope else "The"
    return f"{opening} {', and the '.join(clauses)}" if parts else None


def _costliest_operator_or_kernel(analysis: Analysis) -> tuple[str, str, int, bool] | None:
    """Give its kind, its name, its time, and whether its table has it first.

    On a GPU only an aten operator is named. Others, such as a compiled graph, say too little.
    """
    on_gpu = bool(analysis.accounted[0].devices)
    for name, ns in _costliest(analysis, by_kernel=False):
        if not on_gpu or name.startswith("aten::"):
            is_first = [each.name for each in analysis.operators[:1]] == [name]
            is_first |= analysis.accounted[0].trace.provenance.is_xla
            is_operator = "::" in name or analysis.accounted[0].host.calculating.any()
            return "operator" if is_operator else "call", name, ns, is_first
    for name, ns in _costliest(analysis, by_kernel=True) if on_gpu else ():
        kernel = next(each for each in analysis.kernels if each.name == name)
        return "kernel", kernel.short_name, ns, kernel is analysis.kernels[0]
    return None


def _how_the_tables_differ(analysis: Analysis) -> str:
    """Say what the headline leaves out and the tables do not."""
    if analysis.accounted[0].window.steps:
        steps = "steps" if analysis.processes[0].course.in_trace else "steady steps"
        return f"In the {steps}{', collectives aside' * bool(analysis.collectives)}"
    return "Collectives aside" if analysis.collectives else ""


def _costliest(analysis: Analysis, by_kernel: bool) -> list[tuple[str, int]]:
    """List the one name with the most computing, and its mean time over the ranks, if any."""
    sums = Counter(sum_by_key(_computing_by_name(each, by_kernel) for each in analysis.accounted))
    return [(name, ns // len(analysis.accounted)) for name, ns in sums.most_common(1)]


def _computing_by_name(process: ProcessAnalysis, by_kernel: bool) -> dict[str, int]:
    """Sum by kernel, or by operator. A kernel that no operator launched keeps its own name."""
    trace, account, operators = process.trace, process.account, process.links.operators
    if process.devices:
        pieces = account.take(account.has(Cause.COMPUTE))
        names = lookup(operators.name, process.links.operator[pieces.work])
        names = np.where(by_kernel | (names == NONE), trace.events.name[pieces.work], names)
        each_ns = process.window.spans.covered_within(pieces.start_ns, pieces.end_ns)
    elif (rows := np.flatnonzero(process.host.calculating)).size:
        # The calls around these only wait, and several of these can run at once.
        events = trace.events.take(rows)
        each_ns = process.window.spans.covered_within(events.start_ns, events.end_ns)
        name = int(sum_by(events.name, each_ns, len(trace.strings)).argmax())
        spans = Intervals.of(events, events.name == name).intersection(process.window.spans)
        return {trace.strings[name]: spans.total_ns}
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


def is_gpu_busy(analysis: Analysis) -> bool:
    time = analysis.breakdown
    return bool(analysis.devices and time and time.share(Cause.COMPUTE) >= _LEAST_BUSY_SHARE)


def families_sentence(analysis: Analysis) -> str | None:
    """Divide a busy GPU's computing, and say what would help unless a finding does."""
    if not (is_gpu_busy(analysis) and analysis.breakdown):
        return None
    window_ns, families = analysis.breakdown.window_ns, computing_by_family(analysis.accounted)
    largest, largest_ns = families[0]
    shown = [
        (f, ns) for f, ns in families[:_MOST_FAMILIES] if ns >= _LEAST_FAMILY_SHARE * window_ns
    ]
    sentence = ", ".join(
        f"{f.name.lower()} {percent(ns, window_ns)}" for f, ns in shown or families[:1]
    )
    found = (each for each in analysis.shares if each.problem)
    sentence = f"Of the time, by family of kernel: {sentence}."
    if sum(each.ns_by_cause.get(Cause.COMPUTE, 0) for each in found) > _MOSTLY_FOUND * largest_ns:
        return sentence
    return f"{sentence} {family_advice(analysis.accounted[0], largest)}"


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


def batches_sentence(analysis: Analysis) -> str | None:
    rates = analysis.throughput
    run = analysis.processes[0].trace.facts.keras
    size = "{:,} samples" if run and run.steps_per_execution > 1 else "batches of {:,}"
    has_both = rates.samples_per_second and rates.tokens_per_second
    parts = [
        has_both and f"{rounded(rates.samples_per_second or 0)} samples/s",
        rates.batch_size and size.format(rates.batch_size),
        rates.padding_share and f"{percent(rates.padding_share, 1)} padding",
    ]
    known = ", ".join(each for each in parts if each)
    return f"The steps had {known}." if known else None


def generation_sentence(analysis: Analysis) -> str | None:
    """Give the pace of generation, and say what limits decoding where no finding does."""
    pace = analysis.inference
    if pace is None:
        return None
    sentence = f"The first token took {duration(pace.first_token_ns)}"
    if pace.token_ns is None:
        return f"{sentence}.{_other_passes(analysis)}"
    kernels = f" and {pace.kernels_per_token:,.0f} kernels" if pace.kernels_per_token else ""
    sentence += f", and a later one typically {duration(pace.token_ns)}{kernels}."
    if analysis.throughput.batch_size is None:
        sentence += f" Each sequence gained {pace.tokens_per_second:,.1f} tokens a second."
    if (pace.outside_model_share or 0) > _LEAST_SAMPLER_SHARE:
        sentence += (
            f" Of a later token's time, {percent(pace.outside_model_share or 0, 1)} was outside "
            "the model, in the sampler or the rest of the loop."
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
