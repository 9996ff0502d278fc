"""Summarises the NVML samples of each whole device, whichever process was using it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.model.columns import NONE, Floats
from nbprof.model.samples import Samples
from nbprof.model.state import THROTTLE_REASONS, throttle_words

SHORTEST_SAMPLED_NS = 750_000_000
"""Shorter runs get no figures: the sensors average over up to a second, so show earlier work."""

_ANY_THROTTLE = sum(THROTTLE_REASONS)


@dataclass(frozen=True)
class UsageRow:
    """One device's sampled figures. They are None if it lacks them, or if they are `withheld`."""

    device: int
    sample_count: int
    sampled_ns: int
    withheld: str | None = None
    peak_memory_used_bytes: int | None = None
    energy_joules: float | None = None
    """The rise in the device's energy counter over `sampled_ns`."""
    mean_sm_clock_mhz: float | None = None
    """The mean over the samples in which the device was in use."""
    throttled_share: float | None = None
    """A fraction of the samples in which the device was in use."""
    throttle_reasons: tuple[str, ...] = ()


def usage_rows(samples: Samples | None) -> list[UsageRow]:
    if samples is None:
        return []
    devices = np.unique(samples.device).tolist()
    return [_usage(device, samples.take(samples.device == device)) for device in devices]


def in_use(samples: Samples) -> Samples:
    """Drop the samples known to be at 0% utilisation: an idle GPU lowers its clocks anyway."""
    return samples.take(samples.utilization_percent != 0)


def _usage(device: int, samples: Samples) -> UsageRow:
    sampled_ns = int(samples.time_ns[-1] - samples.time_ns[0])
    if sampled_ns < SHORTEST_SAMPLED_NS:
        return UsageRow(device, len(samples), sampled_ns, "too short for the device's sensors")
    memory, energy = _known(samples.memory_used_bytes), _known(samples.energy_joules)
    busy = in_use(samples)
    clock, masks = _known(busy.sm_clock_mhz), busy.throttle_mask[busy.throttle_mask != NONE]
    return UsageRow(
        device=device,
        sample_count=len(samples),
        sampled_ns=sampled_ns,
        peak_memory_used_bytes=int(memory.max()) if len(memory) else None,
        energy_joules=float(energy[-1] - energy[0]) if len(energy) > 1 else None,
        mean_sm_clock_mhz=float(clock.mean()) if len(clock) else None,
        throttled_share=float((masks & _ANY_THROTTLE != 0).mean()) if len(masks) else None,
        throttle_reasons=throttle_words(int(np.bitwise_or.reduce(masks))),
    )


def _known(readings: Floats) -> Floats:
    return readings[~np.isnan(readings)]
