"""What each device did, in total and by kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Annotated

import numpy as np

from nbprof.analysis.core.figures import Name, Total
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.activity import Activity
from nbprof.model.columns import NONE, sum_by
from nbprof.model.events import Kind
from nbprof.model.roles import Family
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
    idle_by_cause: Mapping[str, int]
    sm_count: int | None


@dataclass(frozen=True)
class KernelRow:
    name: Name
    count: Total
    total_ns: Total
    max_ns: Annotated[int, max]
    family: Name
    defined_at: Annotated[str | None, itemgetter(0)] = None
    """Where the user's own Triton, Numba or CuPy kernel is."""
    short_name: Name = ""
    """It is set once all the ranks' kernels are known."""
    mean_ns: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean_ns", self.total_ns // self.count)

    @property
    def order(self) -> tuple[int, str]:
        return -self.total_ns, self.name


@dataclass(frozen=True)
class FamilyRow:
    name: Name
    count: Total
    total_ns: Total

    @property
    def order(self) -> tuple[int, str]:
        return -self.total_ns, self.name


def device_row(trace: Trace, index: int, activity: Activity, breakdown: Breakdown) -> DeviceRow:
    work = trace.events.take(trace.device_column() == index)
    kernels, copies, memsets = (work.kind == k for k in (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET))
    duration_ns = work.duration_ns
    return DeviceRow(
        rank=trace.rank,
        index=index,
        name=trace.devices.info_of(index).name,
        busy_ns=breakdown.busy_ns,
        kernel_count=int(kernels.sum()),
        kernel_ns=int(duration_ns[kernels].sum()),
        memcpy_count=int(copies.sum()),
        memcpy_ns=int(duration_ns[copies].sum()),
        memcpy_bytes=int(work.size_bytes[copies].clip(0).sum()),
        memcpy_without_bytes=int((work.size_bytes[copies] == NONE).sum()),
        memset_count=int(memsets.sum()),
        memset_ns=int(duration_ns[memsets].sum()),
        stream_count=len(np.unique(work.lane)),
        comm_ns=activity.communicating.total_ns,
        comm_exposed_ns=activity.exposed.total_ns,
        idle_ns=breakdown.idle_ns,
        idle_by_cause=breakdown.idle_by_cause,
        sm_count=trace.devices.info_of(index).sm_count,
    )


def kernel_rows(trace: Trace) -> list[KernelRow]:
    rows = trace.events.rows(Kind.KERNEL)
    name, size = trace.events.name[rows], len(trace.strings)
    count, total_ns = sum_by(name, 1, size), sum_by(name, trace.events.duration_ns[rows], size)
    max_ns = np.zeros(size, np.int64)
    np.maximum.at(max_ns, name, trace.events.duration_ns[rows])
    family = np.full(size, Family.OTHER.value)
    family[name] = trace.events.family[rows]
    return [
        KernelRow(
            trace.strings[i],
            int(count[i]),
            int(total_ns[i]),
            int(max_ns[i]),
            (Family.OTHER if family[i] == NONE else Family(family[i])).name.lower(),
            trace.compiled.definitions.get(trace.strings[i]),
        )
        for i in np.flatnonzero(count)
    ]
