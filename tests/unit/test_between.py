from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbprof
from nbprof.model.allocations import Allocations
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from tests.support.made_up import marked_trace, small_profile, small_trace
from tests.support.traces import kernel, launch, profile_from, profile_of, samples_of, trace_of


def test_a_range_has_its_own_clock_and_cuts_what_crosses_it():
    figures = small_profile().between(50_000, 300_000).to_dict()
    assert (figures["wall_ns"], figures["traced_ns"]) == (250_000, 250_000)
    assert [(k["name"], k["total_ns"]) for k in figures["kernels"]] == [("gemm", 100_000)]
    (line,) = figures["lines"]
    assert (line["line"], line["hits"], line["cpu_ns"], line["gpu_ns"]) == (2, 0, 250_000, 100_000)


@given(st.integers(0, 1_000_000))
def test_two_halves_add_up_and_neither_seems_to_have_lost_records(middle_ns):
    whole = small_profile()
    halves = [whole.between(0, middle_ns), whole.between(middle_ns, 1_000_000)]
    assert sum(half.kernels.total_ns.sum() for half in halves) == 400_000
    assert sum(half.lines.self_cpu_ns.sum() for half in halves) == 1_000_000
    assert sum(half.lines.hits.sum() for half in halves) == 2
    for half in halves:
        assert half.to_dict()["gpu_trace"]["launches_without_activity"] == 0
        assert "nbprof-report" in half._repr_html_()


def test_a_lost_record_stays_lost():
    profile = profile_of(launch(1, 0), kernel("k", 1, 5, 5), launch(2, 20), launch(3, 90))
    assert profile.between(0, 50_000).to_dict()["gpu_trace"]["status"] == "partial"


def test_samples_and_allocations_move_with_the_clock():
    times = np.array([100, 500, 900]) * 1000
    allocations = Allocations(**{field.name: times for field in fields(Allocations)})
    trace = replace(small_trace(), samples=samples_of(times / 1e9), allocations=allocations)
    part = trace_of(profile_from(trace).between(400_000, 800_000))
    assert part.samples.time_ns.tolist() == part.allocations.time_ns.tolist() == [100_000]
    assert part.origin_ns == trace.origin_ns + 400_000


def test_marks_move_with_the_clock_too():
    part = trace_of(profile_from(marked_trace()).between(400_000, 800_000))
    assert part.step_marks == (StepMark(100_000),)
    assert [signpost.time_ns for signpost in part.signposts] == [350_000]
    assert [(each.start_ns, each.duration_ns) for each in part.compiles] == [(0, 50_000)]


def test_folded_lines_are_left_out_with_a_warning():
    trace = small_trace()
    stacks = replace(
        trace.line_log.stacks, folded_ns=np.array([7, 7]), folded_hits=np.array([1, 1])
    )
    part = profile_from(replace(trace, line_log=replace(trace.line_log, stacks=stacks))).between(
        0, 1000
    )
    assert part.lines.cpu_ns.tolist() == [1000]
    assert "lower bounds" in " ".join(part.to_dict()["notes"])


def test_an_untraced_range_is_not_called_idle():
    trace = replace(small_trace(), traced=Intervals.union([0, 800_000], [710_000, 1_000_000]))
    assert str(profile_from(trace).between(720_000, 790_000)).startswith("Nothing was traced")


@pytest.mark.parametrize("range_ns", [(5, 1), (0, float("nan"))])
def test_a_bad_range_raises(range_ns):
    with pytest.raises(nbprof.Error, match="range"):
        small_profile().between(*range_ns)
