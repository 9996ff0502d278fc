"""Step time and memory over the whole run."""

from __future__ import annotations

from itertools import groupby

from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from nbprof.analysis.recording import Analysis
from nbprof.views.plots.style import BYTES_PER_MIB, FAINT, NS_PER_MS, empty_figure, styled
from nbprof.views.report.palette import HOST_COLOUR, MEMORY_COLOUR

_TITLE = "Pace over the whole run"


def pace_figure(analysis: Analysis) -> Figure:
    rows = analysis.processes[0].pace
    if not rows:
        return empty_figure(_TITLE, "No steps were watched. Mark them with nbprof.step().")
    series = [("ms a step", HOST_COLOUR, {r.first_step: r.step_ns / NS_PER_MS for r in rows})]
    if sizes := {
        r.first_step: r.allocated_bytes / BYTES_PER_MIB for r in rows if r.allocated_bytes
    }:
        series.append(("MiB allocated", MEMORY_COLOUR, sizes))
    figure = make_subplots(len(series), shared_xaxes=True, vertical_spacing=0.06)
    for row, (name, colour, values) in enumerate(series, 1):
        line = {"mode": "lines", "line_color": colour, "showlegend": False, "name": name}
        figure.add_scatter(x=[*values], y=[*values.values()], row=row, col=1, **line)
        figure.update_yaxes(title_text=name, rangemode="tozero", row=row)
    stretches = [list(group) for traced, group in groupby(rows, lambda r: r.traced) if traced]
    for own in stretches:
        shade = {"fillcolor": FAINT, "line": {"color": FAINT, "width": 2}, "layer": "below"}
        ends = own[0].first_step, own[-1].first_step + own[-1].steps
        figure.add_vrect(
            *ends, row=1, col=1, name="Traced", showlegend=own is stretches[0], **shade
        )
    figure.update_xaxes(title_text="step", row=len(series))
    return styled(figure, _TITLE, 170 + 130 * len(series)).update_layout(showlegend=True)
