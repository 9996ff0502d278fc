"""The allocator's events."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.model.columns import Instants, Ints


@dataclass(frozen=True, eq=False)
class Allocations(Instants):
    """One row for each allocation or release, in time order."""

    time_ns: Ints
    lane: Ints
    """The thread, as an index into `Trace.lanes`."""
    device: Ints
    """NONE for host memory."""
    size_bytes: Ints
    """Negative for a release."""
    address: Ints
    allocated_bytes: Ints
    """The allocator's total after this event. Old traces have neither totals nor addresses."""
    reserved_bytes: Ints
