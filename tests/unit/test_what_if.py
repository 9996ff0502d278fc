"""A replay must predict the trace of the same made-up program, run with the change."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbprof
from nbprof.analysis.replay.replay import Replay
from nbprof.model.events import Lane
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from nbprof.model.trace import Overhead
from nbprof.model.workers import Worker
from nbprof.views.report.targets import CRITICAL_PATH_KEY
from nbprof.views.timeline.build import build_timeline
from tests.support.made_up import line_log
from tests.support.reports import details
from tests.support.traces import (
    Job,
    kernel,
    launch,
    operator,
    profile_from,
    profile_of,
    span,
    trace_of,
)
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
    assert result.next_limit == "compute"
    assert profile.what_if(gpu=0.5).next_limit == "dataloader"
    assert result.range_ns[0] <= result.after_ns <= result.range_ns[1]
    text = " ".join(str(profile).split())
    assert "With no wait for batches, a step would take about 6.00 ms" in text
    assert "A GPU twice as fast would save almost nothing." in text


def test_a_busy_gpu_would_gain_from_a_faster_one():
    assert "would save about 50% of each step" in details(loop(lambda job, _: job.run(6000)))


def test_the_range_allows_for_tracing():
    overhead = Overhead(50 * 10**6, "estimated", 0)
    profile = loop(
        lambda job, _: (job.run(10), job.python(10_000), job.run(10)), options=(), overhead=overhead
    )
    result = profile.what_if(host=0.5)
    assert result.range_ns == pytest.approx((3.75e6, 5e6), rel=0.02)
    traced, untraced = re.findall(r"about ([\d.]+) ms instead of ([\d.]+) ms", str(result))
    assert [*map(float, traced + untraced)] == pytest.approx([5, 10, 3.75, 7.5], rel=0.02)


@pytest.mark.parametrize(("count", "each_us", "share"), [(20, 2_000_000, 0), (5000, 12, 0.1)])
def test_another_tools_tracing_is_priced_by_its_events(count, each_us, share):
    profile = profile_of(*(operator("aten::add", n * each_us, each_us - 1) for n in range(count)))
    untraced_ns, traced_ns = profile.what_if().range_ns
    assert 1 - untraced_ns / traced_ns == pytest.approx(share, abs=0.001)


@pytest.mark.parametrize(
    "fault",
    [
        lambda job: job.upload(3000),
        lambda job: (job.item(), job.python(3000)),
        lambda job: job.python(30_000),
        lambda job: [job.run(2) for _ in range(900)],
        lambda job: job.run(9000, "aten::mm", "ampere_sgemm_64x64_tn"),
    ],
    ids=["copy", "sync", "Python", "launches", "float32"],
)
def test_a_fix_whose_factor_is_unknown_gets_no_predicted_time(fault):
    profile = loop(lambda job, _: (job.run(5000), fault(job)))
    assert profile.findings
    assert "would take" not in str(profile)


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


def test_workers_that_only_just_keep_up_limit_what_a_faster_gpu_saves():
    job, made_ns = Job(), np.arange(12) * 60_000_000
    for _ in job.steps(12):
        job.load(100, workers=True), job.run(60_000), job.item()
    worker = Worker(0, Intervals(made_ns, made_ns + 55_000_000), cpu_share=1)
    profile = job.profile(workers=(worker,), worker_count=1)
    faster_gpu = profile.what_if(gpu=0.5)
    assert (faster_gpu.after_ns, faster_gpu.next_limit) == (pytest.approx(55e6, 0.01), "dataloader")
    assert profile.what_if(dataloader=3).after_ns == pytest.approx(165e6, rel=0.01)


def test_a_host_that_polls_the_gpu_gets_no_prediction():
    def step(job, _):
        job.run(10_000)
        while job.now < job.gpu_free_at:
            job.call("cudaEventQuery", 2), job.python(500)

    with pytest.raises(nbprof.Error, match="polling"):
        loop(step).what_if(gpu=0.5)
    one_query = loop(lambda job, _: (job.run(10_000), job.call("cudaEventQuery", 2), job.item()))
    assert ratio(one_query, gpu=0.5) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("producer_us", "is_said"), [(200_000, False), (20_000, True)])
def test_the_report_predicts_nothing_beside_a_thread_that_may_feed_the_loop(producer_us, is_said):
    trace = trace_of(loop(lambda job, _: (job.run(10_000), job.item()), steps=20))
    log = line_log(
        ["train()", "queue.put(make())"], [-1, -1], [(0, 0, 200_000, 1), (1, 0, producer_us, 1)]
    )
    log = replace(log, runs=replace(log.runs, lane=np.array([0, len(trace.lanes)])))
    profile = profile_from(replace(trace, lanes=(*trace.lanes, Lane("9")), line_log=log))
    assert ("twice as fast" in " ".join(str(profile).split())) is is_said


def test_a_stream_that_joins_two_others_waits_for_both():
    events = [launch(n, n * 10) for n in (1, 2, 4)]
    events += [launch(n, 25 + n, "cudaStreamWaitEvent") for n in (7, 9)]
    events += [kernel("gemm", 1, 15, 4000, stream=1), kernel("relu", 2, 25, 2800, stream=2)]
    result = profile_of(*events, kernel("sum", 4, 4016, 2000)).what_if(kernels={"gemm": 0.25})
    assert result.after_ns == pytest.approx(4.8e6, rel=0.01)


def test_no_change_changes_nothing():
    result = loop(lambda job, index: (job.python(500 * (index % 3)), job.run(300))).what_if()
    assert result.after_ns == result.before_ns
    assert "would still take about" in str(result)
    assert "instead of" not in str(result)


def ratio(profile, **change):
    result = profile.what_if(**change)
    return result.after_ns / result.before_ns


def synchronous_loop(kernel_us, python_us, steps, thread=1, process=100, start_us=0):
    """A thread that launches to a GPU of its own, waits for it, and runs some Python."""
    events = []
    for step in range(steps):
        now, call = start_us + step * (kernel_us + python_us + 10), 1000 * thread + 2 * step
        calls = (
            launch(call, now, tid=thread),
            launch(call + 1, now + 3, "cudaStreamSynchronize", kernel_us + 4, thread),
        )
        events += [each | {"pid": process} for each in calls]
        events.append(kernel(f"of_{thread}", call, now + 5, kernel_us, device=thread))
    return events


@pytest.mark.parametrize("process", [100, 200], ids=["threads", "processes"])
@pytest.mark.parametrize(("first", "second", "host"), [(0.5, 0.5, 1), (0.2, 1, 1), (1, 0.1, 0.5)])
def test_loops_that_run_side_by_side_each_keep_their_own_pace(process, first, second, host):
    def both(first, second, host):
        return profile_of(
            *synchronous_loop(9000 * first, 1000 * host, 15),
            *synchronous_loop(7000 * second, 3000 * host, 14, 2, process, start_us=3000 * host),
        )

    predicted = both(1, 1, 1).what_if(host=host, kernels={"of_1": first, "of_2": second})
    assert predicted.after_ns == pytest.approx(both(first, second, host).what_if().before_ns, 0.01)


def test_a_thread_can_launch_while_another_waits():
    events = [
        launch(1, 0),
        kernel("long", 1, 4, 10_000),
        launch(2, 10, "cudaStreamSynchronize", 10_000),
    ]
    profile = profile_of(*events, launch(3, 1000, tid=2), kernel("side", 3, 1004, 8000, stream=8))
    assert (ratio(profile), ratio(profile, host=0.5)) == pytest.approx((1, 1), abs=0.001)
    assert ratio(profile, kernels={"long": 0.1}) == pytest.approx(0.9, abs=0.01)


def test_threads_that_take_turns_wait_for_each_other():
    events = synchronous_loop(9000, 1000, 12)
    for index, event in enumerate(events):
        if event["cat"] == "cuda_runtime" and index // 3 % 2:
            event["tid"] = 2
    assert ratio(profile_of(*events), gpu=0.5) == pytest.approx(0.55, abs=0.01)


def test_a_thread_that_prefetches_keeps_up_with_the_loop():
    events = synchronous_loop(9000, 1000, 12)
    for step in range(12):
        now, call = step * 10_010 + 9500, 5000 + 2 * step
        events += [
            launch(call, now, "cudaMemcpyAsync", tid=2),
            launch(call + 1, now + 3, "cudaStreamSynchronize", 1004, tid=2),
            kernel("Memcpy HtoD (Pinned -> Device)", call, now + 5, 1000, 8, 1, "gpu_memcpy"),
        ]
    assert ratio(profile_of(*events), gpu=0.5) == pytest.approx(0.55, abs=0.01)


def test_a_launch_that_waits_for_its_kernel_is_not_host_work():
    events = [launch(n, 1010 * n, dur=1008) for n in range(1, 9)]
    profile = profile_of(*events, *(kernel("k", n, 1010 * n + 5, 1000) for n in range(1, 9)))
    assert (ratio(profile, gpu=0.5), ratio(profile, host=0.5)) == pytest.approx((0.5, 1), abs=0.01)


def ahead_of_the_gpu(python_us, then_waits=True):
    job = Job()
    for _ in range(40):
        job.run(10_000), job.python(python_us)
    if then_waits:
        job.wait()
    return job


@pytest.mark.parametrize("then_waits", [True, False])
@pytest.mark.parametrize(
    ("python_us", "share", "limit"), [(100, 0.5, "compute"), (8000, 0.8, "python")]
)
def test_a_range_is_replayed_with_the_launches_before_it(python_us, share, limit, then_waits):
    part = ahead_of_the_gpu(python_us, then_waits).profile().between(103e6, 303e6)
    assert ratio(part, gpu=0.5) == pytest.approx(share, abs=0.01)
    assert part.what_if(gpu=0.5).next_limit == limit
    assert ratio(part, host=0.5) == pytest.approx(1)


def test_work_from_before_a_cut_trace_gains_from_a_faster_gpu():
    events = [event for event in ahead_of_the_gpu(100).events if event["ts"] > 4000]
    assert ratio(profile_of(*events), gpu=0.5) == pytest.approx(0.5, abs=0.01)


def test_a_trace_that_lost_kernels_gets_no_prediction():
    events = ahead_of_the_gpu(100).events
    lost = [event for event in events if event["cat"] == "kernel"][10:14]
    profile = profile_of(*(event for event in events if event not in lost))
    with pytest.raises(nbprof.Error, match="a replay with no change is 10% off the recording"):
        profile.what_if(gpu=0.5)
    assert "twice as fast" not in str(profile)


def test_a_trace_with_no_launch_that_matches_a_kernel_still_has_a_report():
    events = [kernel("ampere_sgemm_128x64_nn", n + 1, 2000 * n, 1990) for n in range(5)]
    profile = profile_of(*events, *(launch(n + 100, 2000 * n + 5) for n in range(5)))
    with pytest.raises(nbprof.Error, match="no record of its work"):
        profile.what_if()
    assert "would" not in details(profile)


def test_a_replay_that_a_speed_up_slows_is_refused(monkeypatch):
    factor = Replay.factor.func
    monkeypatch.setattr(Replay, "factor", property(lambda run: 1 / factor(run)))
    profile = loop(lambda job, _: job.run(6000))
    with pytest.raises(nbprof.Error, match=r"turns 6\.00 ms into 12\.0 ms, which this change"):
        profile.what_if(gpu=0.5)
    assert "twice as fast" not in str(profile)


def recorded_wait(kind, correlation, now, stream=-1, on_stream=-1, record=-1):
    told = {"wait_on_stream": on_stream, "wait_on_cuda_event_record_corr_id": record}
    where = {"cuda_sync_kind": kind, "correlation": correlation, "device": 0, "stream": stream}
    return span("cuda_sync", kind, now, 1, **where, **told)


def three_streams():
    """An event is recorded after "early". "late" follows on its stream, and "other" on another."""
    events = [launch(1, 0), launch(2, 5, "cudaEventRecord"), launch(3, 10), launch(4, 15)]
    events += [kernel("early", 1, 4, 1000, stream=1), kernel("late", 3, 1005, 100, stream=1)]
    return [*events, kernel("other", 4, 19, 1500, stream=2)]


@pytest.mark.parametrize(
    "wait",
    [
        [launch(5, 20, "cudaStreamWaitEvent"), recorded_wait("Stream Wait Event", 5, 20, 3, 1, 2)],
        [launch(5, 1900, "cudaEventSynchronize"), recorded_wait("Event Sync", 5, 1900, -1, 1, 2)],
    ],
    ids=["of a stream", "of the host"],
)
def test_a_recorded_wait_is_for_the_work_that_it_names(wait):
    last = launch(6, 2000), kernel("last", 6, 2004, 8000, stream=3)
    profile = profile_of(*three_streams(), *wait, *last)
    slowed = {name: ratio(profile, kernels={name: 5}) for name in ("early", "late", "other")}
    assert slowed == pytest.approx({"early": 1.3, "late": 1, "other": 1}, abs=0.015)


def test_a_recorded_stream_sync_is_for_that_stream():
    wait = launch(5, 1900, "cudaStreamSynchronize"), recorded_wait("Stream Sync", 5, 1900, 1)
    profile = profile_of(*three_streams(), *wait, launch(6, 2000), kernel("last", 6, 2004, 8000, 3))
    slowed = {name: ratio(profile, kernels={name: 5}) for name in ("early", "other")}
    assert slowed == pytest.approx({"early": 1.32, "other": 1}, abs=0.015)


@pytest.mark.parametrize("name", ["Memcpy DtoD (Device -> Device)", "MemcpyD2D"])
def test_a_faster_gpu_copies_faster_within_itself(name):
    profile = loop(lambda job, _: job.queue(name, 5000, "cudaMemcpyAsync", cat="gpu_memcpy"))
    assert ratio(profile, gpu=0.5) == pytest.approx(0.5, abs=0.01)


def test_workers_do_not_set_the_pace_of_a_host_that_is_ahead_of_the_gpu():
    profile = loop(lambda job, _: (job.run(40_000), job.load(10_000, workers=True)))
    assert ratio(profile, gpu=0.5) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("pause_us", "share"), [(10_100, 0.5), (12_000, 1)])
def test_a_pause_in_jax_that_ends_with_the_gpus_work_is_a_wait(pause_us, share):
    job = Job()
    for _ in range(10):
        job.run(10_000), job.python(pause_us)
    assert ratio(job.profile(framework="JAX"), gpu=0.5) == pytest.approx(share, abs=0.05)


def test_waiting_for_room_in_xlas_queue_is_not_host_work():
    job, ends_us = Job(), []
    for _ in range(200):
        with job.inside("ComputeSemaphoreAcquire"):
            job.now = max([job.now, *ends_us[-32:-31]])
        job.run(1000)
        ends_us.append(job.gpu_free_at)
    assert ratio(job.profile(framework="JAX"), gpu=0.5) == pytest.approx(0.5, abs=0.01)


def test_a_kernel_can_be_given_by_the_short_name_that_its_table_shows():
    name = "void at::vectorized_elementwise_kernel<4, at::BinaryFunctor<at::MulFunctor<int> > >()"
    profile = loop(lambda job, _: job.run(6000, name=name))
    (short,) = profile.kernels.short_name
    assert short not in name
    result = profile.what_if(kernels={short: 0.5})
    assert result.after_ns == pytest.approx(result.before_ns / 2, rel=0.02)
