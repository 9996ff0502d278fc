"""Summarises the NVML samples of each whole device, whichever process was using it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.model.columns import NONE, Floats
from nbprof.model.samples import Samples
from nbprof.model.state import POWER_CAP, THROTTLE_REASONS, throttle_words
from nbprof.model.trace import Devices

SHORTEST_SAMPLED_NS = 750_000_000
"""Shorter runs get no figures: the sensors average over up to a second, so show earlier work."""

HEAT_OR_POWER_FAULTS = 0x8 | 0x20 | 0x40 | 0x80

_ANY_THROTTLE = sum(THROTTLE_REASONS)
_LEAST_THROTTLED_SHARE = 0.10
_LEAST_POWER_CAP_DROP = 0.3
"""The clock drop at which a lowered power limit counts. The default limit is never a fault."""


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


@dataclass(frozen=True, eq=False)
class Throttled:
    """The samples in which a busy GPU was held back by a fault."""

    samples: Samples
    share: float
    """Of its busy samples."""
    lost_share: float
    """Of its speed, over all of those."""

    @property
    def reasons(self) -> int:
        return int(np.bitwise_or.reduce(self.samples.throttle_mask))

    @property
    def reasons_in_words(self) -> str:
        return ", ".join(throttle_words(self.reasons))


def throttled_samples(devices: Devices, index: int) -> Throttled | None:
    """Return None unless the device was often throttled."""
    if devices.samples is None:
        return None
    samples, state = in_use(devices.samples), devices.state_of(index)
    samples = samples.take((samples.device == index) & (samples.throttle_mask != NONE))
    drop = 1 - samples.sm_clock_mhz / (state.max_sm_clock_mhz or np.nan)
    is_capped = (samples.throttle_mask & POWER_CAP != 0) & (drop >= _LEAST_POWER_CAP_DROP)
    slowed = samples.throttle_mask & HEAT_OR_POWER_FAULTS != 0
    slowed |= is_capped & state.power_limit_is_lowered
    if not slowed.any() or slowed.mean() < _LEAST_THROTTLED_SHARE:
        return None
    lost_share = np.nan_to_num(drop[slowed], nan=1).clip(0).sum() / len(samples)
    return Throttled(samples.take(slowed), float(slowed.mean()), float(lost_share))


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
