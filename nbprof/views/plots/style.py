"""What the figures have in common."""

from __future__ import annotations

import html

from plotly.graph_objects import Figure

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis

NS_PER_MS = 1e6


def as_text(name: str) -> str:
    """Escape a label. plotly reads some HTML tags, and C++ names are full of angle brackets."""
    return html.escape(name, quote=False)


def rank_prefix(process: ProcessAnalysis, analysis: Analysis) -> str:
    return f"Rank {process.trace.rank} " if analysis.is_job else ""


def styled(figure: Figure, title: str, height: int) -> Figure:
    margin = {"l": 10, "r": 10, "t": 50, "b": 10}
    figure.update_layout(title=title, height=height, margin=margin, template="plotly_white")
    return figure


def empty_figure(title: str, reason: str) -> Figure:
    figure = Figure(layout={"xaxis_visible": False, "yaxis_visible": False})
    figure.add_annotation(text=reason, showarrow=False, xref="paper", yref="paper", x=0.5, y=0.5)
    return styled(figure, title, 180)


def why_no_gpu_work(analysis: Analysis) -> str:
    if not analysis.traced.total_ns:
        return "Nothing was traced."
    is_missing = analysis.coverage.status == "missing"
    return "GPU activity was not captured." if is_missing else "No kernel ran."


def qualified(title: str, analysis: Analysis) -> str:
    is_whole = analysis.coverage.status in ("complete", "none")
    return title if is_whole else f"{title} (GPU records are missing: lower bounds)"
