"""Puts the parts of a profile's report in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from nbprof.analysis.findings.cost import ALL_TRACED_TIME
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import LineRow
from nbprof.errors import Faults
from nbprof.units import counted, percent
from nbprof.views.report.blocks import (
    INCOMPLETE,
    Block,
    Fold,
    Group,
    Headline,
    Overview,
    Report,
    Sentences,
    TimeBar,
    Warnings,
)
from nbprof.views.report.profile.course import pace_block, stop_sentences
from nbprof.views.report.profile.device_changes import device_changes
from nbprof.views.report.profile.findings import compiles_table, finding_cards, finding_details
from nbprof.views.report.profile.headline import headline, without_findings
from nbprof.views.report.profile.memory import memory_advice, memory_sentences, memory_tables
from nbprof.views.report.profile.overview import build_overview, device_sentence
from nbprof.views.report.profile.predictions import faster_gpu_sentence
from nbprof.views.report.profile.rankings import ranking_tables
from nbprof.views.report.profile.ranks import rank_table
from nbprof.views.report.profile.source_table import source_table
from nbprof.views.report.profile.time_bar import breakdown_sentences, time_bar
from nbprof.views.report.profile.vitals import vitals
from nbprof.views.report.profile.window import what_the_window_misses, window_sentence
from nbprof.views.report.profile.work import (
    batches_sentence,
    families_sentence,
    generation_sentence,
    phases_sentence,
)
from nbprof.views.report.table import Table

_LINES_ON_SCREEN = 16
_LINES_FOLDED = 60
_RANKED_ROWS_IN_TEXT = 6
_MAIN_PEAKS = ("Memory at the peak, by line", "Memory at the peak, by use")

Part = TypeVar("Part")


def profile_report(analysis: Analysis) -> Report:
    """Build each part by itself. One that fails becomes a warning, and the others still show."""
    faults = Faults()

    def part(name: str, make: Callable[[Analysis], Part | None]) -> Part | None:
        return faults.attempt(f"make the {name}", lambda: make(analysis), None)

    has_times = not analysis.recording.processes[0].trace.is_memory_snapshot
    lead, more = part("headline", headline) or (INCOMPLETE, "")
    findings = part("findings", finding_cards) or []
    source, *all_lines = (part("table of lines", _source_tables) if has_times else None) or [None]
    ranks = part("table of ranks", rank_table) if analysis.is_job else None
    families = part("sentence on the families of kernel", families_sentence) or ""
    is_about_memory = not has_times or bool(part("sentences on memory", _asked_for_memory))
    tables = _rankings(analysis, faults)
    peaks = [each for each in tables if is_about_memory and each.title.startswith(_MAIN_PEAKS)]
    changes, device_table = part("table of devices", _device_changes) or ([], [])
    details = [
        more,
        *(part("time bar", breakdown_sentences) or ()),
        part("sentence on the window", window_sentence),
        part("sentence on the phases", phases_sentence),
        part("throughput", batches_sentence),
        part("sentence on generation", generation_sentence),
        part("prediction for a faster GPU", faster_gpu_sentence),
        families if findings else "",
        *(part("details of the findings", finding_details) or ()),
        *changes,
        *(part("sentences on devices", _device_sentences) or ()),
        *(part("sentences on memory", _memory_sentences) or ()),
    ]
    notes = part("notes", lambda analysis: list(_footnotes(analysis))) or []
    stop = " ".join(f"{each}." for each in part("estimate of the run", stop_sentences) or ())
    blocks: list[Block] = [
        Group(
            [Headline(lead, wraps=False), Sentences([part("vital figures", vitals) or "", stop])]
        ),
        Warnings(part("warnings", _warnings) or ()),
        part("time bar", time_bar) or TimeBar(()),
        *findings[:1],
        Sentences(
            [(not findings and families) or part("findings", without_findings) or ""], "small"
        ),
        *filter(None, [part("picture of the pace", pace_block), source, ranks]),
        *(replace(each, shown_rows=_RANKED_ROWS_IN_TEXT) for each in peaks),
        Sentences((is_about_memory and part("advice on memory", _memory_advice)) or (), "small"),
        (part("overview", build_overview) if has_times else None) or Overview(),
        Fold(
            counted(len(findings[1:]), "more finding"),
            "; ".join(each.title for each in findings[1:]),
            findings[1:],
        ),
        *(Fold(each.title, "", [each], is_in_text=False) for each in all_lines if each),
        *_folded([each for each in tables if each not in peaks], not (source or ranks or peaks)),
        Fold(
            "Details",
            "",
            [
                Group([Sentences([each for each in details if each], "faint"), *device_table]),
                Sentences(notes, "faint", bullet="- "),
            ],
        ),
    ]
    return Report(blocks).with_warnings(faults.warnings)


def _folded(tables: Sequence[Table], opens_first: bool) -> Iterator[Fold]:
    for index, table in enumerate(tables):
        hint = ", ".join(row.label.strip() for row in table.rows[:3])
        shown = replace(table, shown_rows=table.shown_rows or _RANKED_ROWS_IN_TEXT)
        yield Fold(table.title, hint, [shown], is_open=opens_first and index == 0)


def _source_tables(analysis: Analysis) -> list[Table | None]:
    """Give the table that goes with the figures above it, and then any other."""
    whole = "Your code, summed over the ranks" if analysis.is_job else "Your code"
    if analysis.steady_steps or not _is_all_in_window(analysis):
        whole += f", in {ALL_TRACED_TIME}"
    tables = [_source_table(analysis, analysis.lines, whole)]
    if lines := analysis.step_lines:
        title = "Your code, in one step" + " of one rank" * analysis.is_job
        top = analysis.diagnosis.problems[:1]
        is_about_the_rest = what_the_window_misses(analysis) or any(
            each.cost.ns and each.finding.share is None for each in top
        )
        tables.insert(bool(is_about_the_rest), _source_table(analysis, lines, title))
    return tables


def _source_table(analysis: Analysis, lines: Sequence[LineRow], title: str) -> Table | None:
    table = source_table(analysis, lines, title, _LINES_ON_SCREEN)
    if table and table.left_out:
        return replace(table, longer=source_table(analysis, lines, "More lines", _LINES_FOLDED))
    return table


def _memory_advice(analysis: Analysis) -> list[str]:
    return memory_advice(analysis.fullest)


def _asked_for_memory(analysis: Analysis) -> bool:
    return analysis.fullest.trace.is_live and bool(analysis.fullest.memory_histories)


def _memory_sentences(analysis: Analysis) -> tuple[str, ...]:
    of_rank = f"Rank {analysis.fullest.trace.rank}: " if analysis.is_job else ""
    return tuple(of_rank + sentence for sentence in memory_sentences(analysis.fullest))


def _device_changes(analysis: Analysis) -> tuple[list[str], list[Block]] | None:
    return None if analysis.is_job else device_changes(analysis.processes[0])


def _device_sentences(analysis: Analysis) -> tuple[str, ...]:
    return () if analysis.is_job else tuple(map(device_sentence, analysis.devices))


def _warnings(analysis: Analysis) -> tuple[str, ...]:
    """List the warnings, but for those that the headline or a finding of their name gives."""
    said = {finding.rule for finding in analysis.findings}
    if not (analysis.is_job or analysis.lines):
        said.add("untraced")
    return tuple(note.text for note in analysis.notes if note.warning and note.code not in said)


def _rankings(analysis: Analysis, faults: Faults) -> tuple[Table, ...]:
    tables, memory = ranking_tables(analysis, faults), []
    with faults.contained("make the table of compiles"):
        if compiles := compiles_table(c for p in analysis.processes for c in p.trace.compiles):
            tables.append(compiles)
    with faults.contained("make the tables of memory"):
        of_rank = f", rank {analysis.fullest.trace.rank}" if analysis.is_job else ""
        memory = [replace(t, title=t.title + of_rank) for t in memory_tables(analysis.fullest)]
    if analysis.is_job:
        tables = [replace(table, title=f"{table.title}, all ranks") for table in tables]
    # Someone who asked for allocations wants them first. In a file they may be incidental.
    is_live = analysis.recording.processes[0].trace.is_live
    return (*memory, *tables) if is_live else (*tables, *memory)


def _footnotes(analysis: Analysis) -> Iterator[str]:
    yield from (note.text for note in analysis.notes if not note.warning)
    if any(line.worker_ns for line in analysis.lines):
        yield (
            "Lines with no count of runs ran in the DataLoader's workers, beside the loop, and "
            "were timed by sampling."
        )
    if analysis.work.ns:
        yield _efficiency_note(analysis)
    if orphans := analysis.coverage.activities_without_launch:
        yield (
            f"No launch was recorded for {counted(orphans, 'kernel or copy', 'kernels and copies')}"
            ". Such work counts for the device, but for no line or operator."
        )


def _efficiency_note(analysis: Analysis) -> str:
    covered = percent(analysis.work.covered_share or 0, 1)
    whole = "GPU" if analysis.devices else "operator"
    text = (
        f"Rates come from the operators' shapes, cover {covered} of the {whole} time, and include "
        "backward work and recomputation."
    )
    if analysis.work.peak_share is None:
        return f"{text} This device's limits are not all known; `with_peak()` can supply them."
    return f"{text} Peaks: {analysis.roof.source}."


def _is_all_in_window(analysis: Analysis) -> bool:
    return all(p.window.total_ns > 0.99 * p.trace.traced.total_ns for p in analysis.accounted)
