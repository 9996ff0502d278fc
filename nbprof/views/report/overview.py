"""The recording at a glance: how busy each lane was over time, and why the GPU was idle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.devices import DeviceRow
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.units import counted, duration, percent, size
from nbprof.views.palette import CAUSE_COLOURS
from nbprof.views.report.ranks import ranks_to_show

_SLICES = 360
_MOST_DEVICES = 16
_LEAST_LABELLED_SHARE = 0.005


@dataclass(frozen=True)
class Strip:
    label: str
    busy: str
    caption: str
    on_gpu: bool
    levels: tuple[float, ...]
    """For each slice of time, the share that was busy."""


@dataclass(frozen=True)
class Overview:
    strips: tuple[Strip, ...]
    traced: tuple[bool, ...]
    """For each slice, whether any of it was traced."""
    start: str
    end: str


def build_overview(analysis: Analysis) -> Overview | None:
    """Draw a strip for the host and for each GPU, or in a job for each rank."""
    if not analysis.traced.total_ns:
        return None
    slices = _Slices(analysis.traced)
    if analysis.is_job:
        ranks = (analysis.processes[index] for index in ranks_to_show(analysis))
        return slices.overview([_rank_strip(rank, slices) for rank in ranks])
    (process,) = analysis.processes
    host, program = Intervals.of(process.events, process.events.is_call), process.program
    operators = counted(len(process.events.rows(Kind.OPERATOR)), "operator call")
    inside = program.framework if program.has_operators else "runtime calls"
    share = f"{_share(process, host)} in {inside}"
    strips = [Strip("Host", share, operators * program.has_operators, False, slices.levels(host))]
    for row in analysis.devices[:_MOST_DEVICES]:
        busy = busy_in_words(process, row.index)
        levels = slices.levels(process.devices[row.index].busy)
        strips.append(Strip(f"GPU {row.index}", busy, _caption(row), True, levels))
    return slices.overview(strips)


def busy_in_words(process: ProcessAnalysis, device: int) -> str:
    share = _share(process, process.devices[device].busy)
    return f"{share} busy" if process.coverage.status == "complete" else f"≥ {share} busy"


def _share(process: ProcessAnalysis, spans: Intervals) -> str:
    window = process.window
    return percent(spans.intersection(window.spans).total_ns, window.total_ns)


def _rank_strip(rank: ProcessAnalysis, slices: _Slices) -> Strip:
    computing, share = rank.activity.computing, "not captured"
    if rank.is_captured:
        share = f"{_share(rank, computing)} computing"
    return Strip(f"Rank {rank.trace.rank}", share, "", bool(rank.devices), slices.levels(computing))


class _Slices:
    """Divides the traced range, not the wall time, equally, so a short trace stays readable."""

    def __init__(self, traced: Intervals) -> None:
        self._traced = traced
        edges_ns = np.linspace(traced.start_ns[0], traced.end_ns[-1], _SLICES + 1)
        self._edges_ns = edges_ns.astype(np.int64)

    def levels(self, busy: Intervals) -> tuple[float, ...]:
        shares = np.diff(busy.covered_before(self._edges_ns)) / np.diff(self._edges_ns).clip(1)
        return tuple(shares.tolist())

    def overview(self, strips: list[Strip]) -> Overview:
        start_ns, end_ns = self._edges_ns[[0, -1]].tolist()
        traced = tuple(level > 0 for level in self.levels(self._traced))
        start = duration(start_ns) if start_ns else "0"
        return Overview(tuple(strips), traced, start, duration(end_ns))


def _caption(device: DeviceRow) -> str:
    parts = [
        device.name,
        f"{counted(device.kernel_count, 'kernel')} ({duration(device.kernel_ns)})",
    ]
    if device.memcpy_count:
        moved = "" if device.memcpy_without_bytes else f", {size(device.memcpy_bytes)}"
        copies = counted(device.memcpy_count, "copy", "copies")
        parts.append(f"{copies} ({duration(device.memcpy_ns)}{moved})")
    if device.stream_count > 1:
        parts.append(counted(device.stream_count, "stream"))
    return " · ".join(filter(None, parts))


@dataclass(frozen=True)
class Segment:
    label: str
    share: float
    text: str
    colour: str
    is_labelled: bool


def time_bar(analysis: Analysis) -> tuple[Segment, ...]:
    """Divide the window: the busy causes, then the idle ones from the largest down."""
    time = analysis.breakdown
    if time is None:
        return ()
    program = analysis.judged[0].program
    causes = sorted(Cause, key=lambda cause: (not cause.is_busy, -time.share(cause)))
    return tuple(
        Segment(
            "operators"
            if cause is Cause.COMPUTE and not analysis.devices
            else program.label(cause),
            time.share(cause),
            f"{percent(ns, time.window_ns)} ({duration(ns)})",
            CAUSE_COLOURS[cause.key],
            time.share(cause) >= _LEAST_LABELLED_SHARE,
        )
        for cause in causes
        if (ns := time.ns_by_cause[cause])
    )
