"""What counts as data, evaluation, backward work and a token."""

import pytest

from tests.support.files import load_bytes
from tests.support.traces import Job, document, operator


def phases_us(profile):
    return {row["name"]: row["wall_ns"] // 1000 for row in profile.to_dict()["phases"]}


def forward(job, function, sequence=None):
    numbered = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 0}
    with job.inside(f"a.py(1): {function}", "python_function"):
        job.run(5, "aten::addmm", **numbered)


def backward(job, sequence):
    job.events.append(operator("AddmmBackward0", job.now, 30, sequence=sequence, backward=True))
    job.events.append(operator("aten::mm", job.now + 5, 20))
    job.python(31)


def with_lines(job):
    return load_bytes(document(job.events))


@pytest.mark.parametrize(("name", "is_data"), [("copy_", True), ("cudnn_convolution", False)])
def test_an_operator_that_uploads_for_itself_is_not_data(name, is_data):
    job = Job()
    with job.inside(f"aten::{name}"):
        job.queue("Memcpy HtoD (Pageable -> Device)", 2, "cudaMemcpyAsync", cat="gpu_memcpy")
    assert ("data" in phases_us(job.profile())) == is_data


@pytest.mark.parametrize(("first", "evaluates"), [("act", False), ("validate", True)])
def test_calls_that_every_step_makes_are_no_evaluation_before_the_first(first, evaluates):
    job = Job()
    for _ in range(20):
        forward(job, first)
    for step in range(6):
        forward(job, "act")
        forward(job, "learn", step)
        backward(job, step)
        with job.range("Optimizer.step#SGD.step"):
            job.run(5)
    assert ("evaluation" in phases_us(with_lines(job))) == evaluates


def test_the_backward_pass_that_a_compile_traces_is_no_lines():
    job = Job()
    with job.range("compile_inner (dynamo_timed)"):
        forward(job, "traced", 1)
        backward(job, 1)
    forward(job, "run", 2)
    backward(job, 2)
    lines = with_lines(job).to_dict()["lines"]
    assert {row["source"]: row["backward_cpu_ns"] for row in lines} == {"traced": 0, "run": 30_000}


def as_a_module(job):
    with job.inside("nn.Module: Model_0", "python_function"):
        for _ in range(2):  # A graph break, at which a router picks its experts.
            as_a_region(job)
            job.run(5, "aten::topk")


def as_a_region(job):
    job.run(5, "Torch-Compiled Region: 0/0")


def as_a_graph(job):
    job.queue("gemm", 5, "cudaGraphLaunch")


@pytest.mark.parametrize("decode", [as_a_module, as_a_region, as_a_graph])
def test_a_compiled_model_shows_its_tokens_inside_generate(decode):
    job = Job()
    with job.inside("transformers/generation/utils.py(1): generate", "python_function"):
        job.run(5, "aten::embedding")
        job.run(5, "aten::argmax")
        for _ in range(39):
            decode(job)
            job.run(5, "aten::argmax")
    figures = job.profile().to_dict()
    assert figures["inference"]["tokens"] == 40
    assert [step["kind"] for step in figures["steps"]] == ["prefill"] + ["decode"] * 39


def lagging_steps():
    """The host launches six steps of 10 ms at once."""
    job = Job()
    for step in job.steps(6):
        with job.inside("MmBackward0", **{"Sequence number": step, "Fwd thread id": 1}):
            job.queue("gemm", 10_000)
    job.wait()
    return job.profile()


def test_work_in_a_range_keeps_the_phase_that_launched_it_earlier():
    figures = lagging_steps().between(20_000_000, 40_000_000).to_dict()
    assert figures["bottleneck"] == "compute"
    assert {row["name"]: row["gpu_ns"] for row in figures["phases"]} == {
        "backward": 20_000_000,
        "other": 0,
    }


def test_steps_that_a_range_cuts_are_not_steady():
    steps = lagging_steps().between(0, 45_000_000).to_dict()["steps"]
    assert [step["steady"] for step in steps] == [True] * 4 + [False] * 2


def test_the_backward_work_between_two_recomputations_is_backward_however_short():
    job = Job()
    for sequence in range(4):
        forward(job, "block", sequence)
    for sequence in (3, 1):
        job.events.append(operator("TanhBackward0", job.now, 90, sequence=sequence, backward=True))
        for offset in (10, 50):  # With 20 µs of Python between them.
            job.events.append(operator("aten::linear", job.now + offset, 20, sequence=9))
        job.python(91)
        backward(job, sequence - 1)
    assert phases_us(with_lines(job))["recompute"] == 2 * 60
