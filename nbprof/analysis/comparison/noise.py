"""How far a ratio of two runs' times can be trusted.

Each kind of evidence gives an interval around the measured ratio. All of them hold, so the
narrowest end on each side counts. Widths are half-widths, on a log scale.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbprof.analysis.comparison.run_figures import RunFigures
from nbprof.analysis.time.window import FEWEST_STEADY_STEPS
from nbprof.model.columns import Ints

_DRIFT = 0.12
"""The usual drift between two runs of the same code, which no number of repeats can reveal."""
_GPU_DRIFT = 0.04
"""The same for kernels on one GPU, beyond any difference that its sampled clock shows."""
_BRIEF_TIMING, _LONG_TIMING = math.log(2.1), math.log(1.6)
"""The noise assumed for a single timing. Identical code has differed so on a busy machine."""
_SHORTEST_TIMING_NS, _LONG_TIMING_NS = 10_000_000, 100_000_000
_FEWEST_KERNELS = 10
_LEAST_REPEATED_SHARE = 0.5
_STANDARD_ERRORS = 1.96
_BLOCKS = 4


class Margin(NamedTuple):
    """How far the true ratio may lie below and above the measured one."""

    below: float
    above: float
    is_timed_once: bool = False


@dataclass(frozen=True)
class Timing:
    """The time of one run that is being compared."""

    run: RunFigures
    ns: float
    steady_ns: Ints
    """The steady steps in it."""
    units: float = 1
    """How many samples, tokens or cells that time is for."""


class Noise:
    def __init__(self, percent: float | None) -> None:
        """`percent` is the user's own figure, which replaces every assumed one."""
        self._given = None if percent is None else math.log1p(percent / 100)

    def of_single_timings(self, before: Timing, after: Timing) -> Margin | None:
        width = self._single_timing(before.ns, after.ns)
        if width is None:
            return None
        return _with_core_waits(Margin(width, width, is_timed_once=True), before.run, after.run)

    def of_totals(self, before: Timing, after: Timing) -> Margin | None:
        if not (before.ns and after.ns):
            return None
        by_clock = self._of_steps(before, after) or self.of_single_timings(before, after)
        if by_clock is None:
            return None
        runs = before.run, after.run
        sharper = self._of_repeated_lines(*runs), self._of_gpu(*runs)
        below, above, _ = map(min, zip(by_clock, *filter(None, sharper), strict=True))
        return by_clock if (below, above) == by_clock[:2] else Margin(below, above)

    def of_median_steps(self, before: RunFigures, after: RunFigures) -> Margin | None:
        paces_ns = before.steady_ns, after.steady_ns
        if min(map(len, paces_ns)) >= FEWEST_STEADY_STEPS:
            width, is_once = self._with_drift(*map(_error_of_median, paces_ns)), False
        elif (once := self._single_timing(*map(float, map(np.median, paces_ns)))) is not None:
            width, is_once = once, True
        else:
            return None
        return _with_core_waits(Margin(width, width, is_once), before, after)

    def _of_steps(self, before: Timing, after: Timing) -> Margin | None:
        timings, once = (before, after), self._single_timing(before.ns, after.ns)
        if min(len(each.steady_ns) for each in timings) < FEWEST_STEADY_STEPS:
            return None
        errors = [_error_of_sum(each.steady_ns) / each.ns for each in timings]
        share_once = max(0, min(1 - each.steady_ns.sum() / each.ns for each in timings))
        width = math.hypot(self._with_drift(*errors), share_once * (once or _BRIEF_TIMING))
        if once == _LONG_TIMING:
            width = min(width, once)
        return _with_core_waits(Margin(width, width), before.run, after.run)

    def _of_repeated_lines(self, before: RunFigures, after: RunFigures) -> Margin | None:
        """Use the lines' typical runs, which other processes hardly disturb if they are short.

        They miss rare slow runs, so the interval spans both their ratio and the measured one.
        """
        old, new = before.typical, after.typical
        if not (old and new) or min(old.repeated_share, new.repeated_share) < _LEAST_REPEATED_SHARE:
            return None
        shift = math.log(new.share / old.share)
        once = 1 - min(old.repeated_share, new.repeated_share)
        width = math.hypot(self._with_drift(), once * _BRIEF_TIMING)
        # Any wait for a core that the slow runs cannot hold was in the typical ones.
        old_wait, new_wait = (
            max(0, math.log(typical.share) - math.log1p(-run.core_wait_share))
            for run, typical in ((before, old), (after, new))
        )
        below, above = width - shift + new_wait, width + shift + old_wait
        return Margin(max(below, width / 2), max(above, width / 2))

    def _of_gpu(self, old: RunFigures, new: RunFigures) -> Margin | None:
        """The host's noise can only have added idle time, and kernels' times are steady."""
        if min(old.kernel_count, new.kernel_count) < _FEWEST_KERNELS or old.devices != new.devices:
            return None
        if not (old.busy_share and new.busy_share):
            return None
        drift = _GPU_DRIFT if old.options is not None and new.options is not None else _DRIFT
        if old.clock_mhz and new.clock_mhz:
            drift += abs(math.log(new.clock_mhz / old.clock_mhz))
        drift = drift if self._given is None else self._given
        return Margin(drift - math.log(new.busy_share), drift - math.log(old.busy_share))

    def _with_drift(self, *errors: float) -> float:
        drift = _DRIFT if self._given is None else self._given
        return math.hypot(drift, *(_STANDARD_ERRORS * error for error in errors))

    def _single_timing(self, *times_ns: float) -> float | None:
        if max(times_ns) < _SHORTEST_TIMING_NS:
            return None
        if self._given is not None:
            return self._given
        return _LONG_TIMING if max(times_ns) >= _LONG_TIMING_NS else _BRIEF_TIMING


def _with_core_waits(margin: Margin, before: RunFigures, after: RunFigures) -> Margin:
    """Allow for each run's wait for a core, which other processes may or may not have caused."""
    old, new = (-math.log1p(-run.core_wait_share) for run in (before, after))
    return margin._replace(below=margin.below + new, above=margin.above + old)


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
