"""The lanes of readings: the allocator's total, and whole-device samples."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbprof.analysis.memory.history import gpus_or_host
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Floats, Ints
from nbprof.model.samples import Samples
from nbprof.model.state import DeviceState
from nbprof.units import size
from nbprof.views.timeline import palette
from nbprof.views.timeline.parts import CounterLane, Mark, Readings

_LONGEST_WAIT_PERIODS = 3


def allocator_lanes(process: ProcessAnalysis) -> Iterator[CounterLane]:
    traced_until_ns = int(process.trace.traced.end_ns.max(initial=0))
    for history in gpus_or_host(process.memory_histories):
        time_ns, total = history.time_ns, history.allocated_bytes
        end_ns = np.append(time_ns[1:], max(traced_until_ns, time_ns[-1]))
        peak_bytes = int(total[history.peak])
        peak = Mark(int(time_ns[history.peak]), peak_bytes, f"peak {size(peak_bytes)}")
        readings, top = Readings.of(time_ns, end_ns, total.clip(0)), max(peak_bytes, 1)
        yield CounterLane("Allocated", readings, "bytes", palette.MEMORY, top, history.label, peak)


def counter_lanes(process: ProcessAnalysis) -> list[CounterLane]:
    """Build lanes of samples for the devices this process used, if sampled for long enough."""
    samples = process.trace.devices.samples
    if samples is None:
        return []
    lanes: list[CounterLane] = []
    for usage in process.device_usage:
        device = process.trace.devices.state_of(usage.device)
        if not usage.withheld and (usage.device in process.devices or device.primary_context):
            own = samples.take(samples.device == usage.device)
            lanes += _lanes_of(own, device, f"GPU {usage.device}", process.trace.wall_ns)
    return lanes


def _lanes_of(
    samples: Samples, device: DeviceState, name: str, wall_ns: int
) -> Iterator[CounterLane]:
    end_ns = _held_until(samples.time_ns).clip(0, wall_ns)

    def known(values: Floats) -> Readings:
        kept = ~np.isnan(values)
        return Readings.of(
            samples.time_ns[kept], end_ns[kept], values[kept].round().astype(np.int64)
        )

    if len(use := known(samples.utilization_percent)):
        yield CounterLane("Utilisation", use, "percent", palette.UTILISATION, 100, name)
    if len(power := known(1000 * samples.power_watts)):
        top = _axis_top(power, 1000 * (device.power_limit_watts or 0))
        yield CounterLane("Power", power, "milliwatts", palette.POWER, top, name)
    if len(memory := known(samples.memory_used_bytes)):
        top = _axis_top(memory, device.memory_total_bytes or 0)
        yield CounterLane("Memory used", memory, "bytes", palette.MEMORY, top, name)


def _held_until(time_ns: Ints) -> Ints:
    """Find each sample's end: the next sample, or one period later if the next came late."""
    wait_ns = np.diff(time_ns)
    period_ns = int(np.median(wait_ns))
    held_ns = np.where(wait_ns > _LONGEST_WAIT_PERIODS * period_ns, period_ns, wait_ns)
    until_ns: Ints = time_ns + np.append(held_ns, period_ns)
    return until_ns


def _axis_top(readings: Readings, capacity: float) -> int:
    return max(int(readings.value.max()), int(capacity), 1)
