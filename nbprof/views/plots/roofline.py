"""The roofline: each operator and shape by its arithmetic for a byte and its rate."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from nbprof.analysis.efficiency.peaks import PRECISIONS
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import ShapeRow
from nbprof.errors import fault_warned
from nbprof.units import duration, elided, percent
from nbprof.views.plots.style import empty_figure, qualified, styled, wrapped
from nbprof.views.report.palette import GPU_COLOUR, SERIES_COLOURS
from nbprof.views.report.profile.efficiency import efficiency_cell

_MOST_POINTS = 200
_LARGEST_MARKER = 36


def roofline_figure(analysis: Analysis) -> Figure:
    title, work = "Roofline", analysis.work
    # An operator's callers repeat its work, so keep only the rows that have time of their own.
    rows = [
        row
        for row in analysis.operators_by_shape
        if row.work.flops
        and 2 * (row.self_gpu_ns if analysis.devices else row.self_cpu_ns) > row.work.ns
    ]
    rows = sorted(rows, key=lambda row: -row.work.ns)[:_MOST_POINTS]
    if not rows:
        if analysis.operators_by_shape:
            return empty_figure(title, "No operator with a formula took most of its own time here.")
        option = "--shapes" if analysis.processes[0].trace.is_live else "record_shapes=True"
        return empty_figure(title, f"The operators have no shapes. Record with {option}.")

    intensity = np.array([row.work.flops / row.work.bytes for row in rows])
    shares = np.array([row.work.ns / work.all_ns for row in rows])
    figure = Figure()
    figure.add_scatter(
        name="operators, sized by time",
        x=intensity,
        y=[(row.work.flops_per_second or 0) / 1e12 for row in rows],
        text=list(map(_hover, rows)),
        mode="markers",
        marker={"size": 6 + _LARGEST_MARKER * np.sqrt(shares), "color": GPU_COLOUR, "opacity": 0.6},
        hovertemplate="%{text}<extra></extra>",
    )
    with fault_warned("draw the roofs"):
        _add_roofs(figure, analysis, intensity.min() / 2, intensity.max() * 2)
    drawn = percent(sum(row.work.ns for row in rows), work.all_ns)
    remarks = [f"The operators shown are {drawn} of the time."]
    remarks += ["This device's limits are not known; with_peak() can supply them."] * (
        len(figure.data) == 1
    )
    below = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "showarrow": False, "align": "right"}
    figure.add_annotation(text="<br>".join(remarks), font_size=10, **below)
    figure.update_xaxes(_log_axis(t.x for t in figure.data), title="FLOPs for each byte moved")
    figure.update_yaxes(_log_axis(t.y for t in figure.data), title="TFLOP/s")
    return styled(figure.update_layout(showlegend=True), qualified(title, analysis), 420)


def _log_axis(series: Iterable[Iterable[float]]) -> dict[str, Any]:
    """Label powers of ten, and over a short range their doubles and halves, all in full."""
    logs = np.log10([value for values in series for value in values if value > 0] or [1])
    steps = (1,) if np.ptp(logs) > 2.5 else (1, 2, 5)
    powers = range(math.floor(logs.min()) - 1, math.ceil(logs.max()) + 1)
    ticks = [step * 10.0**power for power in powers for step in steps]
    axis = {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:,g}" for tick in ticks]}
    # Wide enough for two ticks, however close the points are.
    return {**axis, "range": [logs.min() - 0.3, logs.max() + 0.3]}


def _hover(row: ShapeRow) -> str:
    name = wrapped(elided(f"{row.name} {row.shapes}", 120))
    return f"{name}<br>{duration(round(row.work.ns))}, {efficiency_cell(row.work)}"


def _add_roofs(figure: Figure, analysis: Analysis, least: float, most: float) -> None:
    """Draw the roof of each precision that ran."""
    roof, names = analysis.roof, (*PRECISIONS, None)
    ran = {
        names[i] for p in analysis.processes for i in np.unique(p.modelled.calls.precision).tolist()
    }
    peaks = {
        rate: name
        for name in names[::-1]
        if name in ran and (rate := roof.flops_per_second.get(name))
    }
    for (rate, name), colour in zip(peaks.items(), SERIES_COLOURS[1:], strict=False):
        ridge = rate / roof.bytes_per_second if roof.bytes_per_second else least
        x = np.array([min(least, ridge / 2), ridge, max(most, ridge * 2)])
        y = np.minimum(rate, x * (roof.bytes_per_second or np.inf)) / 1e12
        figure.add_scatter(
            name=f"{name or 'given'} roof", x=x, y=y, mode="lines", line_color=colour
        )
