"""What a report says, whatever it is drawn with."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.summary import Summary
from nbprof.views.device_changes import DeviceChanges, device_changes
from nbprof.views.headline import headline
from nbprof.views.overview import Overview, build_overview
from nbprof.views.rankings import ranking_tables
from nbprof.views.source_table import source_table
from nbprof.views.table import Table
from nbprof.views.units import counted

_LINES_ON_SCREEN = 16
_LINES_FOLDED = 200


@dataclass(frozen=True)
class Report:
    headline: str
    warnings: tuple[str, ...]
    overview: Overview | None
    source: Table | None
    more_source: Table | None
    """A longer `source`, if that one leaves lines out."""
    rankings: tuple[Table, ...]
    devices: DeviceChanges | None
    footnotes: tuple[str, ...]


def build_report(summary: Summary) -> Report:
    source = source_table(summary, "Your code", _LINES_ON_SCREEN)
    is_cut = source is not None and source.left_out
    footnotes = [note.text for note in summary.notes if not note.warning]
    if orphans := summary.coverage.activities_without_launch:
        footnotes.append(
            f"No launch was recorded for {counted(orphans, 'kernel or copy', 'kernels and copies')}"
            ", which count for the device but for no line or operator."
        )
    return Report(
        headline=headline(summary),
        warnings=tuple(note.text for note in summary.notes if note.warning),
        overview=build_overview(summary),
        source=source,
        more_source=source_table(summary, "More lines", _LINES_FOLDED) if is_cut else None,
        rankings=tuple(ranking_tables(summary)),
        devices=device_changes(summary),
        footnotes=tuple(footnotes),
    )
