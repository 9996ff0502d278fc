"""Idle time has one cause at each instant, and steps are found without edits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traces import Job, kernel, launch, profile_of, span

HOST_NAMES = [
    ("cpu_op", "aten::add"),
    ("cpu_op", "aten::bmm"),
    ("cpu_op", "aten::_softmax"),
    ("cuda_runtime", "cudaLaunchKernel"),
    ("cuda_runtime", "cudaStreamSynchronize"),
    ("cuda_runtime", "cudaMalloc"),
    ("cuda_runtime", "cudaFree"),
    ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
    ("user_annotation", "Optimizer.step#SGD.step"),
    ("user_annotation", "ProfilerStep#1"),
    ("user_annotation", "ProfilerStep#2"),
    ("user_annotation", "Python GC"),
]
times, small = st.integers(1, 20_000), st.integers(0, 2)
host_events = st.builds(
    lambda named, ts, dur, tid, id: span(*named, ts, dur, tid, correlation=id),
    st.sampled_from(HOST_NAMES),
    times,
    st.integers(0, 5000),
    small,
    st.integers(0, 9),
)
device_events = st.builds(
    kernel, st.just("k"), st.integers(0, 9), times, st.integers(0, 3000), small, small
)
any_events = st.lists(host_events | device_events, max_size=40)


@given(any_events)
def test_causes_sum_to_idle_time(events):
    profile = profile_of(*events)
    figures = profile.to_dict()
    for device in figures["devices"]:
        assert sum(device["idle_by_cause"].values()) == device["idle_ns"]
        assert min(device["idle_by_cause"].values()) >= 0
    assert all(
        0 < finding["at_stake_ns"] <= figures["traced_ns"] for finding in figures["findings"]
    )
    assert profile._report.headline in str(profile)


@given(any_events, st.integers(1, 10**15))
def test_shifting_all_timestamps_changes_nothing(events, shift):
    shifted = [{**event, "ts": event["ts"] + shift} for event in events]
    assert profile_of(*shifted).to_dict() == profile_of(*events).to_dict()


@given(
    st.lists(
        st.recursive(st.integers(1, 50), lambda inner: st.lists(inner, max_size=3)),
        min_size=1,
        max_size=5,
    )
)
def test_self_times_sum_to_totals(calls):
    job = Job()

    def call(node):
        if isinstance(node, int):
            return job.run(node, f"leaf{node % 3}")
        with job.inside(f"branch{len(node)}"):
            return [call(child) for child in node]

    with job.inside("root"):
        call(calls)
    operators = job.profile().operators.set_index("name")
    assert operators.self_cpu_ns.sum() == operators.cpu_ns["root"]
    assert (
        operators.self_gpu_ns.sum()
        == operators.gpu_ns["root"]
        == job.profile().kernels.total_ns.sum()
    )


def test_each_cause():
    job = Job()
    job.run(1)
    job.python(1000)
    job.load(2000)
    for name, us in (("build_guards (dynamo_timed)", 3000), ("Python GC", 4000)):
        with job.range(name):
            job.python(us)
    job.call("cudaMalloc", 5000)
    with job.inside("aten::randn"):
        job.python(6000)
    job.run(7000)
    job.item()
    job.python(7500)  # Only as long as the wait is the wait's fault.
    job.run(1)
    idle_us = {
        cause: ns / 1000
        for cause, ns in job.profile().to_dict()["devices"][0]["idle_by_cause"].items()
    }
    expected = {"python": 1500, "dataloader": 2000, "compile": 3000, "gc": 4000, "allocation": 5000}
    assert idle_us == pytest.approx(
        dict.fromkeys(idle_us, 0) | expected | {"cpu_operator": 6000, "sync": 7000, "launch": 50},
        abs=30,
    )


def test_the_host_is_not_blamed_for_work_that_was_already_queued():
    figures = profile_of(launch(1, 0), kernel("waits for another stream", 1, 5000, 10)).to_dict()
    assert figures["devices"][0]["idle_by_cause"]["queued"] == 4_998_000


def test_gpu_work_belongs_to_the_step_that_launched_it():
    job = Job()
    for index in job.steps(5):
        job.run(50_000 if index == 0 else 10_000)
    with job.range("ProfilerStep#5"):
        pass
    steps = job.profile().steps
    assert steps.gpu_ns.tolist() == [50e6, 10e6, 10e6, 10e6, 10e6, 0]
    assert steps.wall_ns.max() < 1e5
    assert steps.elapsed_ns[steps.steady].tolist() == [10e6] * 4
    assert steps.warmup.tolist() == [True] + [False] * 5


@pytest.mark.parametrize(("loads", "optimizers"), [(True, 0), (False, 1), (True, 1), (True, 2)])
def test_steps_without_marks(loads, optimizers):
    job = Job()
    for _ in range(2):
        for _ in range(3):
            if loads:
                job.load(10)
            job.run(100)
            for _ in range(optimizers):
                job.python(1)
                with job.range("Optimizer.step#Adam.step"):
                    job.run(1)
        if loads:
            job.load(1)  # The call that ends the epoch.
            job.python(1)
    assert job.profile().steps.gpu_ns.tolist() == [100_000 + 1000 * optimizers] * 6


@pytest.mark.parametrize(
    ("usual_us", "last_us", "is_steady"),
    [(10, 80_000, False), (80_000, 80_000, True), (10, 4000, True)],
)
def test_a_last_step_that_holds_the_profilers_stop_is_not_steady(usual_us, last_us, is_steady):
    job = Job()
    for index in job.steps(6):
        job.run(10_000)
        job.item()
        job.python(last_us if index == 5 else usual_us)
    job.call("cudaDeviceSynchronize", 5)
    assert job.profile().steps.steady.tolist() == [True] * 5 + [is_steady]
