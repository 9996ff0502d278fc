"""Charts against time, in a fixed number of bins. Time that was not watched is left blank."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from plotly.graph_objects import Figure, Scatter
from plotly.subplots import make_subplots

from nbprof.analysis.devices import covered, device_column
from nbprof.analysis.summary import Summary
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace
from nbprof.views.palette import SERIES_COLOURS, colour
from nbprof.views.plots.style import (
    NS_PER_MS,
    as_text,
    empty_figure,
    qualified,
    styled,
    why_no_gpu_work,
)
from nbprof.views.timeline.counter_lanes import counter_lanes
from nbprof.views.timeline.shapes import Readings

_BINS = 500
_MOST_LANES = 24
_UNITS = {"percent": ("%", 1), "milliwatts": ("W", 1000), "bytes": ("GiB", 2**30)}


class _Bins:
    def __init__(self, trace: Trace) -> None:
        first_ns, last_ns = trace.traced.start_ns[0], trace.traced.end_ns[-1]
        self._edges_ns = np.linspace(first_ns, last_ns, _BINS + 1).astype(np.int64)
        self._traced_ns = np.diff(trace.traced.covered_before(self._edges_ns))
        step_ms = float(last_ns - first_ns) / _BINS / NS_PER_MS
        self.axis = {"x0": float(first_ns) / NS_PER_MS + step_ms / 2, "dx": step_ms}

    def percent_busy(self, busy: Intervals) -> NDArray[np.float32]:
        share = np.diff(busy.covered_before(self._edges_ns)) / self._traced_ns.clip(1)
        return np.where(self._traced_ns, 100 * share.clip(0, 1), np.nan).astype(np.float32)

    def highest(self, readings: Readings, scale: int) -> NDArray[np.float32]:
        first = np.searchsorted(readings.end_ns, self._edges_ns[:-1], "right")
        stop = np.searchsorted(readings.start_ns, self._edges_ns[1:])
        groups = (readings.value[a:b] / scale for a, b in zip(first, stop, strict=True))
        return np.array([group.max() if len(group) else np.nan for group in groups], np.float32)


def timeline_figure(summary: Summary) -> Figure:
    title, trace, events = "Busy share over time", summary.trace, summary.trace.events
    is_work = events.on_device | (events.kind == Kind.OPERATOR) | (events.kind == Kind.RUNTIME)
    if not trace.traced.total_ns or not is_work.any():
        return empty_figure(title, "No operator or kernel was traced.")
    counts = np.bincount(events.lane[is_work])
    fullest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    shown = fullest[:_MOST_LANES]
    if len(shown) < len(fullest):
        title += f", in the fullest {len(shown)} of {len(fullest)} lanes"
    bins, figure = _Bins(trace), Figure()
    shown.sort(
        key=lambda lane: (trace.lanes[lane].device is not None, trace.lanes[lane].device or 0)
    )
    for position, lane in enumerate(shown):
        figure.add_heatmap(
            name=_lane_name(trace, lane),
            z=bins.percent_busy(covered(events, is_work & (events.lane == lane)))[np.newaxis],
            y=[position - 0.42, position + 0.42],
            zmin=0,
            zmax=100,
            colorscale=["#eef0f3", colour(trace.lanes[lane].device is not None)],
            showscale=False,
            hoverongaps=False,
            hovertemplate="%{z:.0f}% busy at %{x:,.3f} ms",
            **bins.axis,
        )
    ticks = {"tickvals": list(range(len(shown))), "ticktext": [each.name for each in figure.data]}
    figure.update_xaxes(title="ms", showgrid=False, zeroline=False)
    figure.update_yaxes(autorange="reversed", showgrid=False, zeroline=False, **ticks)
    return styled(figure, qualified(title, summary), 120 + 30 * len(shown))


def _lane_name(trace: Trace, index: int) -> str:
    lane = trace.lanes[index]
    owner = "Host thread" if lane.device is None else f"GPU {lane.device} stream"
    return as_text(f"{owner} {lane.id}")


def devices_figure(summary: Summary) -> Figure:
    title, trace, counters = "GPUs over time", summary.trace, counter_lanes(summary)
    if not trace.traced.total_ns or not (summary.devices or counters):
        return empty_figure(title, why_no_gpu_work(summary))
    bins, device = _Bins(trace), device_column(trace)
    panels: dict[str, dict[str, NDArray[np.float32]]] = defaultdict(dict)
    for row in summary.devices:
        busy = covered(trace.events, device == row.index)
        panels["Busy, %"][f"GPU {row.index}"] = bins.percent_busy(busy)
    for lane in counters:
        unit, scale = _UNITS[lane.unit]
        panels[f"{lane.title}, {unit}"][lane.caption] = bins.highest(lane.readings, scale)

    figure, names = make_subplots(len(panels), shared_xaxes=True), []
    for position, (axis_title, series) in enumerate(panels.items(), 1):
        for name, values in series.items():
            if is_new := name not in names:
                names.append(name)
            line = {
                "color": SERIES_COLOURS[names.index(name) % len(SERIES_COLOURS)],
                "width": 1.5,
            }
            legend = {"name": name, "legendgroup": name, "showlegend": is_new}
            figure.add_trace(Scatter(y=values, line=line, **legend, **bins.axis), position, 1)
        figure.update_yaxes(title=axis_title, rangemode="tozero", row=position)
    figure.update_xaxes(title="ms", row=len(panels))
    return styled(figure, qualified(title, summary), 120 + 140 * len(panels))
