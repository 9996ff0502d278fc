"""Charts against time, in a fixed number of bins. Time that was not traced is left blank."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from plotly.colors import hex_to_rgb
from plotly.graph_objects import Figure, Scatter
from plotly.subplots import make_subplots

from nbprof.analysis.recording import Analysis
from nbprof.errors import fault_warned
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace
from nbprof.views.plots.style import (
    NS_PER_MS,
    as_text,
    empty_figure,
    qualified,
    rank_prefix,
    styled,
    why_no_gpu_work,
)
from nbprof.views.report.palette import SERIES_COLOURS, colour
from nbprof.views.timeline.counter_lanes import counter_lanes
from nbprof.views.timeline.parts import Readings

_BINS = 500
_MOST_LANES = 24
_UNITS = {"percent": ("%", 1), "milliwatts": ("W", 1000), "bytes": ("GiB", 2**30)}


class _Bins:
    def __init__(self, traced: Intervals) -> None:
        first_ns, last_ns = traced.start_ns[0], traced.end_ns[-1]
        self._edges_ns = np.linspace(first_ns, last_ns, _BINS + 1).astype(np.int64)
        self._traced_ns = np.diff(traced.covered_before(self._edges_ns))
        step_ms = float(last_ns - first_ns) / _BINS / NS_PER_MS
        self.axis = {"x0": float(first_ns) / NS_PER_MS + step_ms / 2, "dx": step_ms}

    def percent_busy(self, busy: Intervals) -> NDArray[np.float32]:
        share = np.diff(busy.covered_before(self._edges_ns)) / self._traced_ns.clip(1)
        return np.where(self._traced_ns, 100 * share.clip(0, 1), np.nan).astype(np.float32)

    def extremes(self, readings: Readings, scale: int) -> NDArray[np.float32]:
        """Give each pair of bins its lowest and its highest reading, in the order that they came.

        With the highest alone, memory that is freed in every step would look held.
        """
        edges_ns, values = self._edges_ns[::2], np.full((_BINS // 2, 2), np.nan, np.float32)
        first = np.searchsorted(readings.end_ns, edges_ns[:-1], "right")
        stop = np.searchsorted(readings.start_ns, edges_ns[1:])
        for pair in np.flatnonzero(stop > first):
            group = readings.value[first[pair] : stop[pair]]
            values[pair] = group[sorted([group.argmin(), group.argmax()])] / scale
        return values.ravel()


class _BusyLane(NamedTuple):
    name: str
    device: int | None
    busy: Intervals
    event_count: int


def timeline_figure(analysis: Analysis) -> Figure:
    title = "Busy share over time"
    lanes = [
        lane
        for process in analysis.processes
        for lane in _busy_lanes(process.trace, rank_prefix(process, analysis))
    ]
    if not analysis.traced.total_ns or not lanes:
        return empty_figure(title, "No operator or kernel was traced.")
    fullest = sorted(range(len(lanes)), key=lambda index: -lanes[index].event_count)[:_MOST_LANES]
    shown = [lanes[index] for index in sorted(fullest)]
    if len(shown) < len(lanes):
        title += f", in the fullest {len(shown)} of {len(lanes)} lanes"

    bins, figure = _Bins(analysis.traced), Figure()
    for position, lane in enumerate(shown):
        figure.add_heatmap(
            name=as_text(lane.name),
            z=bins.percent_busy(lane.busy)[np.newaxis],
            y=[position - 0.42, position + 0.42],
            zmin=0,
            zmax=100,
            colorscale=[_shade(lane.device is not None, percent) for percent in (0, 100)],
            showscale=False,
            hoverongaps=False,
            hovertemplate="%{z:.0f}% busy at %{x:,.3f} ms",
            **bins.axis,
        )
    for on_gpu in sorted({lane.device is not None for lane in shown}):
        _add_key(figure, on_gpu)
    ticks = {"tickvals": list(range(len(shown))), "ticktext": [each.name for each in figure.data]}
    figure.update_xaxes(title="ms", showgrid=False, zeroline=False)
    figure.update_yaxes(autorange="reversed", showgrid=False, zeroline=False, **ticks)
    return styled(figure, qualified(title, analysis), 180 + 30 * len(shown))


def _shade(on_gpu: bool, percent_busy: int) -> str:
    """The colour of a bin, which fades into the page as it gets idler."""
    red, green, blue = hex_to_rgb(colour(on_gpu))
    return f"rgba({red},{green},{blue},{0.1 + 0.9 * percent_busy / 100:.2f})"


def _add_key(figure: Figure, on_gpu: bool) -> None:
    """Add legend entries, through shapes of no size. Colour bars collide in a narrow figure."""
    nowhere = {"xref": "paper", "yref": "paper", "x0": 0, "x1": 0, "y0": 0, "y1": 0}
    for percent in (100, 0):
        name = f"{'GPU' if on_gpu else 'Host'} {percent}% busy"
        fill = {"fillcolor": _shade(on_gpu, percent), "line_width": 0}
        figure.add_shape(type="rect", name=name, showlegend=True, **fill, **nowhere)
    figure.update_layout(showlegend=True)


def _busy_lanes(trace: Trace, prefix: str) -> list[_BusyLane]:
    """Find when each lane was busy. Threads come before streams, and the most events first."""
    events, lanes = trace.events, []
    is_work = events.on_device | events.is_call
    counts = np.bincount(events.lane[is_work])
    for index in np.flatnonzero(counts).tolist():
        lane, busy = trace.lanes[index], Intervals.of(events, is_work & (events.lane == index))
        owner = "Host thread" if lane.device is None else f"GPU {lane.device} stream"
        lanes.append(_BusyLane(f"{prefix}{owner} {lane.id}", lane.device, busy, counts[index]))
    return sorted(lanes, key=lambda x: (x.device is not None, x.device or 0, -x.event_count))


def devices_figure(analysis: Analysis) -> Figure:
    title = "GPUs over time"
    panels: dict[str, dict[str, NDArray[np.float32]]] = defaultdict(dict)
    for process in analysis.processes if analysis.traced.total_ns else ():
        bins, prefix = _Bins(analysis.traced), rank_prefix(process, analysis)
        for index, activity in process.devices.items():
            panels["Busy, %"][f"{prefix}GPU {index}"] = bins.percent_busy(activity.busy)
        with fault_warned("draw the devices' readings"):
            for lane in counter_lanes(process):
                unit, scale = _UNITS[lane.unit]
                values = bins.extremes(lane.readings, scale)
                panels[f"{lane.title}, {unit}"][prefix + lane.caption] = values
    if not panels:
        return empty_figure(title, why_no_gpu_work(analysis))

    figure, names = make_subplots(len(panels), shared_xaxes=True), []
    for position, (axis_title, series) in enumerate(panels.items(), 1):
        for name, values in series.items():
            if is_new := name not in names:
                names.append(name)
            line = {"color": SERIES_COLOURS[names.index(name) % len(SERIES_COLOURS)], "width": 1.5}
            legend = {"name": name, "legendgroup": name, "showlegend": is_new}
            figure.add_trace(Scatter(y=values, line=line, **legend, **bins.axis), position, 1)
        figure.update_yaxes(title=axis_title, rangemode="tozero", row=position)
    figure.update_xaxes(title="ms", row=len(panels)).update_layout(showlegend=True)
    return styled(figure, qualified(title, analysis), 140 + 140 * len(panels))
