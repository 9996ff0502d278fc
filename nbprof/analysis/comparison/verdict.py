"""Judging whether a run was faster than another: by which measure, and in which unit of work."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from nbprof.analysis.comparison.noise import Margin, Noise, Timing
from nbprof.analysis.comparison.run_figures import RunFigures
from nbprof.analysis.tables.throughput import Item, counted_steps

Verdict: TypeAlias = Literal["faster", "slower", "unclear"]
Measure: TypeAlias = Literal["total", "after_warmup", "step", "sample", "token"]
Unit: TypeAlias = Literal["cell", "step", "sample", "token"]

_SAME_WORK = 0.02
"""Counts this close are the same work, as when a last small batch is dropped."""


def verdict_of(interval: tuple[float, float] | None) -> Verdict:
    low, high = interval or (1, 1)
    return "slower" if low > 1 else "faster" if high < 1 else "unclear"


@dataclass(frozen=True)
class Estimate:
    """One measure of both runs."""

    measure: Measure
    before_ns: float
    after_ns: float
    margin: Margin | None
    """None if the runs cannot be judged by it."""

    @property
    def ratio(self) -> float | None:
        return self.after_ns / self.before_ns if self.before_ns and self.after_ns else None

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.ratio is None or self.margin is None:
            return None
        return self.ratio / math.exp(self.margin.below), self.ratio * math.exp(self.margin.above)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.interval)


@dataclass(frozen=True)
class Decision:
    estimate: Estimate
    """The one behind the verdict."""
    unit: Unit
    counts: tuple[int, ...] = (1, 1)
    """How many units each run did. Those of its warm-up count only if the unit is the cell."""
    obstacle: str | None = None
    """Why there can be no verdict, as a clause."""


class Judge:
    """Chooses the measure that is about the whole code, for the same work."""

    def __init__(self, before: RunFigures, after: RunFigures, noise_percent: float | None) -> None:
        self._runs, self._noise = (before, after), Noise(noise_percent)
        self._is_cut = before.truncated or after.truncated
        self._has_equal_steps = len(before.steps) == len(after.steps)
        self._warmups = [run.warmups for run in self._runs]
        if self._has_equal_steps:
            self._warmups = [max(self._warmups)] * 2

    @property
    def total(self) -> Estimate:
        times_ns = (run.wall_ns if self._is_cut else run.total_ns for run in self._runs)
        no_steps = np.zeros(0, np.int64)
        before, after = map(Timing, self._runs, times_ns, [no_steps] * 2)
        return Estimate("total", before.ns, after.ns, self._noise.of_single_timings(before, after))

    @property
    def step(self) -> Estimate | None:
        if not all(len(run.steady_ns) for run in self._runs):
            return None
        before_ns, after_ns = (float(np.median(run.steady_ns)) for run in self._runs)
        return Estimate("step", before_ns, after_ns, self._noise.of_median_steps(*self._runs))

    def decide(self) -> Decision:
        decision = self._choose()
        obstacle = decision.obstacle
        for which, run in zip(("first", "second"), self._runs, strict=True):
            if run.error:
                ending = (
                    "was interrupted" if run.error == "KeyboardInterrupt" else f"raised {run.error}"
                )
                obstacle = f"the {which} run {ending}"
        if not obstacle and decision.estimate.interval is None:
            obstacle = "the runs are too short to judge"
        if not obstacle:
            return decision
        return replace(
            decision, estimate=replace(decision.estimate, margin=None), obstacle=obstacle
        )

    def _choose(self) -> Decision:
        before, after = self._runs
        total, step = self.total, self.step
        if step is None and self._is_cut:
            obstacle = "a run was only partly traced, and has no steps to compare"
            return Decision(total, "cell", obstacle=obstacle)
        if step is None:
            return Decision(self._after_warmup(0, 0), "cell")
        if per_item := self._per_item():
            return per_item
        steps = tuple(len(run.steps) - run.warmups for run in self._runs)
        whole = self._after_warmup(*self._warmups)
        if self._is_cut:  # The untraced rest has no steps to count, but it can contradict.
            is_opposed = {total.verdict, step.verdict} == {"faster", "slower"}
            reason = "the steps and the total disagree" if is_opposed else None
            return Decision(whole if self._has_equal_steps else step, "step", steps, reason)
        if self._has_equal_steps:
            return Decision(whole, "step", steps)
        if _are_the_same(before.input_elements, after.input_elements):
            return Decision(self._after_warmup(0, 0), "cell")
        if whole.verdict != step.verdict:
            counts = f"{len(before.steps):,} steps and then {len(after.steps):,}"
            reason = f"the runs took {counts}, so their work may differ"
            return Decision(whole, "cell", obstacle=reason)
        if abs(math.log(step.ratio or 1)) < abs(math.log(whole.ratio or 1)):
            return Decision(step, "step", steps)
        return Decision(whole, "cell")

    def _per_item(self) -> Decision | None:
        """Judge by the time for a sample. Generated samples vary in length, so prefer tokens."""
        generates = any(step.kind == "decode" for run in self._runs for step in run.steps)
        items: dict[Literal["sample", "token"], Item] = {"sample": "samples", "token": "tokens"}
        for unit, item in reversed(items.items()) if generates else items.items():
            counts = tuple(run.count(item, run.warmups) for run in self._runs)
            if all(counts):
                is_same_work = _are_the_same(*(run.count(item) for run in self._runs))
                before, after = (
                    _time_for_items(run, item, warmups, is_same_work)
                    for run, warmups in zip(self._runs, self._warmups, strict=True)
                )
                margin = self._noise.of_totals(before, after)
                estimate = Estimate(unit, before.ns / before.units, after.ns / after.units, margin)
                return Decision(estimate, unit, counts)
        return None

    def _after_warmup(self, *warmups: int) -> Estimate:
        """Compare all the time after these many steps of each run, first compiles aside."""
        before, after = (
            Timing(run, run.time_after_ns(count), run.steady_after_ns(count))
            for run, count in zip(self._runs, warmups, strict=True)
        )
        is_whole = [before.ns, after.ns] == [run.total_ns for run in self._runs]
        measure: Measure = "total" if is_whole and not self._is_cut else "after_warmup"
        return Estimate(measure, before.ns, after.ns, self._noise.of_totals(before, after))


def _time_for_items(run: RunFigures, item: Item, warmups: int, is_same_work: bool) -> Timing:
    """Time the samples or tokens after the warm-up.

    They carry their share of the time outside the steps, unless one run has more to spread it over.
    """
    count = run.count(item, warmups)
    time_ns: float = run.time_in_ns(counted_steps(run.steps[warmups:], item))
    if is_same_work and count:
        time_ns += (run.time_after_ns(warmups) - time_ns) * count / run.count(item)
    return Timing(run, time_ns, run.steady_after_ns(warmups), count or 1)


def _are_the_same(before: int, after: int) -> bool:
    return before > 0 and math.isclose(before, after, rel_tol=_SAME_WORK)
