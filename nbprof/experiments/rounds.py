"""Running rivals in turns, and judging them by the rounds.

A machine's speed drifts, so the calls of one turn are not independent, and the turn is the sample.
The intervals are those of the sign test, which assume nothing about the noise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from nbprof.analysis.comparison.verdict import Verdict, verdict_of

FEWEST_ROUNDS = 7
"""Rivals that are alike come in one order in all of these once in 64 tries."""
_TAIL = 0.005
"""The chance that the true median lies beyond one end of an interval, given enough rounds."""
_LEAST_CHANGE = 1.02
"""Copies of one piece of code differ this much for good, as by where they lie in memory."""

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


def paired_ratio(times: Sequence[float], baseline: Sequence[float]) -> tuple[Median, Verdict]:
    """Divide the times of each round that both finished, and judge the first by that."""
    ratio = Median.of([own / (other or 1) for own, other in zip(times, baseline, strict=False)])
    low, high = ratio.interval or (1, 1)
    return ratio, verdict_of((low / _LEAST_CHANGE, high * _LEAST_CHANGE))
