"""Assembles the report's content, which the text and HTML renderers both draw."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbprof.analysis.cost import ALL_TRACED_TIME
from nbprof.analysis.recording import Analysis
from nbprof.units import counted, percent
from nbprof.views.report.device_changes import DeviceChanges, device_changes
from nbprof.views.report.findings import FindingView, compiles_table, finding_views
from nbprof.views.report.headline import headline, without_findings
from nbprof.views.report.memory import memory_sentences, memory_tables
from nbprof.views.report.outlook import faster_gpu_sentence
from nbprof.views.report.overview import Overview, build_overview, device_sentence
from nbprof.views.report.rankings import ranking_tables
from nbprof.views.report.ranks import rank_table
from nbprof.views.report.source_table import source_table
from nbprof.views.report.table import Table
from nbprof.views.report.time_bar import Segment, time_bar
from nbprof.views.report.window import window_sentence
from nbprof.views.report.work import generation_sentence, phases_sentence

_LINES_ON_SCREEN = 16
_LINES_FOLDED = 60
_ROWS_ABRIDGED = 5


@dataclass(frozen=True, kw_only=True)
class Report:
    headline: str
    warnings: tuple[str, ...]
    findings: tuple[FindingView, ...]
    without_findings: str | None
    time_bar: tuple[Segment, ...]
    ranks: Table | None
    generation: str | None
    window: str
    memory: tuple[str, ...]
    """Only if it was asked for, or is all that there is. Otherwise this is in `about_devices`."""
    overview: Overview | None
    source: Table | None
    more_source: Table | None
    """A longer `source`, if that one leaves lines out."""
    rankings: tuple[Table, ...]
    about_devices: tuple[str, ...]
    devices: DeviceChanges | None
    footnotes: tuple[str, ...]

    def abridged(self) -> Report:
        """Cut the folded tables short, for an output that would be too large."""
        more = "the rest are in the profile's DataFrames"
        rankings = tuple(
            replace(table, rows=table.rows[:_ROWS_ABRIDGED], left_out=more, reserve=None)
            if table.rows[_ROWS_ABRIDGED:]
            else table
            for table in self.rankings
        )
        return replace(self, more_source=None, rankings=rankings)


def build_report(analysis: Analysis) -> Report:
    is_job, fullest = analysis.is_job, analysis.fullest
    title = "Your code, summed over the ranks" if is_job else "Your code"
    if not _is_all_in_window(analysis):
        title += f", in {ALL_TRACED_TIME}"
    has_times = not fullest.trace.is_memory_snapshot
    source = source_table(analysis, title, _LINES_ON_SCREEN) if has_times else None
    is_cut = source is not None and source.left_out
    of_rank = f"Rank {fullest.trace.rank}: " if is_job else ""
    memory = tuple(of_rank + sentence for sentence in memory_sentences(fullest))
    is_about_memory = not has_times or (fullest.trace.is_live and fullest.memory_histories)
    changes = None if is_job else device_changes(fullest)
    about_devices = (
        *(changes.sentences if changes else ()),
        *(() if is_job else map(device_sentence, analysis.devices)),
        *(() if is_about_memory else memory),
    )
    window = window_sentence(analysis), phases_sentence(analysis), faster_gpu_sentence(analysis)
    return Report(
        headline=headline(analysis),
        warnings=_warnings(analysis),
        findings=finding_views(analysis),
        without_findings=without_findings(analysis),
        time_bar=time_bar(analysis),
        ranks=rank_table(analysis) if is_job else None,
        window=" ".join(filter(None, window)),
        generation=generation_sentence(analysis),
        memory=memory if is_about_memory else (),
        overview=build_overview(analysis) if has_times else None,
        source=source,
        more_source=source_table(analysis, "More lines", _LINES_FOLDED) if is_cut else None,
        rankings=_rankings(analysis),
        about_devices=about_devices,
        devices=changes,
        footnotes=tuple(_footnotes(analysis)),
    )


def _warnings(analysis: Analysis) -> tuple[str, ...]:
    """List the warnings that neither the headline nor a finding already gives."""
    said = {text for each in analysis.diagnosis.problems for text in each.measured.repeated_notes}
    if not (analysis.is_job or analysis.lines):
        said.update(note.text for note in analysis.processes[0].untraced_notes)
    return tuple(note.text for note in analysis.notes if note.warning and note.text not in said)


def _rankings(analysis: Analysis) -> tuple[Table, ...]:
    compiles = compiles_table(each for p in analysis.processes for each in p.trace.compiles)
    tables = list(filter(None, [*ranking_tables(analysis), compiles]))
    trace, memory = analysis.fullest.trace, memory_tables(analysis.fullest)
    if analysis.is_job:
        tables = [replace(table, title=f"{table.title}, all ranks") for table in tables]
        memory = [replace(table, title=f"{table.title}, rank {trace.rank}") for table in memory]
    # Someone who asked for allocations wants them first. In a file they may be incidental.
    return (*memory, *tables) if trace.is_live else (*tables, *memory)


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
    return all(p.window.total_ns > 0.99 * p.trace.traced.total_ns for p in analysis.judged)
