"""The statistics of rounds, on made-up times."""

import math
from collections import Counter

import numpy as np
import pytest

from nbprof.experiments.rounds import FEWEST_ROUNDS, Median, in_turn, paired_ratio


def test_too_few_rounds_give_no_interval_and_no_verdict():
    few = FEWEST_ROUNDS - 1
    assert paired_ratio([1] * few, [2] * few) == (Median(0.5, None), "unclear")
    assert paired_ratio([1] * FEWEST_ROUNDS, [2] * 9) == (Median(0.5, (0.5, 0.5)), "faster")


@pytest.mark.parametrize(("count", "interval"), [(7, (1, 7)), (20, (4, 17)), (40, (12, 29))])
def test_the_interval_is_that_of_the_sign_test(count, interval):
    assert Median.of(range(count, 0, -1)).interval == interval


@pytest.mark.parametrize("rounds", [FEWEST_ROUNDS, 40])
@pytest.mark.parametrize(("factor", "verdict", "least"), [(1, "unclear", 97), (1.25, "slower", 90)])
def test_drift_that_rivals_share_cancels(rounds, factor, verdict, least):
    random = np.random.default_rng(0)

    def judged():
        drift = np.exp(random.normal(0, 0.2, rounds).cumsum())
        first, second = drift * random.lognormal(0, 0.05, (2, rounds))
        return paired_ratio(factor * second, first)[1]

    assert Counter(judged() for _ in range(100))[verdict] >= least


def test_a_steady_speck_is_no_verdict():
    assert paired_ratio([101] * 40, [100] * 40)[1] == "unclear"


@pytest.mark.parametrize("count", [1, 2, 3])
def test_every_order_of_a_few_rivals_comes_up(count):
    orders = {tuple(in_turn(range(count), number)) for number in range(1, FEWEST_ROUNDS + 1)}
    assert len(orders) == math.factorial(count)
