"""The whole recording at a glance: how busy each lane was, slice by slice."""

from __future__ import annotations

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
    # From the first traced moment to the last: a short window in a long run stays readable.
    start_ns, end_ns = int(trace.traced.start_ns[0]), int(trace.traced.end_ns[-1])
    edges_ns = np.linspace(start_ns, end_ns, _SLICES + 1).astype(np.int64)

    def levels(busy: Intervals) -> tuple[float, ...]:
        shares = np.diff(busy.covered_before(edges_ns)) / np.diff(edges_ns).clip(1)
        return tuple(shares.tolist())

    host = covered(events, (events.kind == Kind.OPERATOR) | (events.kind == Kind.RUNTIME))
    operators = counted(len(summary.links.operators), "operator call")
    in_operators = f"{percent(min(host.total_ns, traced_ns), traced_ns)} in PyTorch"
    strips = [Strip("Host", in_operators, operators, False, levels(host))]
    device = device_column(trace)
    at_least = "≥ " * (summary.coverage.status != "complete")
    for row in summary.devices[:_MOST_DEVICES]:
        busy = f"{at_least}{percent(row.busy_ns, traced_ns)} busy"
        work = covered(events, device == row.index)
        strips.append(Strip(f"GPU {row.index}", busy, _caption(row), True, levels(work)))
    traced = tuple(level > 0 for level in levels(trace.traced))
    return Overview(
        tuple(strips), traced, duration(start_ns) if start_ns else "0", duration(end_ns)
    )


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
