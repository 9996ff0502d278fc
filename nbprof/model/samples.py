"""Whole-device readings, taken at intervals while a recording ran."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.model.columns import Floats, Instants, Ints


@dataclass(frozen=True, eq=False)
class Samples(Instants):
    """One row for each reading of a device, in time order. A failed reading is NaN."""

    time_ns: Ints
    device: Ints
    """The CUDA index, as in the trace's lanes."""
    utilization_percent: Floats
    power_watts: Floats
    memory_used_bytes: Floats
    energy_joules: Floats
    sm_clock_mhz: Floats
    temperature_c: Floats
    throttle_mask: Ints
    """NVML's clock event bits, or NONE."""
