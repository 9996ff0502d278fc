"""Sentences on what the computing was: its costliest line and operator, and its phases."""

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
from nbprof.units import percent
from nbprof.views.kernel_names import short_kernel_names

_ONE_CALL_SHARE = 0.7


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
        if name in (kernels := [kernel.name for kernel in analysis.kernels]):
            what = "kernel", short_kernel_names(kernels)[name]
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
    """List the phases' shares, if there are several and one line such as fit() hides them."""
    whole_ns = analysis.gpu_ns or sum(each.trace.traced.total_ns for each in analysis.processes)
    times_ns = [
        line.self_gpu_ns if analysis.gpu_ns else line.self_cpu_ns for line in analysis.lines
    ]
    if max(times_ns, default=0) <= _ONE_CALL_SHARE * sum(times_ns):
        return None
    if sum(analysis.phases_ns.values()) <= whole_ns / 4:
        return None
    (name, time_ns), *others = analysis.phases_ns.items()
    rest = "".join(f", {percent(ns, whole_ns)} {n}" for n, ns in others if ns > whole_ns / 100)
    if rest and (other_ns := whole_ns - sum(analysis.phases_ns.values())) > whole_ns / 100:
        rest += f", {percent(other_ns, whole_ns)} anything else"
    whole = "all the GPU work" if analysis.gpu_ns else ALL_TRACED_TIME
    return rest and f"Of {whole}, {percent(time_ns, whole_ns)} was {name}{rest}."
