"""The GPU lowered its clocks while it was working."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.device_usage import HEAT_OR_POWER_FAULTS, throttled_samples
from nbprof.analysis.time.causes import Cause
from nbprof.model.state import DeviceState, throttle_words
from nbprof.units import percent

_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Throttling(Rule):
    name, label = "throttling", "throttled"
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
        throttled = throttled_samples(trace.devices, device)
        if not throttled or device not in process.devices:
            return None
        account, slow = process.account, throttled.samples
        computing = account.has(Cause.COMPUTE) & (account.device == device)
        if throttled.lost_share * process.breakdown.busy_share < _LEAST_SHARE:
            return None
        cost = cost_of(process, computing, fraction=throttled.lost_share)
        cost = replace(cost, ns_by_line={}, worst_ns=(int(slow.time_ns[0]), int(slow.time_ns[-1])))
        return cls(
            cost, state, device, throttled.share, slow.sm_clock_mhz.mean(), throttled.reasons
        )

    def describe(self, program: Program) -> Wording:
        state, clock = self.state, ""
        if state.max_sm_clock_mhz and np.isfinite(self.mean_mhz):
            clock = f", at {self.mean_mhz:.0f} of {state.max_sm_clock_mhz} MHz"
        remedy = "check its cooling and power supply"
        if not self.reasons & HEAT_OR_POWER_FAULTS:
            limit, default = state.power_limit_watts, state.default_power_limit_watts
            remedy = f"raise its power limit from {limit:.0f} W to the default {default:.0f} W"
        return Wording(
            "The GPU is throttled",
            f"GPU {self.device} was throttled in {percent(self.share_of_samples, 1)} of its busy "
            f"samples{clock}: {', '.join(throttle_words(self.reasons))}.",
            f"If the machine is yours, {remedy}. On a hosted one, a new runtime may get another "
            "GPU. Timings from this run understate what the GPU can do.",
            brief="on time lost to throttling",
        )
