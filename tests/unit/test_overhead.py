"""What tracing added, from made-up times at which steps ended."""

from dataclasses import replace

import pytest

from nbprof.capture.overhead import HookCounts, PaceLog, overhead_of
from nbprof.model.trace import Overhead, Provenance
from tests.support.traces import document, operator, read

MS = 1_000_000
TRACE = read(document([operator("aten::mm", 10_000 * n, 10_000) for n in range(100)]))  # 1 s.


def paces(before=(), traced=(), after=()):
    """Log steps of these lengths in milliseconds. Stopping the trace takes a second."""
    log, now_ns = PaceLog(), 0

    def run(lengths_ms, first=1):
        nonlocal now_ns
        for count, length_ms in enumerate(lengths_ms, first):
            now_ns += length_ms * MS
            log.add(count, now_ns)

    run(before)
    log.begin_tracing()
    run(traced)
    now_ns += 1000 * MS
    log.end_tracing(now_ns)
    run(after, len(traced) + 1)
    return log


def overhead(pace, trace=TRACE, speed_ns=10, **hook):
    return overhead_of(trace, HookCounts(**hook), pace, speed_ns)


@pytest.mark.parametrize(
    ("pace", "added_ms"),
    [
        (paces(traced=[15] * 8, after=[10] * 5), 8 * 5),
        (paces(before=[12] * 5, traced=[15] * 8), 8 * 3),
        (paces(before=[12] * 5, traced=[15] * 8, after=[10] * 5), 8 * 5),
        (paces(traced=[90, 15, 15, 70, 15, 15], after=[10, 10, 60, 10, 10]), 6 * 5),
        (paces(traced=[10] * 8, after=[15] * 5), 0),
        (paces(traced=[400] * 8, after=[1] * 5), 1000),
    ],
    ids=["after", "before", "after, given both", "outliers", "not negative", "within the trace"],
)
def test_overhead_is_the_traced_steps_less_the_untraced(pace, added_ms):
    assert overhead(pace) == Overhead(added_ms * MS, "measured", 0)


@pytest.mark.parametrize(
    "pace",
    [
        paces(traced=[15] * 8),
        paces(traced=[15] * 3, after=[10] * 8),
        paces(traced=[15] * 8, after=[10] * 3),
        paces(traced=[15] * 8, after=[400, 10, 10, 10, 10]),
    ],
    ids=["none untraced", "too few traced", "too few untraced", "a later loop"],
)
def test_with_too_few_steps_it_is_estimated(pace):
    assert overhead(pace) == overhead(PaceLog())
    assert overhead(pace).method == "estimated"


def test_a_runs_own_slowdown_is_not_taken_for_overhead():
    assert overhead(paces(before=range(10, 18), traced=range(18, 26))).method == "estimated"
    assert overhead(paces(traced=range(10, 18), after=range(18, 26))).method == "estimated"


def test_only_the_steps_before_the_trace_also_paid_for_the_hook():
    before, after = paces([10] * 5, [10] * 8), paces([], [10] * 8, [10] * 5)
    assert overhead(before, hot_code_ns=MS).added_ns == MS
    assert overhead(after, hot_code_ns=MS).added_ns == 0
    assert overhead(before, calls=1000).added_ns > overhead(after, calls=1000).added_ns == 0


def test_the_estimate_grows_with_what_was_recorded_and_the_machines_slowness():
    plain = overhead(PaceLog())
    assert plain.added_ns > 0
    assert overhead(PaceLog(), speed_ns=20).added_ns == 2 * plain.added_ns
    with_shapes = replace(TRACE, provenance=Provenance(options=("--shapes",)))
    assert overhead(PaceLog(), with_shapes).added_ns > plain.added_ns
    with_lines = overhead(PaceLog(), boundaries=1000)
    assert with_lines.in_python_ns == with_lines.added_ns - plain.added_ns > 0


def test_timing_ends_after_ten_steps_or_the_time_of_twenty():
    end_ns = (8 * 15 + 1000) * MS
    assert not paces(traced=[15] * 8, after=[1] * 10).is_complete(end_ns + 20 * 15 * MS)
    assert paces(traced=[15] * 8, after=[1] * 11).is_complete(end_ns + 11 * MS)
    assert paces(traced=[15] * 8).is_complete(end_ns + 20 * 15 * MS + 1)
