"""What a report says, whatever it is drawn with."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.summary import Summary, Tables
from nbprof.units import counted, duration
from nbprof.views.device_changes import DeviceChanges, device_changes
from nbprof.views.findings import FindingView, compiles_table, finding_views, steps_sentence
from nbprof.views.headline import all_clear, headline, phases_sentence
from nbprof.views.memory import memory_sentences, peak_table
from nbprof.views.overview import Overview, build_overview
from nbprof.views.rankings import ranking_tables
from nbprof.views.source_table import source_table
from nbprof.views.table import Table
from nbprof.views.time_bar import Segment, time_bar

_LINES_ON_SCREEN = 16
_LINES_FOLDED = 200


@dataclass(frozen=True, kw_only=True)
class Report:
    headline: str
    warnings: tuple[str, ...]
    findings: tuple[FindingView, ...]
    all_clear: str | None
    time_bar: tuple[Segment, ...] = ()
    ranks: Table | None = None
    steps: str | None
    memory: tuple[str, ...]
    overview: Overview | None
    source: Table | None
    more_source: Table | None
    """A longer `source`, if that one leaves lines out."""
    rankings: tuple[Table, ...]
    devices: DeviceChanges | None = None
    footnotes: tuple[str, ...]


def source_tables(tables: Tables, title: str) -> tuple[Table | None, Table | None]:
    source = source_table(tables, title, _LINES_ON_SCREEN)
    is_cut = source is not None and source.left_out
    return source, source_table(tables, "More lines", _LINES_FOLDED) if is_cut else None


def build_report(summary: Summary) -> Report:
    source, more_source = source_tables(summary, "Your code")
    footnotes = [note.text for note in summary.notes if not note.warning]
    if orphans := summary.coverage.activities_without_launch:
        footnotes.append(
            f"No launch was recorded for {counted(orphans, 'kernel or copy', 'kernels and copies')}"
            ", which count for the device but for no line or operator."
        )
    if summary.diagnoses and summary.idle_ends_ns > summary.trace.wall_ns / 100:
        footnotes.append(
            f"The headline and findings leave out the {duration(summary.idle_ends_ns)} before the "
            "first launch and after the last activity."
        )
    found = " ".join(diagnosis.message for diagnosis in summary.diagnoses)
    tables = [*ranking_tables(summary), compiles_table(summary.trace.compiles)]
    # Someone who asked for allocations wants them first. In a file they may be incidental.
    tables.insert(0 if summary.trace.options else len(tables), peak_table(summary))
    return Report(
        headline=headline(summary),
        warnings=tuple(n.text for n in summary.notes if n.warning and n.text not in found),
        findings=finding_views(summary),
        all_clear=all_clear(summary),
        time_bar=time_bar(summary),
        steps=" ".join(filter(None, (steps_sentence(summary), phases_sentence(summary)))),
        overview=build_overview(summary),
        source=source,
        more_source=more_source,
        memory=memory_sentences(summary),
        rankings=tuple(filter(None, tables)),
        devices=device_changes(summary),
        footnotes=tuple(footnotes),
    )
