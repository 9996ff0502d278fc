"""A step is an iteration of the loop. In the signs, "." is a batch and a letter an update."""

import pytest

from nbprof.steps import StepCounter, StepCounts


def counter_after(signs):
    counter = StepCounter()
    for sign in signs:
        counter.begin_batch() if sign == "." else counter.update(sign)
    return counter


@pytest.mark.parametrize(
    ("signs", "ends"),
    [
        ("aaaa", [1, 2, 3, 4]),
        ("..a..a..a", [1, 2, 3]),
        (".dg.dg.dg", [2, 4, 6]),
        (".aa.aa.aa.", [2, 4, 6]),
        (".d.d.dg.d.", [1, 2, 4, 5]),
        ("dddgdddg", [4, 8]),
        ("gdgdgd", [2, 4, 6]),
        ("aaabbb", [1, 2, 3, 4, 5, 6]),
        (".aaaa.", [1, 2, 3, 4]),
        ("aaa....aaa....", [1, 2, 3, 4, 5, 6]),
        ("abcdefghijk", list(range(1, 12))),
    ],
)
def test_updates_are_grouped_into_iterations(signs, ends):
    counter = counter_after(signs)
    assert counter.ends_since(0) == ends
    assert counter.count == len(ends)


def test_a_step_that_is_under_way_does_not_count():
    assert [counter_after(signs).count for signs in ("dgdgd", "dgdgdg", ".dg.dg.d")] == [2, 3, 2]


def test_the_rest_of_a_step_that_began_before_tracing_joins_the_next():
    counter = counter_after("dddgdddgdddg")
    assert counter.ends_since(2) == [8, 12]
    assert counter.count_since(StepCounts(updates=2)) == 2
