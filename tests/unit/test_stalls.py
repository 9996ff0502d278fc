"""Why the host stalled: the profiler itself, a first call, a full queue, a copy or a backlog."""

import pytest

from nbprof.model.trace import Overhead
from tests.support.traces import Job, kernel, span


def by_cause_us(profile):
    (device,) = profile.to_dict()["devices"]
    return {cause: ns // 1000 for cause, ns in device["idle_by_cause"].items() if ns}


def rules(profile):
    return [finding.rule for finding in profile.findings]


def record(job, name, us):
    job.events.append(span("overhead", name, job.now, us, tid=0))


@pytest.mark.parametrize("launch_us", [0, 2500], ids=["before the launch", "inside it"])
def test_the_profilers_request_for_a_buffer_is_tracings_own(launch_us):
    job = Job()
    job.run(10)
    with job.inside("aten::div"):
        record(job, "Activity Buffer Request", 2500)
        job.python(2500 - launch_us)
        job.call("cudaLaunchKernel", launch_us + 5, correlation=99)
        job.events.append(kernel("div", 99, job.now, 10))
    profile = job.profile(options=(), overhead=Overhead(7000, "estimated", 0))
    idle = by_cause_us(profile)
    assert idle["tracing"] == pytest.approx(2500, abs=10)
    assert set(idle) <= {"tracing", "launch", "python"}
    assert rules(profile) == []
    assert profile.to_dict()["overhead"]["added_ns"] == 2_507_000


def test_recorded_loading_is_a_cold_start_however_short():
    job = Job()
    with job.inside("aten::add"):
        record(job, "Lazy Function Loading", 80)
        job.python(80)
        job.queue("add", 10)
    assert by_cause_us(job.profile())["cold_start"] == 80


@pytest.mark.parametrize(
    ("call", "is_cold"),
    [("cudaFuncGetAttributes", True), ("cudaGetDevice", True), ("cudaMemsetAsync", False)],
)
def test_a_first_call_is_cold_even_if_it_sets_up_in_short_calls(call, is_cold):
    job = Job()
    with job.inside("aten::cudnn_convolution"):
        for _ in range(100):
            job.call(call, 5)
            job.python(30)
        job.queue("convolution", 10)
    assert by_cause_us(job.profile()).get("cold_start", 0) == 3501 * is_cold


@pytest.mark.parametrize(
    ("api", "records", "held_us"),
    [
        ("cudaLaunchKernel", [], 260),
        ("cudaGraphLaunch", [], 0),
        ("cudaLaunchKernel", ["Activity Buffer Request"], 0),
        ("cudaGraphLaunch", ["Command Buffer Full"], 200),
    ],
)
def test_a_full_queue_is_guessed_only_where_it_is_not_recorded(api, records, held_us):
    job = Job()
    for name in records:
        record(job, name, 200)
    job.call(api, 260)
    (process,) = job.profile()._analysis.processes
    assert process.host.held_up.total_ns == held_us * 1000


@pytest.mark.parametrize(("begins_us", "blocks"), [(10, True), (25, False)])
def test_an_upload_that_returns_before_it_begins_does_not_block(begins_us, blocks):
    job = Job()
    job.run(1)
    job.python(100)
    name = "Memcpy HtoD (Pageable -> Device)"
    job.events.append(kernel(name, 99, job.now + begins_us, 1, cat="gpu_memcpy", bytes=8))
    job.call("cudaMemcpyAsync", 20, correlation=99)
    assert ("host_copy" in by_cause_us(job.profile())) == blocks


@pytest.mark.parametrize(("waiting_step", "expected"), [(0, []), (3, ["pageable-copy"])])
def test_only_the_first_copy_can_wait_for_work_from_before_the_file(waiting_step, expected):
    job, name = Job(), "Memcpy HtoD (Pageable -> Device)"
    for step in job.steps(6):
        wait_us = 45_000 if step == waiting_step else 10
        copy = kernel(name, 100 + step, job.now + wait_us, 2000, cat="gpu_memcpy", bytes=20 << 20)
        job.events.append(copy)
        job.call("cudaMemcpyAsync", wait_us + 2010, correlation=100 + step)
        job.run(100_000)
        job.wait()
    profile = job.profile()
    assert rules(profile) == expected
    assert by_cause_us(profile).get("unknown", 0) == (0 if expected else 45_000)
