"""The GPU lowered its clocks while it was working."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import ALL_TRACED_TIME, Cost, cost_of_work
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.device_usage import in_use
from nbprof.model.columns import NONE
from nbprof.model.state import POWER_CAP, DeviceState, throttle_words
from nbprof.units import percent

_LEAST_SHARE = 0.05
_LEAST_SAMPLES_SHARE = 0.10
_FAULTS = 0x8 | 0x20 | 0x40 | 0x80
_LEAST_POWER_CAP_DROP = 0.3
"""The clock drop at which a lowered power limit counts. The default limit is never a fault."""


@dataclass(frozen=True)
class Throttling(Rule):
    name = "throttling"
    needs_idle_time = is_about_time = False

    state: DeviceState
    device: int
    share_of_samples: float
    mean_mhz: float
    reasons: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        sampled = (row.device for row in process.device_usage if not row.withheld)
        found = filter(None, (cls._measure(process, device) for device in sampled))
        return max(found, key=lambda each: each.cost.total_ns, default=None)

    @classmethod
    def _measure(cls, process: ProcessAnalysis, device: int) -> Self | None:
        trace, state = process.trace, process.trace.devices.state_of(device)
        assert trace.devices.samples is not None
        samples = in_use(trace.devices.samples)
        samples = samples.take((samples.device == device) & (samples.throttle_mask != NONE))
        drop = 1 - samples.sm_clock_mhz / (state.max_sm_clock_mhz or np.nan)
        is_capped = (samples.throttle_mask & POWER_CAP != 0) & (drop >= _LEAST_POWER_CAP_DROP)
        slowed = (samples.throttle_mask & _FAULTS != 0) | (is_capped & state.power_limit_is_lowered)
        is_frequent = slowed.any() and slowed.mean() >= _LEAST_SAMPLES_SHARE
        if not is_frequent or device not in process.devices:
            return None

        lost_share = np.nan_to_num(drop[slowed], nan=1).clip(0).sum() / len(samples)
        lost_ns = int(process.devices[device].busy.total_ns * lost_share)
        slow = samples.take(slowed)
        cost = Cost(
            ns=lost_ns,
            window_ns=trace.traced.total_ns,
            window_name=ALL_TRACED_TIME,
            total_ns=lost_ns,
            line=cost_of_work(process, trace.device_column() == device).line,
            worst_ns=(int(slow.time_ns[0]), int(slow.time_ns[-1])),
        )
        if not cost.reaches(_LEAST_SHARE):
            return None
        reasons = int(np.bitwise_or.reduce(slow.throttle_mask))
        return cls(cost, state, device, slowed.mean(), slow.sm_clock_mhz.mean(), reasons)

    def describe(self, program: Program) -> Wording:
        state, clock = self.state, ""
        if state.max_sm_clock_mhz and np.isfinite(self.mean_mhz):
            clock = f", at {self.mean_mhz:.0f} of {state.max_sm_clock_mhz} MHz"
        remedy = "check its cooling and power supply"
        if not self.reasons & _FAULTS:
            limit, default = state.power_limit_watts, state.default_power_limit_watts
            remedy = f"raise its power limit from {limit:.0f} W to the default {default:.0f} W"
        return Wording(
            f"GPU {self.device} was throttled in {percent(self.share_of_samples, 1)} of its busy "
            f"samples{clock}: {', '.join(throttle_words(self.reasons))}.",
            f"If the machine is yours, {remedy}. On a hosted one, a new runtime may get another "
            "GPU. Timings from this run understate what the GPU can do.",
        )
