"""The readings of a trace that a viewer can draw as counter tracks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbprof.model.columns import NONE, Ints
from nbprof.model.trace import Trace

_SAMPLED = {
    "utilization_percent": ("Utilisation", "percent"),
    "power_watts": ("Power", "watts"),
    "memory_used_bytes": ("Memory used", "bytes"),
    "sm_clock_mhz": ("SM clock", "MHz"),
    "temperature_c": ("Temperature", "Celsius"),
}
_ALLOCATED = {"allocated_bytes": ("Allocated", "bytes"), "reserved_bytes": ("Reserved", "bytes")}


@dataclass(frozen=True, eq=False)
class Counter:
    name: str
    unit: str
    device: int | None
    time_ns: Ints
    values: NDArray[Any]


def counters(trace: Trace) -> Iterator[Counter]:
    """Yield a counter for each device and quantity, leaving out missing readings."""
    for table, labels in (
        (trace.devices.samples, _SAMPLED),
        (trace.memory.allocations, _ALLOCATED),
    ):
        if table is None:
            continue
        for device in np.unique(table.device).tolist():
            for column, (name, unit) in labels.items():
                values = getattr(table, column)
                known = (table.device == device) & np.isfinite(values) & (values != NONE)
                if known.any():
                    owner = None if device == NONE else device
                    yield Counter(name, unit, owner, table.time_ns[known], values[known])
