"""The allocator's events, and what the memory was for."""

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


@dataclass(frozen=True, eq=False)
class KnownStorages(Instants):
    """Storages that were seen to be a model's or an optimizer's, in time order."""

    time_ns: Ints
    device: Ints
    address: Ints
    size_bytes: Ints
    role: Ints
    """A `TensorRole`."""
    element_bytes: Ints
    name: Ints
    """The module that owns the weight, as an index into `Trace.strings`, or NONE."""
