"""The GPU lowered its clocks while it was working."""

import numpy as np

from nbprof.analysis.devices import device_column
from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
from nbprof.analysis.usage import in_use
from nbprof.model.events import NONE
from nbprof.model.state import POWER_CAP, Device, throttle_words
from nbprof.units import percent

_LEAST_SHARE = 0.05
_LEAST_SAMPLES_SHARE = 0.10
_FAULTS = 0x8 | 0x20 | 0x40 | 0x80
_LEAST_POWER_CAP_DROP = 0.3
"""For a power limit that someone has lowered. The board's own limit is never a fault."""


def check(evidence: Evidence) -> Diagnosis | None:
    findings = (_check_device(evidence, row.device) for row in evidence.usage if not row.withheld)
    return max(filter(None, findings), key=lambda finding: finding.stake.total_ns, default=None)


def _check_device(evidence: Evidence, device: int) -> Diagnosis | None:
    trace = evidence.trace
    assert trace.samples is not None
    samples = in_use(
        trace.samples.take((trace.samples.device == device) & (trace.samples.throttle_mask != NONE))
    )
    devices = trace.state_after.devices if trace.state_after else ()
    state = next((each for each in devices if each.cuda_index == device), Device())
    top_mhz = state.max_sm_clock_mhz
    drop = 1 - samples.sm_clock_mhz / (top_mhz or np.nan)
    is_capped = (samples.throttle_mask & POWER_CAP != 0) & (drop >= _LEAST_POWER_CAP_DROP)
    is_faulty = samples.throttle_mask & _FAULTS != 0
    slowed = is_faulty | (is_capped & state.power_limit_is_lowered)
    if not slowed.any() or slowed.mean() < _LEAST_SAMPLES_SHARE:
        return None

    work = device_column(trace) == device
    lost_share = np.nan_to_num(drop[slowed], nan=1).clip(0).sum() / len(samples)
    lost_ns = int(evidence.busy_with(work).total_ns * lost_share)
    stake = Stake(
        total_ns=lost_ns,
        share=lost_ns / (trace.traced.total_ns or 1),
        line=evidence.work_stake(work).line,
        example_ns=(int(samples.time_ns[slowed][0]), int(samples.time_ns[slowed][-1])),
        is_of_all_time=True,
    )
    if not stake.reaches(_LEAST_SHARE):
        return None
    reasons = ", ".join(throttle_words(int(np.bitwise_or.reduce(samples.throttle_mask[slowed]))))
    mean_mhz = samples.sm_clock_mhz[slowed].mean()
    clock = f", at {mean_mhz:.0f} of {top_mhz} MHz" if top_mhz and np.isfinite(mean_mhz) else ""
    remedy, hint = "check its cooling and power supply", "check cooling, or try another GPU"
    if not is_faulty.any():
        limit, default = state.power_limit_watts, state.default_power_limit_watts
        remedy = f"raise its power limit from {limit:.0f} W to the default {default:.0f} W"
        hint = "its power limit was lowered"
    return Diagnosis(
        "throttling",
        stake,
        f"GPU {device} was throttled in {percent(slowed.mean(), 1)} of its busy samples{clock}: "
        f"{reasons}.",
        f"If the machine is yours, {remedy}. On a hosted one, a new runtime may get another GPU. "
        "Timings from this run understate what the GPU can do.",
        brief="lost to throttling",
        hint=hint,
        is_device_work=True,
    )
