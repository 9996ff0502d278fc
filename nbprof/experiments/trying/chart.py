"""The trials as a plotly figure: a bar for each variant's speed-up."""

from __future__ import annotations

from plotly.graph_objects import Figure

from nbprof.experiments.trying.table import TrialTable
from nbprof.views.plots.style import TEXT_COLOUR, empty_figure, label_bars, styled
from nbprof.views.report.palette import GPU_COLOUR

_TITLE = "Speed, against the cell as written"
_ROW_PX = 42
_GREY = "rgba(128,128,128,0.5)"


def trial_chart(table: TrialTable) -> Figure:
    bars = [(row, row.speedup) for row in table.rows if row.speedup]
    if not bars:
        return empty_figure(_TITLE, "Nothing was timed.")
    ends = [(speedup, *(row.interval or (speedup, speedup))) for row, speedup in bars]
    figure = Figure()
    figure.add_bar(
        x=[speedup for _, speedup in bars],
        y=list(range(len(bars))),
        error_x={
            "array": [high - middle for middle, _, high in ends],
            "arrayminus": [middle - low for middle, low, _ in ends],
            "thickness": 1,
            "color": TEXT_COLOUR,
        },
        orientation="h",
        width=0.4,
        offset=0.05,
        marker_color=[GPU_COLOUR if row.verdict == "faster" else _GREY for row, _ in bars],
        hovertemplate="%{x:.2f}x<extra></extra>",
    )
    figure.add_vline(1, line={"color": TEXT_COLOUR, "width": 1, "dash": "dot"})
    longest = max(min(high, 2 * middle) for middle, _, high in ends)
    label_bars(figure, [row.name for row, _ in bars], longest)
    return styled(figure.update_xaxes(ticksuffix="x"), _TITLE, _ROW_PX * len(bars) + 110)
