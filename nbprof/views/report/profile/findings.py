"""Findings and compiles, worded for the report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.findings.recompile_reasons import in_words
from nbprof.analysis.recording import Analysis
from nbprof.model.markers import Compile
from nbprof.units import duration, elided
from nbprof.views.report.blocks import FindingCard
from nbprof.views.report.palette import CAUSE_COLOURS
from nbprof.views.report.profile.predictions import loader_sentence
from nbprof.views.report.table import Table, TableRow
from nbprof.views.report.targets import Target, finding_key, line_key

_MOST_COMPILES = 15


def finding_cards(analysis: Analysis) -> list[FindingCard]:
    return [_card(analysis, problem) for problem in analysis.diagnosis.problems]


def finding_details(analysis: Analysis) -> list[str]:
    """For each finding, give its rule and its other figures, and for the first a prediction."""
    sentences = []
    for rank, problem in enumerate(analysis.diagnosis.problems):
        prediction = loader_sentence(analysis, problem) if rank == 0 else ""
        subject = f"{problem.finding.title} (rule `{problem.finding.rule}`)."
        sentences.append(" ".join([subject, *problem.asides, prediction]).strip())
    return sentences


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
        figures = duration(each.duration_ns), kind
        target = Target(range_ns=(each.start_ns, each.start_ns + each.duration_ns))
        rows.append(TableRow(elided(label, 90), figures, share, detail=label, target=target))
    hidden = len(compiles) - len(rows)
    left_out = f"{hidden:,} more in .compiles" if hidden else ""
    return Table("Compiles", ("time", "kind"), tuple(rows), CAUSE_COLOURS["compile"], left_out)


def _figure(analysis: Analysis, problem: Problem) -> str:
    cost, steps = problem.cost, analysis.steady_steps
    if not cost.ns:
        return ""
    if problem.finding.share is None:  # It is no part of the bar.
        return f"{duration(cost.ns)} in all ({cost.share_in_words})"
    time = f"{duration(round(cost.ns / steps))} a step" if steps else duration(cost.ns)
    return f"{time} ({cost.percent(cost.ns)})"


def _card(analysis: Analysis, problem: Problem) -> FindingCard:
    finding, cost, message = problem.finding, problem.cost, problem.finding.message
    for aside in problem.asides:
        message = message.replace(aside, "").strip()
    place = cost.line.place if cost.line and not cost.is_spread else ""
    target = Target(range_ns=cost.worst_ns)
    if cost.extent:
        target = replace(target, key=finding_key(problem), name=finding.title)
    elif cost.line:
        target = replace(target, key=line_key(cost.line), name=cost.line.place)
    heading = finding.rule, finding.title, _figure(analysis, problem)
    source = (finding.source or "").strip()
    card = FindingCard(*heading, place, source, message, finding.advice, finding.fix, target)
    if not finding.try_with:
        return card
    return replace(card, trial=f"To measure it: `%%gputry {finding.try_with}`")
