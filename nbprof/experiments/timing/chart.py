"""Timings as a plotly figure: a line for each candidate of a sweep, or else a bar."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from plotly.graph_objects import Figure

from nbprof.experiments.timing.report import point_in_words
from nbprof.experiments.timing.table import TimingRow, TimingTable
from nbprof.views.plots.style import NS_PER_MS, as_text, empty_figure, label_bars, styled
from nbprof.views.report.palette import GPU_COLOUR, SERIES_COLOURS

_TITLE = "Time for one call"
_LOG_SPREAD = 10
"""An axis is logarithmic if its largest value is this many times its smallest."""
_ROW_PX = 42


def timing_chart(table: TimingTable) -> Figure:
    rows = [row for row in table.rows if row.wall_ns]
    if not rows:
        return empty_figure(_TITLE, "Nothing was timed.")
    return _sweep(rows) if rows[0].parameters else _bars(rows)


def _sweep(rows: Sequence[TimingRow]) -> Figure:
    """Put the first swept name along the axis. Any others make more lines."""
    swept, lines = next(iter(rows[0].parameters)), defaultdict(list)
    for row in rows:
        rest = {name: value for name, value in row.parameters.items() if name != swept}
        others = point_in_words(replace(row, parameters=rest))
        lines[f"{row.name} {others}".strip()].append(row)
    values = [row.parameters[swept] for row in rows]
    numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
    is_numeric, figure = len(numbers) == len(values), Figure()
    for index, (name, own) in enumerate(lines.items()):
        own.sort(key=lambda row: (is_numeric and row.parameters[swept]) or 0)
        x = [r.parameters[swept] if is_numeric else as_text(str(r.parameters[swept])) for r in own]
        style = {
            "x": x,
            "mode": "lines+markers",
            "line_color": SERIES_COLOURS[index % len(SERIES_COLOURS)],
        }
        figure.add_scatter(
            y=_ms([row.wall_ns for row in own]), error_y=_errors(own), name=as_text(name), **style
        )
        if any(row.gpu_ns for row in own):
            gpu_ms = _ms([row.gpu_ns for row in own])
            figure.add_scatter(y=gpu_ms, name=f"{as_text(name)}, GPU", line_dash="dot", **style)
    times_ns = [ns for row in rows for ns in (row.wall_ns, row.gpu_ns) if ns]
    figure.update_xaxes(title_text=swept, type=_scale(numbers) if is_numeric else "category")
    figure.update_xaxes(tickvals=sorted(set(numbers)) if is_numeric else None)
    figure.update_yaxes(title_text="ms", type=_scale(times_ns), rangemode="tozero")
    return styled(figure, _TITLE, 360).update_layout(showlegend=True)


def _bars(rows: Sequence[TimingRow]) -> Figure:
    figure = Figure()
    figure.add_bar(
        x=_ms([row.wall_ns for row in rows]),
        y=list(range(len(rows))),
        error_x=_errors(rows),
        orientation="h",
        width=0.4,
        offset=0.05,
        marker_color=GPU_COLOUR,
        hovertemplate="%{x:,.3r} ms<extra></extra>",
    )
    longest_ns = max((row.interval_ns or (0, row.wall_ns or 0))[1] for row in rows)
    label_bars(figure, [row.name for row in rows], longest_ns / NS_PER_MS)
    return styled(figure.update_xaxes(title_text="ms"), _TITLE, _ROW_PX * len(rows) + 130)


def _ms(times_ns: Sequence[int | None]) -> list[float | None]:
    return [ns / NS_PER_MS if ns else None for ns in times_ns]


def _errors(rows: Sequence[TimingRow]) -> dict[str, object]:
    ends = [(row.wall_ns or 0, *(row.interval_ns or [row.wall_ns or 0] * 2)) for row in rows]
    return {
        "array": _ms([high - middle for middle, _, high in ends]),
        "arrayminus": _ms([middle - low for middle, low, _ in ends]),
        "thickness": 1,
    }


def _scale(values: Sequence[float]) -> str:
    return "log" if 0 < _LOG_SPREAD * min(values) <= max(values) else "linear"
