"""Running rivals in turns, and judging them by the rounds.

A machine's speed drifts, so the calls of one turn are not independent, and the turn is the sample.
The intervals are those of the sign test, which assume nothing about the noise. With too few rounds
for that, a ratio can have Student's instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import NamedTuple, TypeVar

from nbprof.analysis.comparison.verdict import Verdict, verdict_of

FEWEST_ROUNDS = 7
"""Rivals that are alike come in one order in all of these once in 64 tries."""
_TAIL = 0.005
"""The chance that the true median lies beyond one end of an interval, given enough rounds."""
_LEAST_CHANGE = 1.02
"""Copies of one piece of code differ this much for good, as by where they lie in memory."""
_STUDENTS_T = {2: 12.71, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571}
"""For a 95% interval, by the number of rounds."""

Rival = TypeVar("Rival")


class Median(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    """None if there were too few rounds."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Median:
        ordered, count = sorted(values), len(values)
        if count < FEWEST_ROUNDS:
            return cls(median(ordered), None)
        outside, ways = 0, 1 + count
        while ways / 2**count <= _TAIL:
            outside += 1
            ways += math.comb(count, outside + 1)
        return cls(median(ordered), (ordered[outside], ordered[-1 - outside]))


def in_turn(rivals: Sequence[Rival], round_number: int) -> list[Rival]:
    """Order one round, so that no rival always runs first or always follows the same one."""
    first = round_number // 2 % len(rivals) if rivals else 0
    order = [*rivals[first:], *rivals[:first]]
    return order[::-1] if round_number % 2 else order


def paired_ratio(
    times: Sequence[float], baseline: Sequence[float], has_long_rounds: bool = False
) -> tuple[Median, Verdict]:
    """Divide the times of each round that both finished, and judge the first by that.

    A long round averages over many calls, so that its noise is close to normal, and a few will do.
    """
    ratios = [own / (other or 1) for own, other in zip(times, baseline, strict=False)]
    is_few = has_long_rounds and len(ratios) in _STUDENTS_T
    ratio = _by_students_t(ratios) if is_few else Median.of(ratios)
    low, high = ratio.interval or (1, 1)
    return ratio, verdict_of((low / _LEAST_CHANGE, high * _LEAST_CHANGE))


def _by_students_t(ratios: Sequence[float]) -> Median:
    logs = list(map(math.log, ratios))
    middle, width = fmean(logs), _STUDENTS_T[len(logs)] * stdev(logs) / math.sqrt(len(logs))
    return Median(math.exp(middle), (math.exp(middle - width), math.exp(middle + width)))
