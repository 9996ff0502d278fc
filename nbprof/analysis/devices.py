"""What each device did, in total and by kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.names import named
from nbprof.analysis.trees import sum_by
from nbprof.model.events import NONE, Events, Ints, Kind, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.markers import COLLECTIVE_KERNEL
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class DeviceRow:
    rank: int | None
    index: int
    name: str | None
    busy_ns: int
    kernel_count: int
    kernel_ns: int
    memcpy_count: int
    memcpy_ns: int
    memcpy_bytes: int
    memcpy_without_bytes: int
    memset_count: int
    memset_ns: int
    stream_count: int
    comm_ns: int
    comm_exposed_ns: int
    idle_ns: int


@dataclass(frozen=True)
class KernelRow:
    name: str
    count: int
    total_ns: int

    @property
    def order(self) -> tuple[int, str]:
        return -self.total_ns, self.name


def device_column(trace: Trace) -> Ints:
    """For each event, its device, or NONE on the host."""
    devices = [NONE if lane.device is None else lane.device for lane in trace.lanes]
    return np.array(devices, np.int32)[trace.events.lane]


def covered(events: Events, rows: Mask | Ints) -> Intervals:
    return Intervals.union(events.start_ns[rows], events.end_ns[rows])


def device_rows(trace: Trace) -> list[DeviceRow]:
    device = device_column(trace)
    collective = named(trace, Kind.KERNEL, COLLECTIVE_KERNEL)
    rows = []
    for index in np.unique(device[device != NONE]).tolist():
        here = device == index
        rows.append(_device_row(trace, index, trace.events.take(here), collective[here]))
    return rows


def _device_row(trace: Trace, index: int, work: Events, collective: Mask) -> DeviceRow:
    kernels, copies, memsets = (work.kind == k for k in (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET))
    duration_ns = work.duration_ns
    # Streams overlap, and so can kernels on one stream: a sum is not busy time.
    busy_ns = covered(work, work.on_device).total_ns
    compute_ns = covered(work, kernels & ~collective).total_ns
    return DeviceRow(
        rank=trace.rank,
        index=index,
        name=trace.device_names.get(index),
        busy_ns=busy_ns,
        kernel_count=int(kernels.sum()),
        kernel_ns=int(duration_ns[kernels].sum()),
        memcpy_count=int(copies.sum()),
        memcpy_ns=int(duration_ns[copies].sum()),
        memcpy_bytes=int(work.size_bytes[copies].clip(0).sum()),
        memcpy_without_bytes=int((work.size_bytes[copies] == NONE).sum()),
        memset_count=int(memsets.sum()),
        memset_ns=int(duration_ns[memsets].sum()),
        stream_count=len(np.unique(work.lane)),
        comm_ns=covered(work, collective).total_ns,
        comm_exposed_ns=covered(work, kernels).total_ns - compute_ns,
        idle_ns=trace.traced.total_ns - busy_ns,
    )


def kernel_rows(trace: Trace) -> list[KernelRow]:
    rows = trace.events.rows(Kind.KERNEL)
    name, size = trace.events.name[rows], len(trace.strings)
    count, total_ns = sum_by(name, 1, size), sum_by(name, trace.events.duration_ns[rows], size)
    kernels = [
        KernelRow(trace.strings[i], int(count[i]), int(total_ns[i])) for i in np.flatnonzero(count)
    ]
    return sorted(kernels, key=lambda kernel: kernel.order)
