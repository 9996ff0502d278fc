"""What the figures have in common.

A figure is saved with its colours, and the kernel cannot know the reader's theme. So backgrounds
are clear, and text and lines are greys that can be read on light and dark pages alike.
"""

from __future__ import annotations

import html
import textwrap
from collections.abc import Callable, Sequence

from plotly.graph_objects import Figure

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.errors import Error, logged

NS_PER_MS = 1e6
BYTES_PER_MIB = 2**20
TEXT_COLOUR = "#7a7a7a"
FAINT = "rgba(128,128,128,0.15)"

_CLEAR = "rgba(0,0,0,0)"
_RULE = "rgba(128,128,128,0.25)"
_TITLE_WIDTH = 56
"""In characters: what fits in an output of a window 600 px wide."""
_TITLE_LINE_PX = 19
_AXIS = {"gridcolor": _RULE, "zerolinecolor": _RULE, "automargin": True, "title": {"standoff": 8}}
_TEMPLATE = {
    "layout": {
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "font": {"color": TEXT_COLOUR, "family": "system-ui, sans-serif", "size": 12},
        "title": {"font": {"size": 14, "weight": "bold"}, "x": 0, "y": 1, "yanchor": "top"},
        "legend": {
            "orientation": "h",
            "tracegroupgap": 0,
            "x": 0,
            "y": 0,
            "yref": "container",
            "yanchor": "bottom",
        },
        "modebar": {"bgcolor": _CLEAR, "color": TEXT_COLOUR, "activecolor": TEXT_COLOUR},
        "annotationdefaults": {"arrowcolor": TEXT_COLOUR, "arrowwidth": 1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    },
    "data": {"bar": [{"marker": {"line": {"width": 0}}}]},
}


def as_text(name: str) -> str:
    """Escape a label. plotly reads some HTML tags, and C++ names are full of angle brackets."""
    return html.escape(name, quote=False)


def wrapped(text: str, width: int = _TITLE_WIDTH, most_lines: int | None = None) -> str:
    """Escape a text and break it into lines, which plotly never does."""
    lines = textwrap.wrap(text, width, max_lines=most_lines, placeholder="…")
    return "<br>".join(map(as_text, lines))


def label_bars(
    figure: Figure, names: Sequence[str], longest: float, row: int | None = None
) -> None:
    """Write the nth name at y = n, above horizontal bars that lie between n and n + 0.5.

    Beside the bars, long names would leave a narrow figure no room for them.
    """
    figure.update_yaxes(
        tickvals=list(range(len(names))),
        ticktext=list(map(as_text, names)),
        tickfont_color=TEXT_COLOUR,
        ticklabelposition="inside top",
        ticklabeloverflow="allow",
        range=[len(names) - 0.4, -0.55],
        showgrid=False,
        zeroline=False,
        row=row,
    )
    # plotly's own range would make room for the names, below zero.
    figure.update_xaxes(range=[0, 1.03 * longest or 1], row=row)


def rank_prefix(process: ProcessAnalysis, analysis: Analysis) -> str:
    return f"Rank {process.trace.rank} " if analysis.is_job else ""


def styled(figure: Figure, title: str, height: int) -> Figure:
    text = wrapped(title)
    more_px = _TITLE_LINE_PX * text.count("<br>")
    figure.update_layout(
        template=_TEMPLATE,
        title={"text": text, "pad": {"t": 22 if more_px else 10, "l": 10}},
        height=height + more_px,
        margin={"l": 10, "r": 10, "t": 54 + more_px, "b": 10},
    )
    return figure


def empty_figure(title: str, reason: str) -> Figure:
    figure = Figure(layout={"xaxis_visible": False, "yaxis_visible": False})
    middle = {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    figure.add_annotation(text=wrapped(reason), showarrow=False, **middle)
    return styled(figure, title, 180)


def drawn(draw: Callable[[], Figure]) -> Figure:
    """Return the figure, or after a fault of ours an empty one that says so."""
    try:
        return draw()
    except Error:
        raise
    except Exception as fault:
        return empty_figure("", logged("draw this chart", fault))


def why_no_gpu_work(analysis: Analysis) -> str:
    if not analysis.traced.total_ns:
        return "Nothing was traced."
    is_missing = analysis.coverage.status == "missing"
    return "GPU activity was not captured." if is_missing else "No kernel ran."


def qualified(title: str, analysis: Analysis) -> str:
    is_whole = analysis.coverage.status in ("complete", "none")
    return title if is_whole else f"{title} (GPU records are missing: lower bounds)"
