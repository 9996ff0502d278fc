"""The whole recording at a glance: how busy each lane was, slice by slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.devices import DeviceRow, covered, device_column
from nbprof.analysis.summary import Summary
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.units import counted, duration, percent, size

_SLICES = 360
_MOST_DEVICES = 16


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
    """For each slice, whether it was watched at all."""
    start: str
    end: str


def build_overview(summary: Summary) -> Overview | None:
    trace, events = summary.trace, summary.trace.events
    traced_ns = trace.traced.total_ns
    if not traced_ns:
        return None
    slices = _Slices(trace.traced)
    host = covered(events, (events.kind == Kind.OPERATOR) | (events.kind == Kind.RUNTIME))
    operators = counted(len(summary.links.operators), "operator call")
    in_operators = f"{percent(min(host.total_ns, traced_ns), traced_ns)} in {trace.framework}"
    strips = [Strip("Host", in_operators, operators, False, slices.levels(host))]
    device = device_column(trace)
    at_least = "≥ " * (summary.coverage.status != "complete")
    for row in summary.devices[:_MOST_DEVICES]:
        busy = f"{at_least}{percent(row.busy_ns, traced_ns)} busy"
        work = covered(events, device == row.index)
        strips.append(Strip(f"GPU {row.index}", busy, _caption(row), True, slices.levels(work)))
    return slices.overview(strips)


def build_job_overview(ranks: Sequence[Summary], traced: Intervals) -> Overview | None:
    if not traced.total_ns:
        return None
    slices, strips = _Slices(traced), []
    for rank in ranks:
        computing = rank.communication.computing
        share = f"{percent(computing.total_ns, rank.traced.total_ns)} computing"
        if rank.trace.untraced_reason or rank.coverage.status == "missing":
            share = "not captured"
        name = f"Rank {rank.trace.rank}"
        strips.append(Strip(name, share, "", bool(rank.devices), slices.levels(computing)))
    return slices.overview(strips)


class _Slices:
    """From the first traced moment to the last: a short window in a long run stays readable."""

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
