"""The allocator's events in a Kineto trace."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct, field

from nbprof.formats.building.batches import GrowingTable, integers
from nbprof.formats.building.builder import TraceBuilder
from nbprof.formats.trace_event.microseconds import INVALID, to_nanoseconds
from nbprof.formats.trace_event.reader import BaseEvent
from nbprof.model.allocations import Allocations
from nbprof.model.columns import NONE

_NAME = "[memory]"


class _Args(Struct, gc=False):
    change_bytes: Any = field(default=None, name="Bytes")
    device_type: Any = field(default=0, name="Device Type")
    device_id: Any = field(default=NONE, name="Device Id")
    address: Any = field(default=NONE, name="Addr")
    allocated_bytes: Any = field(default=NONE, name="Total Allocated")
    reserved_bytes: Any = field(default=NONE, name="Total Reserved")


class Instant(BaseEvent, gc=False):
    args: _Args | None = None


class AllocationReader:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._table = GrowingTable(self._convert([]))

    def add(self, events: list[Instant]) -> None:
        if instants := [event for event in events if event.name == _NAME]:
            self._table.append(self._convert(instants))

    def finish(self, start_ns: int, wall_ns: int) -> Allocations | None:
        """Return the allocations in time order. `start_ns` is time 0 on the file's clock."""
        allocations = self._table.finish()
        if not len(allocations):
            return None
        allocations = allocations.take(np.argsort(allocations.time_ns, kind="stable"))
        return allocations.clipped(start_ns, start_ns + wall_ns).shifted(-start_ns)

    def _convert(self, instants: list[Instant]) -> Allocations:
        args = [event.args or _Args() for event in instants]
        allocations = Allocations(
            time_ns=to_nanoseconds([event.ts for event in instants]),
            lane=self._builder.threads.column([(event.pid, event.tid) for event in instants]),
            device=integers([a.device_id if a.device_type else NONE for a in args]).clip(NONE),
            size_bytes=integers([a.change_bytes for a in args]),
            address=integers([a.address for a in args]),
            allocated_bytes=integers([a.allocated_bytes for a in args]),
            reserved_bytes=integers([a.reserved_bytes for a in args]),
        )
        usable = np.array([type(a.change_bytes) is int for a in args], bool)
        usable &= allocations.time_ns != INVALID
        self._builder.lost_events += int((~usable).sum())
        return allocations.take(usable)
