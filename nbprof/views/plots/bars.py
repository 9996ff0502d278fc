"""Bar charts of kernels and steps."""

from __future__ import annotations

import numpy as np
from plotly.graph_objects import Bar, Figure

from nbprof.analysis.recording import Analysis
from nbprof.errors import OptionError
from nbprof.units import counted
from nbprof.views.palette import GPU_COLOUR, HOST_COLOUR
from nbprof.views.plots.style import (
    NS_PER_MS,
    as_text,
    empty_figure,
    qualified,
    styled,
    why_no_gpu_work,
)

_MOST_STEP_BARS = 300


def kernels_figure(analysis: Analysis, top: int) -> Figure:
    if top < 1:
        raise OptionError(f"top must be 1 or more, not {top!r}")
    title = "GPU time by kernel"
    if not analysis.kernels:
        return empty_figure(title, why_no_gpu_work(analysis))
    bars = [
        (as_text(kernel.short_name), kernel.total_ns, kernel.count)
        for kernel in analysis.kernels[:top]
    ]
    if rest := analysis.kernels[top:]:
        total_ns, count = sum(k.total_ns for k in rest), sum(k.count for k in rest)
        bars.append((counted(len(rest), "other kernel"), total_ns, count))
    names, totals_ns, counts = zip(*bars, strict=True)
    positions = list(range(len(bars)))
    figure = Figure(
        Bar(
            x=[total_ns / NS_PER_MS for total_ns in totals_ns],
            y=positions,
            customdata=counts,
            orientation="h",
            marker_color=GPU_COLOUR,
            hovertemplate="%{x:,.3f} ms in %{customdata:,} calls<extra></extra>",
        )
    )
    figure.update_xaxes(title="ms")
    figure.update_yaxes(tickvals=positions, ticktext=names, autorange="reversed")
    return styled(figure, qualified(title, analysis), 120 + 22 * len(bars))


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
        shade = {"fillcolor": "#808080", "opacity": 0.15, "line_width": 0}
        figure.add_vrect(-0.5, warmups - 0.5, annotation_text="warm-up", **shade)
    return styled(figure, qualified(title, analysis), 320)
