"""The allocator's events in a Kineto trace."""

from __future__ import annotations

import numpy as np

from nbprof.formats.batches import GrowingTable, integers
from nbprof.formats.builder import TraceBuilder
from nbprof.formats.kineto.events import NO_ARGS, Event
from nbprof.formats.trace_event.microseconds import INVALID, to_nanoseconds
from nbprof.model.allocations import Allocations
from nbprof.model.columns import NONE

_NAME = "[memory]"


class AllocationReader:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._table = GrowingTable(self._convert([]))

    def add(self, events: list[Event]) -> None:
        if instants := [event for event in events if event.name == _NAME]:
            self._table.append(self._convert(instants))

    def finish(self, start_ns: int, wall_ns: int) -> Allocations | None:
        """`start_ns` is the start of the trace on the file's clock."""
        allocations = self._table.finish()
        if not len(allocations):
            return None
        allocations = allocations.take(np.argsort(allocations.time_ns, kind="stable"))
        return allocations.clipped(start_ns, start_ns + wall_ns).shifted(-start_ns)

    def _convert(self, instants: list[Event]) -> Allocations:
        args = [event.args or NO_ARGS for event in instants]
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
