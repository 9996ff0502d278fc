"""A comparison as a plotly figure."""

from __future__ import annotations

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from nbprof.analysis.comparison.difference import Difference
from nbprof.analysis.core.kernel_names import short_kernel_names
from nbprof.views.comparison import biggest_line_changes, line_label, verdict_sentence
from nbprof.views.palette import GPU_COLOUR
from nbprof.views.plots.style import NS_PER_MS, as_text

_COLOURS = {"before": "#999999", "after": GPU_COLOUR}
_MOST_BARS = 8
_MOST_POINTS = 1000


def comparison_chart(difference: Difference) -> go.Figure:
    lines = biggest_line_changes(difference)
    short = short_kernel_names(change.name for change in difference.kernels)
    bars = {
        "Host time by line": [(line_label(c), c.before_cpu_ns, c.after_cpu_ns) for c in lines],
        "GPU idle time by cause": [
            (difference.cause_labels[c.name], c.before_ns, c.after_ns)
            for c in difference.idle_causes
        ],
        "Kernels": [
            (short[c.name], c.before_ns, c.after_ns) for c in difference.kernels[:_MOST_BARS]
        ],
    }
    bars = {title: rows for title, rows in bars.items() if rows}
    steps = {"before": difference.before_steps_ns, "after": difference.after_steps_ns}
    titles = [*bars, "Steps"] if any(steps.values()) else list(bars) or ["Nothing was recorded"]
    figure = make_subplots(rows=len(titles), subplot_titles=titles)
    unit = "ms a step" if difference.basis == "step" else "ms"
    for panel, rows in enumerate(bars.values(), start=1):
        positions = list(range(len(rows)))  # Labels can repeat, and plotly would merge those bars.
        for column, (run, colour) in enumerate(_COLOURS.items(), start=1):
            times_ms = [int(row[column]) / NS_PER_MS for row in rows]
            legend = {"name": run, "legendgroup": run, "showlegend": panel == 1}
            style = {**legend, "marker_color": colour}
            figure.add_bar(x=times_ms, y=positions, orientation="h", row=panel, col=1, **style)
        labels = [as_text(row[0]) for row in rows]
        figure.update_yaxes(tickvals=positions, ticktext=labels, autorange="reversed", row=panel)
        figure.update_xaxes(title_text=unit, row=panel)
    for run, steps_ns in steps.items():
        if steps_ns:
            every = -(-len(steps_ns) // _MOST_POINTS)
            times_ms = [ns / NS_PER_MS for ns in steps_ns[::every]]
            name = run if every == 1 else f"{run} (one step in {every})"
            style = {"name": name, "legendgroup": run, "line_color": _COLOURS[run]}
            figure.add_scatter(y=times_ms, dx=every, row=len(titles), col=1, **style)
            figure.update_yaxes(title_text="ms", rangemode="tozero", row=len(titles))
    title = {"text": verdict_sentence(difference), "font": {"size": 14}}
    figure.update_layout(title=title, height=120 + 260 * len(titles), template="none")
    return figure.update_yaxes(automargin=True)
