"""Bar charts of kernels and steps."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from plotly.graph_objects import Bar, Figure

from nbprof.analysis.recording import Analysis
from nbprof.errors import OptionError
from nbprof.units import counted
from nbprof.views.plots.style import (
    FAINT,
    NS_PER_MS,
    empty_figure,
    label_bars,
    qualified,
    styled,
    why_no_gpu_work,
    wrapped,
)
from nbprof.views.report.palette import GPU_COLOUR, HOST_COLOUR

_MOST_STEP_BARS = 300
_FEW_STEPS = 12
_MOST_NAME_LINES = 20


def kernels_figure(analysis: Analysis, top: int) -> Figure:
    if not isinstance(top, Integral) or top < 1:
        raise OptionError(f"top must be a whole number of 1 or more, not {top!r}")
    title = "GPU time by kernel"
    if not analysis.kernels:
        return empty_figure(title, why_no_gpu_work(analysis))
    bars = [(k.short_name, k.name, k.total_ns, k.count) for k in analysis.kernels[:top]]
    if rest := analysis.kernels[top:]:
        label = counted(len(rest), "other kernel")
        bars.append((label, label, sum(k.total_ns for k in rest), sum(k.count for k in rest)))
    labels, names, totals_ns, counts = zip(*bars, strict=True)
    figure = Figure(
        Bar(
            x=[total_ns / NS_PER_MS for total_ns in totals_ns],
            y=list(range(len(bars))),
            customdata=[counted(count, "call") for count in counts],
            hovertext=[wrapped(name, most_lines=_MOST_NAME_LINES) for name in names],
            hovertemplate="<b>%{x:,.3f} ms in %{customdata}</b><br>%{hovertext}<extra></extra>",
            hoverlabel={"align": "left", "bgcolor": "white"},
            orientation="h",
            width=0.36,
            offset=0.03,
            marker_color=GPU_COLOUR,
        ),
        layout={"xaxis_title": "ms", "hovermode": "y"},
    )
    label_bars(figure, labels, max(totals_ns) / NS_PER_MS)
    return styled(figure, qualified(title, analysis), 110 + 32 * len(bars))


def steps_figure(analysis: Analysis) -> Figure:
    title, steps = "Time by step", analysis.steps
    if not steps:
        return empty_figure(title, "No steps were found. Mark them with nbprof.step().")
    per_bar = -(-len(steps) // _MOST_STEP_BARS)
    if per_bar > 1:
        title += f", as the slowest of each {per_bar}"
    groups = (steps[first : first + per_bar] for first in range(0, len(steps), per_bar))
    shown = [max(group, key=lambda step: step.elapsed_ns) for group in groups]
    series = [("Elapsed", HOST_COLOUR, [step.elapsed_ns for step in shown])]
    if analysis.devices:
        series.append(("GPU work", GPU_COLOUR, [step.gpu_ns for step in shown]))
    figure = Figure(layout={"xaxis_title": "step", "yaxis_title": "ms", "showlegend": True})
    for name, fill, times_ns in series:
        figure.add_bar(
            name=name,
            x=np.arange(0, len(steps), per_bar),
            y=np.array(times_ns) / NS_PER_MS,
            marker_color=fill,
            hovertemplate="%{y:,.3f} ms",
        )
    if warmups := sum(step.warmup for step in steps):
        shade = {"fillcolor": FAINT, "line_width": 0, "layer": "below"}
        figure.add_vrect(-0.5, warmups - 0.5, name="Warm-up", showlegend=True, **shade)
    if len(steps) < _FEW_STEPS:  # plotly would tick halves of a step.
        figure.update_xaxes(dtick=1)
    return styled(figure, qualified(title, analysis), 320)
