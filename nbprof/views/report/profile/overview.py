"""The recording at a glance: how busy each lane was over time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.devices import DeviceRow
from nbprof.model.intervals import Intervals
from nbprof.units import counted, duration, percent, size
from nbprof.views.report.blocks import Overview, Strip
from nbprof.views.report.palette import GPU_COLOUR, HOST_COLOUR
from nbprof.views.report.profile.ranks import ranks_to_show

_SLICES = 360
_MOST_DEVICES = 16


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
    share = f"{_share(process, host)} in {program.calls_in_words}"
    strips = [Strip("Host", share, HOST_COLOUR, slices.levels(host))]
    for row in analysis.devices[:_MOST_DEVICES]:
        busy = process.devices[row.index].busy
        words = busy_in_words(process, busy)
        strips.append(Strip(f"GPU {row.index}", words, GPU_COLOUR, slices.levels(busy)))
    if hidden := len(analysis.devices[_MOST_DEVICES:]):
        strips[-1] = replace(strips[-1], busy=f"{strips[-1].busy}; {hidden:,} more in .devices")
    return slices.overview(strips)


def busy_in_words(process: ProcessAnalysis, busy: Intervals) -> str:
    share = _share(process, busy)
    return f"{share} busy" if process.coverage.status == "complete" else f"≥ {share} busy"


def _share(process: ProcessAnalysis, spans: Intervals) -> str:
    window = process.window
    return percent(spans.intersection(window.spans).total_ns, window.total_ns)


def _rank_strip(rank: ProcessAnalysis, slices: _Slices) -> Strip:
    computing, share = rank.activity.computing, "not captured"
    if rank.is_captured:
        share = f"{_share(rank, computing)} computing"
    return Strip(f"Rank {rank.trace.rank}", share, GPU_COLOUR, slices.levels(computing))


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


def device_sentence(device: DeviceRow) -> str:
    name = f" ({device.name})" if device.name else ""
    work = f"{counted(device.kernel_count, 'kernel')} ({duration(device.kernel_ns)})"
    if device.memcpy_count:
        moved = "" if device.memcpy_without_bytes else f", {size(device.memcpy_bytes)}"
        copies = counted(device.memcpy_count, "copy", "copies")
        work += f" and {copies} ({duration(device.memcpy_ns)}{moved})"
    streams = f" on {device.stream_count:,} streams" if device.stream_count > 1 else ""
    return f"GPU {device.index}{name} ran {work}{streams}."
