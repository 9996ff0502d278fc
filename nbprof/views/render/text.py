"""The report as plain text, for terminals."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from nbprof.units import elided
from nbprof.views.render.layout import WIDTH, grid_lines, joined, paragraphs, wrapped
from nbprof.views.report.profile.build import Report
from nbprof.views.report.profile.findings import FindingView
from nbprof.views.report.profile.overview import Overview
from nbprof.views.report.profile.time_bar import BarPart
from nbprof.views.report.table import IDLE_COLUMN, Table, TableRow

_BAR_WIDTH = 10
_STRIP_WIDTH = 60
_RANKED_ROWS = 6
_LEVELS = " ▁▂▃▄▅▆▇█"
_UNTRACED = "╱"  # noqa: RUF001


def render_text(report: Report) -> str:
    blocks = [
        [report.headline],
        wrapped(report.generation or "", ""),
        paragraphs(report.warnings, "! "),
        [*_legend(report.time_bar), *wrapped(report.window, "")],
    ]
    blocks += [_finding(number, view) for number, view in enumerate(report.findings, start=1)]
    blocks.append(wrapped(report.without_findings or "", ""))
    blocks += [table_lines(t, len(t.rows)) for t in (report.source, report.ranks) if t]
    blocks.append(paragraphs(report.memory, ""))
    blocks.append(list(_overview(report.overview)) if report.overview else [])
    blocks += [table_lines(table, table.shown_rows or _RANKED_ROWS) for table in report.rankings]
    blocks.append(paragraphs(report.about_devices, ""))
    if devices := report.devices:
        blocks[-1] += [*grid_lines(devices.columns, devices.rows), *wrapped(devices.footnote, "")]
    blocks.append(paragraphs(report.footnotes, "- "))
    return joined(blocks)


def table_lines(table: Table, most_rows: int) -> list[str]:
    rows = [_with_cause_in_words(row, table) for row in table.rows[:most_rows]]
    widths = [
        max([len(column), *(len(row.figures[i]) for row in rows if row.figures)])
        for i, column in enumerate(table.columns)
    ]
    number_width = max(len(row.number) for row in rows)

    def line(figures: tuple[str, ...], bar: str, label: str) -> str:
        cells = (
            text.rjust(w) for text, w in zip(figures or [""] * len(widths), widths, strict=True)
        )
        return elided(f"{'  '.join(cells)}  {bar:{_BAR_WIDTH}}  {label}", WIDTH + 30)

    def label(row: TableRow) -> str:
        is_numbered = number_width and not row.is_heading
        return f"{row.number:>{number_width}}  {row.label}" if is_numbered else row.label

    lines = [line(table.columns, "", table.title)]
    lines += [line(row.figures, _bar(row), label(row)) for row in rows]
    if len(table.rows) > most_rows or table.left_out:
        lines.append(line((), "", "…" if len(table.rows) > most_rows else f"… {table.left_out}"))
    return lines


def _legend(time_bar: Sequence[BarPart]) -> Iterator[str]:
    for group, parts in groupby((part for part in time_bar if part.group), lambda part: part.group):
        yield from wrapped(", ".join(f"{part.label} {part.text}" for part in parts), f"{group}: ")


def _finding(number: int, view: FindingView) -> list[str]:
    finding = view.finding
    place = f" at {view.place}: {(finding.source or '').strip()}" if view.place else ""
    title = elided(f"{number}. {view.title}{place}", WIDTH)
    return [
        title,
        *wrapped(finding.message, "  "),
        *wrapped(finding.advice, "  "),
        *wrapped(view.prediction, "  "),
    ]


def _overview(overview: Overview) -> Iterator[str]:
    step = len(overview.traced) // _STRIP_WIDTH
    for strip in overview.strips:
        picture = "".join(
            _level(sum(strip.levels[i : i + step]) / step)
            if any(overview.traced[i : i + step])
            else _UNTRACED
            for i in range(0, len(strip.levels), step)
        )
        yield f"{strip.label + ' ':7}|{picture}| {strip.busy}"


def _with_cause_in_words(row: TableRow, table: Table) -> TableRow:
    if row.idle_cause is None:
        return row
    figures = zip(table.columns, row.figures, strict=True)
    worded = (f"{row.idle_label} {text}" if name == IDLE_COLUMN else text for name, text in figures)
    return dataclasses.replace(row, figures=tuple(worded))


def _level(share: float) -> str:
    return _LEVELS[max(share > 0, round(share * (len(_LEVELS) - 1)))]


def _bar(row: TableRow) -> str:
    if row.pieces:
        cells = ["░"] * math.ceil(row.nested_share * _BAR_WIDTH)
        for start, length in row.pieces:
            first = min(int(start * _BAR_WIDTH), len(cells) - 1)
            count = min(max(1, round(length * _BAR_WIDTH)), len(cells) - first)
            cells[first : first + count] = "█" * count
        return "".join(cells)
    shares = accumulate((row.share, row.idle_share, row.nested_share))
    work, idle, nested = (round(share * _BAR_WIDTH) for share in shares)
    return ("█" * work).ljust(idle, "▒").ljust(nested, "░")
