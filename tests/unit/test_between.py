from dataclasses import fields, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbprof
from nbprof.analysis.core.figures import sum_by_key
from nbprof.model.allocations import Allocations
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from tests.support.files import load_bytes, reloaded
from tests.support.made_up import marked_trace, small_profile, small_trace
from tests.support.ranks import rank_documents
from tests.support.traces import (
    Job,
    changed,
    kernel,
    launch,
    profile_from,
    profile_of,
    samples_of,
    trace_of,
)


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
    trace = changed(small_trace(), samples=samples_of(times / 1e9), allocations=allocations)
    part = trace_of(profile_from(trace).between(400_000, 800_000))
    assert (
        part.devices.samples.time_ns.tolist()
        == part.memory.allocations.time_ns.tolist()
        == [100_000]
    )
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
    part = profile_from(trace).between(720_000, 790_000)
    assert "Nothing was traced" in str(part)
    assert part.to_dict()["breakdown"] is None


@pytest.mark.parametrize("range_ns", [(5, 1), (0, float("nan"))])
def test_a_bad_range_raises(range_ns):
    with pytest.raises(nbprof.Error, match="range"):
        small_profile().between(*range_ns)


def test_work_keeps_the_operator_module_and_line_that_launched_it_before_the_range():
    part = small_profile().between(
        360_000, 400_000
    )  # The second line runs, under the first kernel.
    (work,) = part.events.to_dict("records")
    assert (work["name"], work["operator"], work["line"]) == ("gemm", "aten::mm", 2)
    assert work["module"] == "nn.Module: Linear_0"
    assert part.operators[["count", "cpu_ns", "gpu_ns"]].values.tolist() == [[0, 0, 40_000]]
    assert part.lines[["line", "cpu_ns", "gpu_ns"]].values.tolist() == [
        [2, 0, 40_000],
        [3, 40_000, 0],
    ]
    assert part.to_dict()["gpu_trace"]["activities_without_launch"] == 0


def syncing_job():
    job = Job()
    for _ in range(4):
        job.run(400)
        job.item()
        job.python(300)
        job.load(200)
    job.run(10)
    return job.profile()


@given(st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_the_parts_have_the_causes_and_operators_of_the_whole(shares):
    whole = syncing_job()
    edges_ns = [round(share * whole.to_dict()["wall_ns"]) for share in (0, *sorted(shares), 1)]
    parts = [whole.between(start_ns, end_ns)._analysis for start_ns, end_ns in pairwise(edges_ns)]
    idle = sum_by_key(device.idle_by_cause for part in parts for device in part.devices)
    assert idle == whole.to_dict()["devices"][0]["idle_by_cause"]
    assert idle["sync"] > 1_000_000
    assert sum(row.self_gpu_ns for part in parts for row in part.operators) == 1_610_000


@pytest.mark.parametrize("name", ["p.nbprof", "p.json"])
def test_a_saved_range_keeps_its_links(tmp_path, name):
    part = small_profile().between(100_000, 900_000).between(260_000, 300_000)
    assert part.to_dict() == small_profile().between(360_000, 400_000).to_dict()
    assert reloaded(part, tmp_path / name).to_dict() == part.to_dict()


def test_a_range_of_a_job_survives_a_file_for_each_rank(tmp_path):
    part = nbprof.merge(map(load_bytes, rank_documents())).between(30e6, 45e6)
    part.save(f"{tmp_path}/")
    again = nbprof.load(tmp_path).to_dict()
    assert (again["wall_ns"], again["operators"]) == (15e6, part.to_dict()["operators"])


def test_a_range_with_no_gpu_work_is_idle_for_the_cause_that_the_whole_gives():
    gap = small_profile().between(510_000, 590_000)
    (device,) = gap.to_dict()["devices"]
    assert (device["busy_ns"], device["idle_ns"]) == (0, 80_000)
    assert gap.lines.idle_ns.tolist() == [80_000]
    assert "The GPU was idle for 100%" in gap._repr_html_()


def left_out_of(profile):
    (process,) = profile._analysis.processes
    parts = process.window.left_out.items()
    return {why.value: spans.total_ns for why, spans in parts if spans.total_ns}


def test_steps_that_a_range_cuts_are_not_called_another_kind():
    job = Job()
    for _ in job.steps(8):
        job.run(10)
        job.python(971)
    whole = job.profile()
    start_ns = whole.steps.start_ns
    part = whole.between(start_ns[1] + 600_000, start_ns[6] + 300_000)
    assert part.steps.steady.sum() == 4
    assert left_out_of(part) == {"in steps that lie partly outside the range": 700_000}


def test_work_launched_before_a_range_is_not_said_to_precede_the_recording():
    job = Job()
    for _ in job.steps(8):
        job.run(1000)
    job.wait()
    whole = job.profile()
    start_ns = whole.steps.start_ns[2]
    part = whole.between(start_ns, whole.to_dict()["wall_ns"])
    backlog_ns = whole.steps.done_ns[1] - start_ns
    assert left_out_of(part)["on work launched before the range"] == backlog_ns
    assert "before the recording" not in " ".join(str(part).split())
