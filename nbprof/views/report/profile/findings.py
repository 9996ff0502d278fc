"""Findings and compiles, worded for the report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.findings.recompile_reasons import in_words
from nbprof.analysis.recording import Analysis
from nbprof.errors import Faults
from nbprof.model.markers import Compile
from nbprof.units import duration, elided
from nbprof.views.report.blocks import FindingCard
from nbprof.views.report.profile.predictions import loader_sentence
from nbprof.views.report.table import Table, TableRow
from nbprof.views.report.targets import Target, finding_key, line_key

_MOST_COMPILES = 15


def finding_cards(analysis: Analysis, faults: Faults) -> list[FindingCard]:
    problems = analysis.diagnosis.problems
    cards = [_card(number, problem) for number, problem in enumerate(problems, start=1)]
    if cards:
        with faults.contained("make the prediction for the DataLoader"):
            cards[0] = replace(cards[0], prediction=loader_sentence(analysis, problems[0]))
    return cards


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


def _card(number: int, problem: Problem) -> FindingCard:
    finding, cost = problem.finding, problem.cost
    figure = f"{cost.share_in_words} ({duration(cost.ns)} in all)" if cost.ns else ""
    place = cost.line.place if cost.line and not cost.is_spread else ""
    target = Target(range_ns=cost.worst_ns)
    if cost.extent:
        target = replace(target, key=finding_key(problem), name=finding.title)
    elif cost.line:
        target = replace(target, key=line_key(cost.line), name=cost.line.place)
    source, texts = (finding.source or "").strip(), (finding.message, finding.advice)
    card = FindingCard(
        number, finding.rule, finding.title, figure, place, source, *texts, finding.fix, target
    )
    if not finding.try_with:
        return card
    return replace(card, trial=f"To measure it: `%%gputry {finding.try_with}`")
