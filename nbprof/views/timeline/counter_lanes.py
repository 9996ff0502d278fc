"""The lanes of readings: the allocator's total, and whole-device samples."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbprof.analysis.memory import of_interest
from nbprof.analysis.summary import Summary
from nbprof.model.events import Ints
from nbprof.model.samples import Floats, Samples
from nbprof.model.state import Device
from nbprof.units import size
from nbprof.views.timeline import palette
from nbprof.views.timeline.shapes import CounterLane, Mark, Readings

_LONGEST_WAIT_PERIODS = 3


def allocator_lanes(summary: Summary) -> Iterator[CounterLane]:
    traced_until_ns = int(summary.trace.traced.end_ns.max(initial=0))
    for history in of_interest(summary.memory_histories):
        time_ns, total = history.time_ns, history.allocated_bytes
        end_ns = np.append(time_ns[1:], max(traced_until_ns, time_ns[-1]))
        peak_bytes = int(total[history.peak])
        peak = Mark(int(time_ns[history.peak]), peak_bytes, f"peak {size(peak_bytes)}")
        readings, top = Readings(time_ns, end_ns, total.clip(0)), max(peak_bytes, 1)
        yield CounterLane("Allocated", readings, "bytes", palette.MEMORY, top, history.label, peak)


def counter_lanes(summary: Summary) -> list[CounterLane]:
    """For the devices that this process used, if they were sampled for long enough to mean much."""
    samples, state = summary.trace.samples, summary.trace.state_after
    if samples is None:
        return []
    known = {device.cuda_index: device for device in (state.devices if state else ())}
    worked = {device.index for device in summary.devices}
    lanes: list[CounterLane] = []
    for usage in summary.device_usage:
        device = known.get(usage.device, Device())
        if not usage.withheld and (usage.device in worked or device.primary_context):
            own = samples.take(samples.device == usage.device)
            lanes += _lanes_of(own, device, f"GPU {usage.device}", summary.trace.wall_ns)
    return lanes


def _lanes_of(samples: Samples, device: Device, name: str, wall_ns: int) -> Iterator[CounterLane]:
    end_ns = _held_until(samples.time_ns).clip(0, wall_ns)

    def known(values: Floats) -> Readings:
        kept = ~np.isnan(values)
        return Readings(samples.time_ns[kept], end_ns[kept], values[kept].round().astype(np.int64))

    if len(use := known(samples.utilization_percent)):
        yield CounterLane("Utilisation", use, "percent", palette.UTILISATION, 100, name)
    if len(power := known(1000 * samples.power_watts)):
        top = _top(power, 1000 * (device.power_limit_watts or 0))
        yield CounterLane("Power", power, "milliwatts", palette.POWER, top, name)
    if len(memory := known(samples.memory_used_bytes)):
        top = _top(memory, device.memory_total_bytes or 0)
        yield CounterLane("Memory used", memory, "bytes", palette.MEMORY, top, name)


def _held_until(time_ns: Ints) -> Ints:
    """A sample holds until the next. If that came late, the time between stays a gap."""
    wait_ns = np.diff(time_ns)
    period_ns = int(np.median(wait_ns))
    held_ns = np.where(wait_ns > _LONGEST_WAIT_PERIODS * period_ns, period_ns, wait_ns)
    until_ns: Ints = time_ns + np.append(held_ns, period_ns)
    return until_ns


def _top(readings: Readings, capacity: float) -> int:
    return max(int(readings.value.max()), int(capacity), 1)
