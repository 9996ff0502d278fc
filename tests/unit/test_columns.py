"""The quick operations on columns agree with the plain ways of doing them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nbprof.model.columns import NONE, distinct_rows, nesting_order, stable_order
from nbprof.model.intervals import Intervals

PAIRS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=12)


def columns_of(pairs):
    return np.array(pairs, np.int64).reshape(-1, 2).T


def intervals_of(pairs):
    start_ns, duration_ns = columns_of(pairs)
    return Intervals.union(start_ns, start_ns + duration_ns)


def instants_in(intervals):
    return {
        t for span in zip(intervals.start_ns, intervals.end_ns, strict=True) for t in range(*span)
    }


@given(st.lists(st.sampled_from([0, 1, 255, 256, 65_535, 65_536, 2**40])))
def test_a_stable_order(numbers):
    expected = sorted(range(len(numbers)), key=numbers.__getitem__)
    assert stable_order(np.array(numbers, np.int64)).tolist() == expected


@given(PAIRS)
def test_spans_nest_by_start_and_then_by_length(pairs):
    start_ns, duration_ns = columns_of(pairs) // 4
    end_ns = start_ns + duration_ns
    assert nesting_order(start_ns, end_ns).tolist() == np.lexsort((-end_ns, start_ns)).tolist()


@given(st.lists(st.tuples(st.integers(NONE, 2), st.sampled_from([NONE, 0, 10**6]))))
def test_distinct_rows_are_numbered_in_order(rows):
    number, examples = distinct_rows(*columns_of(rows))
    distinct = sorted(set(rows))
    assert [distinct[each] for each in number] == rows
    assert [rows[each] for each in examples] == distinct


@given(PAIRS, PAIRS)
def test_an_intersection_holds_the_instants_in_both(ours, theirs):
    ours, theirs = intervals_of(ours), intervals_of(theirs)
    both = ours.intersection(theirs)
    assert instants_in(both) == instants_in(ours) & instants_in(theirs)
    assert (both.duration_ns > 0).all()


@given(PAIRS, st.integers(-1, 40))
def test_what_intervals_hold_before_and_at_an_instant(pairs, time_ns):
    intervals = intervals_of(pairs)
    expected = sum(t < time_ns for t in instants_in(intervals))
    assert intervals.covered_before(np.array([time_ns])).tolist() == [expected]
    assert intervals.holds(np.array([time_ns])).tolist() == [time_ns in instants_in(intervals)]
