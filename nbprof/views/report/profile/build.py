"""Assembles the report's content, which the text and HTML renderers both draw."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from nbprof.analysis.findings.cost import ALL_TRACED_TIME
from nbprof.analysis.recording import Analysis
from nbprof.errors import Faults
from nbprof.units import counted, percent
from nbprof.views.report.profile.device_changes import DeviceChanges, device_changes
from nbprof.views.report.profile.findings import FindingView, compiles_table, finding_views
from nbprof.views.report.profile.headline import headline, without_findings
from nbprof.views.report.profile.memory import memory_sentences, memory_tables
from nbprof.views.report.profile.outlook import faster_gpu_sentence
from nbprof.views.report.profile.overview import Overview, build_overview, device_sentence
from nbprof.views.report.profile.rankings import ranking_tables
from nbprof.views.report.profile.ranks import rank_table
from nbprof.views.report.profile.source_table import source_table
from nbprof.views.report.profile.time_bar import BarPart, time_bar
from nbprof.views.report.profile.window import window_sentence
from nbprof.views.report.profile.work import generation_sentence, phases_sentence
from nbprof.views.report.table import Table

_LINES_ON_SCREEN = 16
_LINES_FOLDED = 60
_ROWS_ABRIDGED = 5

Part = TypeVar("Part")


@dataclass(frozen=True, kw_only=True)
class Report:
    headline: str
    warnings: tuple[str, ...]
    findings: tuple[FindingView, ...]
    without_findings: str | None
    time_bar: tuple[BarPart, ...]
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

    def with_warnings(self, warnings: tuple[str, ...]) -> Report:
        return replace(self, warnings=(*self.warnings, *warnings))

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
    """Build each part by itself. One that fails becomes a warning, and the others still show."""
    faults = Faults()

    def part(name: str, make: Callable[[Analysis], Part]) -> Part | None:
        return faults.attempt(f"make the {name}", lambda: make(analysis), None)

    first = analysis.recording.processes[0].trace
    has_times = not first.is_memory_snapshot
    source, more_source = part("table of lines", _source_tables) or (None, None)
    memory = part("sentences on memory", _memory_sentences) or ()
    is_about_memory = not has_times or part("sentences on memory", _asked_for_memory)
    changes = part("table of devices", _device_changes)
    window = (
        part("sentence on the window", window_sentence),
        part("sentence on the phases", phases_sentence),
        part("prediction for a faster GPU", faster_gpu_sentence),
    )
    report = Report(
        headline=part("headline", headline) or "This report is incomplete.",
        warnings=part("warnings", _warnings) or (),
        findings=part("findings", lambda analysis: finding_views(analysis, faults)) or (),
        without_findings=part("findings", without_findings),
        time_bar=part("time bar", time_bar) or (),
        ranks=part("table of ranks", rank_table) if analysis.is_job else None,
        window=" ".join(filter(None, window)),
        generation=part("sentence on generation", generation_sentence),
        memory=memory if is_about_memory else (),
        overview=part("overview", build_overview) if has_times else None,
        source=source,
        more_source=more_source,
        rankings=_rankings(analysis, faults),
        about_devices=(
            *(changes.sentences if changes else ()),
            *(part("sentences on devices", _device_sentences) or ()),
            *(() if is_about_memory else memory),
        ),
        devices=changes,
        footnotes=part("notes", lambda analysis: tuple(_footnotes(analysis))) or (),
    )
    return report.with_warnings(faults.warnings)


def _source_tables(analysis: Analysis) -> tuple[Table | None, Table | None]:
    """Make the table of lines, and a longer one if that leaves lines out."""
    if analysis.processes[0].trace.is_memory_snapshot:
        return None, None
    title = "Your code, summed over the ranks" if analysis.is_job else "Your code"
    if not _is_all_in_window(analysis):
        title += f", in {ALL_TRACED_TIME}"
    source = source_table(analysis, title, _LINES_ON_SCREEN)
    is_cut = source is not None and source.left_out
    return source, source_table(analysis, "More lines", _LINES_FOLDED) if is_cut else None


def _asked_for_memory(analysis: Analysis) -> bool:
    return analysis.fullest.trace.is_live and bool(analysis.fullest.memory_histories)


def _memory_sentences(analysis: Analysis) -> tuple[str, ...]:
    of_rank = f"Rank {analysis.fullest.trace.rank}: " if analysis.is_job else ""
    return tuple(of_rank + sentence for sentence in memory_sentences(analysis.fullest))


def _device_changes(analysis: Analysis) -> DeviceChanges | None:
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
