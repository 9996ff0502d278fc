"""A comparison as a plotly figure."""

from __future__ import annotations

from collections.abc import Callable

from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from nbprof.analysis.comparison.difference import Difference
from nbprof.errors import fault_warned
from nbprof.views.plots.style import NS_PER_MS, empty_figure, label_bars, styled
from nbprof.views.report.comparison import (
    changed_causes,
    changed_kernels,
    changed_lines,
    line_label,
    per_unit,
)
from nbprof.views.report.palette import GPU_COLOUR
from nbprof.views.report.verdict import verdict_sentence

_COLOURS = {"before": "#999999", "after": GPU_COLOUR}
_MOST_POINTS = 1000
_ROW_PX, _STEPS_PX, _GAP_PX = 42, 160, 90

_PANELS: dict[str, Callable[[Difference], list[tuple[str, int, int]]]] = {
    "GPU time by line": lambda difference: [
        (line_label(c), c.before_gpu_ns, c.after_gpu_ns)
        for c in changed_lines(difference)
        if c.before_gpu_ns or c.after_gpu_ns
    ],
    "Host time by line": lambda difference: [
        (line_label(c), c.before_cpu_ns, c.after_cpu_ns) for c in changed_lines(difference)
    ],
    "GPU idle time by cause": lambda difference: [
        (c.name, c.before_ns, c.after_ns) for c in changed_causes(difference)
    ],
    "GPU time by kernel": lambda difference: [
        (c.name, c.before_ns, c.after_ns) for c in changed_kernels(difference)
    ],
}


def comparison_chart(difference: Difference) -> Figure:
    bars = {}
    for title, rows_of in _PANELS.items():
        with fault_warned(f"draw the panel '{title}'"):
            if rows := rows_of(difference):
                bars[title] = rows
    steps = {"before": difference.before_steps_ns, "after": difference.after_steps_ns}
    heights = {title: _ROW_PX * len(rows) for title, rows in bars.items()}
    if any(steps.values()):
        heights["Time by step"] = _STEPS_PX
    if not heights:
        return empty_figure(verdict_sentence(difference), "There is no change to draw.")
    height = sum(heights.values()) + _GAP_PX * (len(heights) - 1)
    figure = make_subplots(
        rows=len(heights),
        subplot_titles=list(heights),
        row_heights=list(heights.values()),
        vertical_spacing=_GAP_PX / height,
    )
    figure.update_annotations(font_size=13, x=0, xanchor="left")
    unit = f"ms{per_unit(difference)}"
    for panel, rows in enumerate(bars.values(), start=1):
        names, *runs_ns = zip(*rows, strict=True)
        for order, (run, colour) in enumerate(_COLOURS.items()):
            figure.add_bar(
                x=[ns / NS_PER_MS for ns in runs_ns[order]],
                y=list(range(len(rows))),  # Labels can repeat, and plotly would merge those bars.
                orientation="h",
                width=0.22,
                offset=0.03 + 0.22 * order,
                name=run,
                legendgroup=run,
                showlegend=panel == 1,
                marker_color=colour,
                hovertemplate=f"%{{x:,.3r}} {unit}",
                row=panel,
                col=1,
            )
        label_bars(figure, names, max(map(max, runs_ns)) / NS_PER_MS, panel)
        figure.update_xaxes(title_text=unit, row=panel)
    for run, steps_ns in steps.items():
        if steps_ns:
            every = -(-len(steps_ns) // _MOST_POINTS)
            times_ms = [ns / NS_PER_MS for ns in steps_ns[::every]]
            name = run if every == 1 else f"{run} (one step in {every})"
            legend = {"name": name, "legendgroup": run, "showlegend": every > 1 or not bars}
            place = {"dx": every, "row": len(heights), "col": 1}
            figure.add_scatter(y=times_ms, line_color=_COLOURS[run], **legend, **place)
            figure.update_yaxes(title_text="ms", rangemode="tozero", row=len(heights))
            figure.update_xaxes(title_text="step", row=len(heights))
    styled(figure, verdict_sentence(difference), height + 150)
    return figure.update_layout(margin_t=figure.layout.margin.t + 16)  # For the first subtitle.
