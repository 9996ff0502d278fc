"""Judging whether a run was faster than another, allowing for timing noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from nbprof.analysis.comparison.run_figures import RunFigures
from nbprof.analysis.time.window import FEWEST_STEADY_STEPS
from nbprof.model.columns import Ints

Verdict: TypeAlias = Literal["faster", "slower", "unclear"]
Measure: TypeAlias = Literal["total", "after_warmup", "step", "sample", "token"]

# Half-widths of an interval, on a log scale.
_DRIFT = 0.12
"""The usual drift between two runs of the same code, which no number of steps can reveal."""
_SHORT_TIMING, _LONG_TIMING = math.log(2.1), math.log(1.6)
"""The noise assumed for a single timing. Identical code has differed so on a busy machine."""
_SHORTEST_TIMING_NS, _LONG_TIMING_NS = 10_000_000, 1_000_000_000
_STANDARD_ERRORS = 1.96
_BLOCKS = 4


@dataclass(frozen=True)
class Estimate:
    """One measure of both runs."""

    measure: Measure
    before_ns: float
    after_ns: float
    half_width: float | None
    """None if the runs cannot be judged by it."""

    @property
    def ratio(self) -> float | None:
        return self.after_ns / self.before_ns if self.before_ns and self.after_ns else None

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.ratio is None or self.half_width is None:
            return None
        return self.ratio / math.exp(self.half_width), self.ratio * math.exp(self.half_width)

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval or (1, 1)
        return "slower" if low > 1 else "faster" if high < 1 else "unclear"


class Judge:
    """Chooses the measure that is about the whole code, and estimates its noise."""

    def __init__(self, before: RunFigures, after: RunFigures, noise_percent: float | None) -> None:
        self._runs = before, after
        self._noise = None if noise_percent is None else math.log1p(noise_percent / 100)
        self._is_cut = before.truncated or after.truncated

    @property
    def total(self) -> Estimate:
        before_ns, after_ns = (run.wall_ns if self._is_cut else run.total_ns for run in self._runs)
        return Estimate("total", before_ns, after_ns, self._single_timing(before_ns, after_ns))

    @property
    def step(self) -> Estimate | None:
        paces_ns = [run.steady_ns for run in self._runs]
        if not all(map(len, paces_ns)):
            return None
        before_ns, after_ns = (float(np.median(each)) for each in paces_ns)
        width = self._single_timing(before_ns, after_ns)
        if min(map(len, paces_ns)) >= FEWEST_STEADY_STEPS:
            width = self._with_drift(*map(_error_of_median, paces_ns))
        return Estimate("step", before_ns, after_ns, width)

    def decide(self) -> tuple[Estimate, str | None]:
        """Return the estimate behind the verdict and, if there can be none, the reason."""
        estimate, obstacle = self._choose()
        for which, run in zip(("first", "second"), self._runs, strict=True):
            if run.error:
                ending = (
                    "was interrupted" if run.error == "KeyboardInterrupt" else f"raised {run.error}"
                )
                obstacle = f"the {which} run {ending}"
        if not obstacle and estimate.interval is None:
            obstacle = "there is too little time to judge by"
        return replace(estimate, half_width=None) if obstacle else estimate, obstacle

    def _choose(self) -> tuple[Estimate, str | None]:
        before, after = self._runs
        total, step = self.total, self.step
        if step is None and self._is_cut:
            return total, "a run was only partly traced, and has no steps to compare"
        if step is None:
            return self._after_warmup(0, 0), None
        if per_item := self._per_item():
            return per_item, None
        if self._is_cut:  # The untraced rest has no steps to count, but it can contradict.
            is_opposed = {total.verdict, step.verdict} == {"faster", "slower"}
            estimate = step if len(before.steps) != len(after.steps) else self._equal_steps()
            return estimate, "the steps and the total disagree" if is_opposed else None
        if len(before.steps) == len(after.steps):
            return self._equal_steps(), None
        total = self._after_warmup(before.warmups, after.warmups)
        if total.verdict != step.verdict:
            counts = f"{len(before.steps):,} steps and then {len(after.steps):,}"
            return total, f"the runs took {counts}, and the step and the total disagree"
        return min(total, step, key=lambda each: abs(math.log(each.ratio or 1))), None

    def _equal_steps(self) -> Estimate:
        warmups = max(run.warmups for run in self._runs)
        return self._after_warmup(warmups, warmups)

    def _per_item(self) -> Estimate | None:
        """Judge by the time for a sample or a token, if the runs cut their work differently."""
        measures: tuple[Measure, ...] = ("sample", "token")
        for measure in measures:
            old, new = counts = [
                [getattr(s, f"{measure}s") for s in run.steps] for run in self._runs
            ]
            warmups = [run.warmups for run in self._runs]
            sums = [sum(filter(None, each[n:])) for each, n in zip(counts, warmups, strict=True)]
            if all(sums) and old != new:
                time = self._after_warmup(*warmups)
                before_ns, after_ns = time.before_ns / sums[0], time.after_ns / sums[1]
                return Estimate(measure, before_ns, after_ns, time.half_width)
        return None

    def _after_warmup(self, *warmups: int) -> Estimate:
        """Compare all the time after these many steps of each run, first compiles aside."""
        pairs = list(zip(self._runs, warmups, strict=True))
        before_ns, after_ns = times_ns = [run.time_after_ns(count) for run, count in pairs]
        width = self._single_timing(before_ns, after_ns)
        paces_ns = [np.array([s.elapsed_ns for s in run.steps[n:] if s.steady]) for run, n in pairs]
        if min(map(len, paces_ns)) >= FEWEST_STEADY_STEPS and all(times_ns):
            errors = [_error_of_sum(each) / ns for each, ns in zip(paces_ns, times_ns, strict=True)]
            # What is not in a steady step was timed only once.
            once = min(1 - each.sum() / ns for each, ns in zip(paces_ns, times_ns, strict=True))
            by_steps = math.hypot(
                self._with_drift(*errors), max(once, 0) * (width or _SHORT_TIMING)
            )
            is_long = width is not None and max(times_ns) >= _LONG_TIMING_NS and self._noise is None
            width = min(by_steps, _LONG_TIMING) if is_long else by_steps
        is_whole = times_ns == [run.total_ns for run in self._runs] and not self._is_cut
        return Estimate("total" if is_whole else "after_warmup", before_ns, after_ns, width)

    def _with_drift(self, *errors: float) -> float:
        drift = _DRIFT if self._noise is None else self._noise
        return math.hypot(drift, *(_STANDARD_ERRORS * error for error in errors))

    def _single_timing(self, *times_ns: float) -> float | None:
        if max(times_ns) < _SHORTEST_TIMING_NS:
            return None
        if self._noise is not None:
            return self._noise
        return _LONG_TIMING if max(times_ns) >= _LONG_TIMING_NS else _SHORT_TIMING


def _error_of_sum(steps_ns: Ints) -> float:
    """Estimate the standard error of the steps' total time, allowing for slow spells."""
    blocks = [block.mean() for block in np.array_split(steps_ns, min(_BLOCKS, len(steps_ns)))]
    of_mean = max(steps_ns.std(ddof=1) / math.sqrt(len(steps_ns)), np.std(blocks))
    return float(of_mean * len(steps_ns))


def _error_of_median(steps_ns: Ints) -> float:
    """Estimate the standard error of the median step time, on a log scale.

    Steps are not independent, since a slow machine stays slow for a while, so the scatter between
    blocks of steps is a lower bound.
    """
    logs = np.log(steps_ns.clip(1))
    deviation = 1.4826 * np.median(np.abs(logs - np.median(logs)))
    if len(logs) < 2 * _BLOCKS:
        deviation = max(deviation, logs.std(ddof=1))
    independent = 1.2533 * deviation / math.sqrt(len(logs))
    blocks = [np.median(block) for block in np.array_split(logs, min(_BLOCKS, len(logs)))]
    return float(max(independent, np.std(blocks)))
