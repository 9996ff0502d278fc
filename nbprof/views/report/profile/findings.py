"""Findings and compiles, worded for the report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from nbprof.analysis.findings.diagnosis import Finding, Problem
from nbprof.analysis.findings.recompile_reasons import in_words
from nbprof.analysis.recording import Analysis
from nbprof.errors import Faults
from nbprof.model.markers import Compile
from nbprof.units import duration, elided
from nbprof.views.report.profile.outlook import loader_sentence
from nbprof.views.report.table import Table, TableRow
from nbprof.views.report.targets import Target, finding_key, line_key

_MOST_COMPILES = 15


@dataclass(frozen=True)
class FindingView:
    finding: Finding
    title: str
    place: str
    target: Target
    prediction: str = ""


def finding_views(analysis: Analysis, faults: Faults) -> tuple[FindingView, ...]:
    problems = analysis.diagnosis.problems
    views = list(map(_view, problems))
    if views:
        with faults.contained("make the prediction for the DataLoader"):
            views[0] = replace(views[0], prediction=loader_sentence(analysis, problems[0]))
    return tuple(views)


def compiles_table(recorded: Iterable[Compile]) -> Table | None:
    compiles = sorted(recorded, key=lambda each: -each.duration_ns)
    if not compiles:
        return None
    rows = []
    for each in compiles[:_MOST_COMPILES]:
        label = (
            f"{each.function}: {in_words(each.reason) if each.recompile else each.reason}"
            if each.reason
            else each.function
        )
        kind = "recompile" if each.recompile else "graph break" if each.graph_breaks else "first"
        share = each.duration_ns / (compiles[0].duration_ns or 1)
        rows.append(
            TableRow(elided(label, 90), (duration(each.duration_ns), kind), share, detail=label)
        )
    hidden = len(compiles) - len(rows)
    left_out = f"{hidden:,} more in .to_dict()" if hidden else ""
    return Table("Compiles", ("time", "kind"), tuple(rows), False, left_out)


def _view(problem: Problem) -> FindingView:
    finding, cost = problem.finding, problem.measured.cost
    saving = f": {cost.percent(cost.ns)} ({duration(cost.ns)})" if cost.ns else ""
    place = cost.line.place if cost.line and not cost.is_spread else ""
    target = Target(range_ns=cost.worst_ns)
    if cost.extent:
        target = replace(target, key=finding_key(problem), name=f"what {finding.rule} counts")
    elif cost.line:
        target = replace(target, key=line_key(cost.line), name=cost.line.place)
    return FindingView(finding, finding.rule + saving, place, target)
