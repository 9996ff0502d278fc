"""A replay must predict the trace of the same made-up program, run with the change."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbprof
from nbprof.model.markers import StepMark
from nbprof.model.trace import Overhead
from nbprof.views.targets import CRITICAL_PATH_KEY
from nbprof.views.timeline.build import build_timeline
from tests.support.traces import Job, kernel, launch, profile_of
from tests.unit.test_rules import loop

actions = st.tuples(
    st.sampled_from(["python", "load", "gemm", "norm", "item"]), st.integers(2000, 9000)
)
factors = st.sampled_from([0.25, 1, 2])


def run(program, dataloader=1, host=1, gpu=1, gemm=1):
    job = Job()
    job.run(1)
    for action, us in program:
        if action == "python":
            job.python(us * host)
        elif action == "load":
            job.load(us * dataloader)
        elif action == "item":
            job.item()
        else:
            job.run(us * gpu * (gemm if action == "gemm" else 1), name=action)
    job.run(1, name="gemm")
    return job.profile(step_marks=(StepMark(1),))  # Otherwise the batches would be steps.


@settings(deadline=None)
@given(st.lists(actions, min_size=3, max_size=12), factors, factors, factors, factors)
def test_a_prediction_matches_the_changed_program(program, dataloader, host, gpu, gemm):
    before, after = run(program), run(program, dataloader, host, gpu, gemm)
    predicted = before.what_if(dataloader=dataloader, host=host, gpu=gpu, kernels={"GEMM": gemm})
    # The calls' own few microseconds are not scaled in the program.
    expected = after.to_dict()["breakdown"]["window_ns"]
    assert predicted.after_ns == pytest.approx(expected, abs=30_000 * (len(program) + 2))


def test_removing_the_loader_leaves_the_gpu_as_the_limit():
    profile = loop(lambda job, _: (job.run(6000), job.load(9000)))
    result = profile.what_if(dataloader=0)
    assert (result.before_ns, result.after_ns) == pytest.approx((9e6, 6e6), rel=0.06)
    assert (result.next_limit, profile.what_if(gpu=0.5).next_limit) == ("compute", "dataloader")
    assert result.range_ns[0] <= result.after_ns <= result.range_ns[1]
    text = " ".join(str(profile).split())
    assert "With no time in the DataLoader, a step would take about 6.00 ms" in text
    assert "A GPU twice as fast would save almost nothing." in text


def test_a_busy_gpu_would_gain_from_a_faster_one():
    assert "would save about 50% of each step" in loop(lambda job, _: job.run(6000))._report.window


def test_the_range_allows_for_tracing():
    overhead = Overhead(50 * 10**6, "estimated", 0)
    profile = loop(
        lambda job, _: (job.run(10), job.python(10_000), job.run(10)), options=(), overhead=overhead
    )
    assert profile.what_if(host=0.5).range_ns == pytest.approx((3.75e6, 5e6), rel=0.02)


@pytest.mark.parametrize(
    "fault", [lambda job: job.upload(3000), lambda job: (job.item(), job.python(3000))]
)
def test_copies_and_syncs_get_no_predicted_time(fault):
    profile = loop(lambda job, _: (job.run(5000), fault(job)))
    assert (bool(profile.findings), "would take" in str(profile)) == (True, False)


def two_streams():
    """An all-reduce overlaps the second product, and the update waits for both."""
    events = [launch(n, n * 10) for n in (1, 2, 3, 4)]
    events += [launch(9, 15, "cudaStreamWaitEvent"), launch(8, 35, "cudaStreamWaitEvent")]
    events += [kernel("first", 1, 15, 1000), kernel("ncclAllReduce", 2, 1016, 800, stream=8)]
    return profile_of(*events, kernel("second", 3, 1016, 1000), kernel("update", 4, 2017, 100))


def test_a_collective_that_was_hidden_becomes_the_limit():
    result = two_streams().what_if(kernels={"first": 0.5})
    assert result.after_ns == pytest.approx(1.607e6, rel=0.01)
    assert two_streams().what_if(gpu=0.5).after_ns >= 500_000 + 800_000


def test_the_timeline_marks_the_critical_path():
    timeline = build_timeline(two_streams()._analysis)
    on_path = {
        timeline.labels[label].name
        for lane in timeline.lanes
        for row in lane.rows
        for label, origin in zip(row.label, row.origin, strict=True)
        if CRITICAL_PATH_KEY
        in (k for each in timeline.origins[origin] for k in timeline.labels[each].keys)
    }
    assert on_path - {"cudaLaunchKernel"} == {"first", "second", "update"}


def test_a_launch_that_waited_for_room_in_the_queue_is_not_host_work():
    job, ends_us = Job(), []
    for _ in range(3000):
        job.queue("k", 100)
        ends_us.append(job.gpu_free_at)
        if len(ends_us) > 1000:
            job.now = ends_us[-1001] + 1
            job.events[-2]["dur"] = job.now - job.events[-2]["ts"]
    result = job.profile().what_if(gpu=0.25)
    assert result.after_ns / result.before_ns == pytest.approx(0.25, rel=0.02)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"gpu": -1}, "0 or more"),
        ({"kernels": {"conv": 0.5}}, "no kernel has"),
        ({"kernels": "x"}, "must map"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(change, said):
    with pytest.raises(nbprof.Error, match=said):
        two_streams().what_if(**change)


def test_workers_that_the_host_waits_for_keep_setting_the_pace():
    profile = loop(lambda job, _: (job.run(30_000), job.item(), job.load(10_000, workers=True)))
    faster_gpu, faster_loader = profile.what_if(gpu=0.5), profile.what_if(dataloader=0.5)
    assert (faster_gpu.after_ns, faster_gpu.next_limit) == (faster_gpu.before_ns, "dataloader")
    assert faster_loader.after_ns == pytest.approx(30e6, rel=0.02)


def test_a_stream_that_joins_two_others_waits_for_both():
    events = [launch(n, n * 10) for n in (1, 2, 4)]
    events += [launch(n, 25 + n, "cudaStreamWaitEvent") for n in (7, 9)]
    events += [kernel("gemm", 1, 15, 4000, stream=1), kernel("relu", 2, 25, 2800, stream=2)]
    result = profile_of(*events, kernel("sum", 4, 4016, 2000)).what_if(kernels={"gemm": 0.25})
    assert result.after_ns == pytest.approx(4.8e6, rel=0.01)


def test_no_change_changes_nothing():
    result = loop(lambda job, index: (job.python(500 * (index % 3)), job.run(300))).what_if()
    assert result.after_ns == result.before_ns
