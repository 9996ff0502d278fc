"""Steps take longer than they did at first."""

from dataclasses import dataclass, replace
from typing import Self

from nbprof.analysis.findings.cost import Cost
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.device_usage import throttled_samples
from nbprof.analysis.time.line_growth import LineGrowth, Traced, line_growth
from nbprof.analysis.time.trends import Change
from nbprof.model.timed import TimeRange
from nbprof.units import duration

_LEAST_PART_FROM_CLOCKS = 0.5


@dataclass(frozen=True)
class Slowdown(Rule):
    name, tier = "slowdown", Tier.TREND
    needs_idle_time = is_about_time = False
    explained_by = ("no-kv-cache", "growing-tensor", "recompile")

    first_ns: int
    last_ns: int
    growth: LineGrowth | None
    is_starved: bool
    throttling: str | None
    """Its reasons, in words."""
    late_step: int | None
    """One to trace from, if none of the slow ones was traced."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        course, totals = process.course, process.course.figures
        if not (change := course.after_trace or course.in_trace):
            return None
        first_ns, last_ns = round(change.first.typical_ns), round(change.last.typical_ns)
        if course.after_trace and totals.first_step_ns:
            first_ns = totals.first_step_ns
        throttling = _throttling(process, change)
        growth = None if change.is_from_waiting or throttling else _growth(process)
        is_unseen = not (course.in_trace or process.later) and totals.steps
        late_step = int(0.9 * (totals.steps or 0)) if is_unseen else None
        cost = Cost(line=growth.line if growth else None)
        return cls(cost, first_ns, last_ns, growth, change.is_from_waiting, throttling, late_step)

    def describe(self, program: Program) -> Wording:
        message = (
            f"Steps are {self.last_ns / (self.first_ns or 1):.1f}x slower than at first, going "
            f"from {duration(self.first_ns)} to {duration(self.last_ns)}."
        )
        cause, advice = self._cause()
        return Wording("Steps get slower as the run goes on", f"{message} {cause}".strip(), advice)

    def _cause(self) -> tuple[str, str]:
        if self.throttling:
            return (
                f"The GPU has become throttled: {self.throttling}.",
                "Check its cooling and power, or on a hosted machine try a new runtime.",
            )
        if self.is_starved:
            return (
                "Most of the difference is spent waiting for a CPU core.",
                "Look for other processes, or workers, that have piled up.",
            )
        if growth := self.growth:
            times = f"from {duration(growth.first_ns)} to {duration(growth.last_ns)}"
            return (
                f"In the traced steps, line {growth.line.line} grew {times}"
                f"{' on the GPU' * growth.on_gpu}.",
                "Look for something that it uses and that grows, such as a list of results.",
            )
        if self.late_step:
            return "", f"To see why, compare with a trace from `--skip {self.late_step} --steps 5`."
        return "", "Look for something that grows with each step, such as a list or a graph."


def _growth(process: ProcessAnalysis) -> LineGrowth | None:
    """Set the first traced steps against the last, which a later trace has if there is one."""
    steady = process.course.steady
    tenth = max(len(steady) // 10, 3)
    first = Traced(process, steady[:tenth])
    if process.later:
        return line_growth(first, Traced(process.later[-1], process.later[-1].course.steady))
    return line_growth(first, Traced(process, steady[-tenth:])) if process.course.in_trace else None


def _throttling(process: ProcessAnalysis, change: Change) -> str | None:
    """Say why the GPU was throttled at the end, if it was not at first and lost enough by it."""
    devices, wall_ns = process.trace.devices, process.trace.wall_ns
    if devices.samples is None:
        return None
    index = next(iter(process.accounted_devices), 0)
    ranges = (
        TimeRange(0, wall_ns // 10),
        TimeRange(wall_ns - int(change.last.total_ns.sum()), wall_ns),
    )
    parts = (replace(devices, samples=devices.samples.during(each)) for each in ranges)
    early, late = (throttled_samples(each, index) for each in parts)
    is_enough = late and late.lost_share >= _LEAST_PART_FROM_CLOCKS * (1 - 1 / change.ratio)
    return late.reasons_in_words if late and is_enough and not early else None
