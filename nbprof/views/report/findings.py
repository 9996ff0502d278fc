"""Findings, steps and compiles, worded for the report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.diagnosis import Finding
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.steps import steady_paces_ns
from nbprof.model.markers import Compile
from nbprof.units import counted, duration, elided
from nbprof.views.report.table import Table, TableRow
from nbprof.views.targets import Target, line_key

_MOST_COMPILES = 15


@dataclass(frozen=True)
class FindingView:
    finding: Finding
    title: str
    place: str
    target: Target


def finding_views(analysis: Analysis) -> tuple[FindingView, ...]:
    return tuple(map(_view, analysis.findings))


def steps_sentence(analysis: Analysis) -> str | None:
    steady_ns = steady_paces_ns(analysis.steps)
    if sum(step.steady or step.warmup for step in analysis.steps) < 2:
        return None
    warmup_ns = [step.elapsed_ns for step in analysis.steps if step.warmup]
    warmup = (
        f", after {len(warmup_ns):,} of warm-up ({duration(sum(warmup_ns))})" if warmup_ns else ""
    )
    median = duration(int(np.median(steady_ns)))
    return f"{counted(len(steady_ns), 'step')} of {median} (median){warmup}."


def compiles_table(recorded: Iterable[Compile]) -> Table | None:
    compiles = sorted(recorded, key=lambda each: -each.duration_ns)
    if not compiles:
        return None
    rows = []
    for each in compiles[:_MOST_COMPILES]:
        label = f"{each.function}: {each.reason}" if each.reason else each.function
        kind = "recompile" if each.recompile else "graph break" if each.graph_breaks else "first"
        share = each.duration_ns / (compiles[0].duration_ns or 1)
        rows.append(
            TableRow(elided(label, 90), (duration(each.duration_ns), kind), share, detail=label)
        )
    hidden = len(compiles) - len(rows)
    left_out = f"{hidden:,} more in .to_dict()" if hidden else ""
    return Table("Compiles", ("time", "kind"), tuple(rows), False, left_out)


def _view(finding: Finding) -> FindingView:
    saving = f": up to {duration(finding.at_stake_ns)}" if finding.at_stake_ns else ""
    place = f"{finding.file} line {finding.line}" if finding.line else ""
    key = line_key(finding.file, finding.line) if finding.file and finding.line else ""
    start_ns, end_ns = finding.start_ns, finding.end_ns
    worst_ns = None if start_ns is None or end_ns is None else (start_ns, end_ns)
    return FindingView(finding, finding.rule + saving, place, Target(key, worst_ns))
