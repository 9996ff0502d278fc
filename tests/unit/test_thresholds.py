"""The share of the time from which each rule reports, on traces just below and just above it."""

import numpy as np
import pytest

import nbprof
from nbprof.model.markers import Compile
from nbprof.model.state import DeviceState, Snapshot
from tests.support.files import load_bytes, notes
from tests.support.ranks import rank_documents
from tests.support.traces import Job, samples_of


def findings(profile):
    """A rule that crashes finds nothing too, so rule that out."""
    assert "nbprof failed" not in notes(profile)
    return "\n".join(f"[{each.rule}] {each.message}" for each in profile.findings)


def loop(body, steps=4, **trace_fields):
    job = Job()
    for index in job.steps(steps):
        body(job, index)
    return job.profile(**trace_fields)


def compute(job, us, operator="aten::add", name="some_kernel"):
    """Run a kernel, and let the host catch up with it without a sync."""
    job.run(us, operator, name)
    job.now = job.gpu_free_at


def losing(part, us, compute_us):
    """Four steps. Each ends with a kernel, since a file's idle end is left out."""
    return loop(lambda job, _: (compute(job, compute_us), part(job, us), compute(job, 30)))


def taking(part):
    """Make a builder of 100 ms steps, in which `part` takes a percentage and a kernel the rest."""
    return lambda percent: losing(part, percent * 1000, 100_000 - percent * 1000)


def kernels(*operators, name="some_kernel"):
    def part(job, us):
        for operator in operators:
            compute(job, us / len(operators), f"aten::{operator}", name.format(operator))

    return part


def pinned_copy(job, us):
    job.upload(us, pinned=True)
    job.now = job.gpu_free_at


def sync(job, us):
    job.now -= us  # A sync is blamed for no more time than it waited.
    job.item()
    job.python(us)


def churn(job, us):
    job.call("cudaFree", us / 2)
    job.call("cudaMalloc", us / 2)


def cpu_operator(job, us):
    with job.inside("aten::sort"):
        job.python(us)


def loading_a_module(job, us):
    job.call("cuModuleLoad", us)


def launches(job, us, count=100, kernel_us=3, operators=("aten::add",)):
    """Spread short kernels evenly over the time."""
    for index in range(count):
        job.run(kernel_us, operators[index % len(operators)])
        job.python(us / count - 27)


def optimizer(job, us, count=30):
    with job.range("Optimizer.step#Adam.step"):
        launches(job, us, count)


def launches_beside_an_optimizer(percent):
    def part(job, us):
        launches(job, us - 30_000)
        optimizer(job, 30_000, count=100)

    return taking(part)(percent + 30)


def recompile(percent, step=3):
    """Four steps of 100 ms, in one of which the GPU waits for the compiler."""
    us = percent * 4000

    def body(job, index):
        job.python(us * (index == step))
        compute(job, 100_000 - us * (index == step))

    compiles = (Compile("f", step * 100_000_000 + 500_000, int(us * 1000), True, None),)
    return loop(body, compiles=compiles)


def two_gpus(first_us, second_us, together_us=0):
    def step(job, _):
        job.queue("some_kernel", first_us + together_us)
        job.now, job.gpu_free_at = job.now + first_us, 0
        job.queue("some_kernel", together_us + second_us, device=1)
        job.now = job.gpu_free_at

    return loop(step)


def idle_devices(percent):
    return two_gpus(percent * 1000, percent * 1000, 100_000 - percent * 2000)


def throttled(clock_mhz, mask=0x40, of_200=200):
    """A GPU of 1000 MHz with a lowered power limit, which is slow in some of 200 samples."""
    limits = {"power_limit_watts": 60, "default_power_limit_watts": 70}
    device = DeviceState(cuda_index=0, primary_context=True, max_sm_clock_mhz=1000, **limits)
    state = Snapshot(driver="initialised", fork_safe=False, devices=(device,))
    is_slow = np.arange(200) < of_200
    clocks = np.where(is_slow, clock_mhz, 1000)
    samples = samples_of(np.linspace(0, 2, 200), mask * is_slow, sm_clock_mhz=clocks)
    return loop(lambda job, _: compute(job, 500_000), samples=samples, state_after=state)


def two_ranks(late_us, **settings):
    """Steps of about 10.6 ms, to which rank 1 adds `late_us(step)`."""
    documents = rank_documents(late_us=lambda rank, step: rank * late_us(step), **settings)
    return nbprof.merge(map(load_bytes, documents))


def straggler(percent):
    return two_ranks(lambda _: 10_600 * percent / (100 - percent))


def communication_beside_a_straggler(percent):
    step_us = 10_550 / (0.7 - percent / 100)
    return two_ranks(lambda _: 0.3 * step_us, comm_us=step_us * percent / 100)


def in_turn(*operators):
    return lambda job, us: launches(job, us, 120, operators=operators)


SHARES = [
    ("allocator-churn", taking(churn), 1.9, 2.1),
    ("cold-start", taking(loading_a_module), 9.5, 10.5),
    ("copy-bound", taking(pinned_copy), 19, 21),
    ("cpu-operator", taking(cpu_operator), 9.5, 10.5),
    # The first of the four batches does not count.
    ("dataloader", lambda percent: taking(Job.load)(percent * 4 / 3), 9.5, 10.5),
    ("exposed-communication", taking(kernels("copy_", name="ncclDevKernel_AllReduce")), 9.5, 10.5),
    ("exposed-communication", communication_beside_a_straggler, 9.5, 10.5),
    ("fp32-convolution", taking(kernels("convolution", name="scudnn")), 9.5, 10.5),
    ("fp32-matmul", taking(kernels("mm", name="sgemm")), 9.5, 10.5),
    ("idle-devices", idle_devices, 19, 21),
    ("launch-bound", taking(launches), 19, 21),
    ("launch-bound", launches_beside_an_optimizer, 19, 21),
    ("layout-conversion", taking(kernels("convolution", name="nchwToNhwc")), 4.8, 5.2),
    ("pageable-copy", taking(Job.upload), 4.8, 5.2),
    ("python-bound", taking(Job.python), 14.5, 15.5),
    ("recompile", recompile, 4.8, 5.2),
    ("slow-optimizer", taking(optimizer), 9.5, 10.5),
    ("straggler", straggler, 9.5, 10.5),
    ("sync", taking(sync), 4.8, 5.2),
    ("tensor-loop", taking(in_turn("aten::mul", "aten::add")), 19, 21),
    ("throttling", lambda percent: throttled(1000 - 10 * percent), 4.8, 5.2),
    ("unfused-attention", taking(kernels("bmm", "_softmax", "bmm")), 9.5, 10.5),
    ("unfused-elementwise", taking(kernels(*"abc", name="elementwise_kernel<{}>")), 14.5, 15.5),
]


@pytest.mark.parametrize(("rule", "build", "below", "above"), SHARES, ids=[s[0] for s in SHARES])
def test_a_rule_reports_from_its_percentage_of_the_time(rule, build, below, above):
    assert f"[{rule}]" not in findings(build(below))
    assert f"[{rule}]" in findings(build(above))


@pytest.mark.parametrize(("percent", "cause"), [(19, "compute"), (21, "dataloader")])
def test_a_loss_is_the_bottleneck_from_a_fifth_of_the_time(percent, cause):
    assert taking(Job.load)(percent).to_dict()["bottleneck"] == cause


def steps_of(profile):
    return profile.to_dict()["steps"]


@pytest.mark.parametrize(("first_us", "is_warmup"), [(14_500, False), (15_500, True)])
def test_a_first_step_is_warm_up_if_it_takes_half_as_long_again(first_us, is_warmup):
    profile = loop(lambda job, index: compute(job, 10_000 if index else first_us))
    assert [step["warmup"] for step in steps_of(profile)] == [is_warmup, False, False, False]


@pytest.mark.parametrize(("extra", "work"), [(4, None), (5, "evaluation")])
def test_a_step_with_a_tenth_more_forward_layers_holds_an_evaluation(extra, work):
    def step(job, index):
        for _ in range(45 + extra * (index == 2)):
            job.run(100, "aten::mm")
        job.run(100, "aten::mm", **{"Sequence number": index, "Fwd thread id": 1})

    assert [step["extra_work"] for step in steps_of(loop(step))] == [None, None, work, None]


@pytest.mark.parametrize(
    ("compiling", "us", "unsteady"), [([5], 6000, [5]), ([5], 4000, []), ([2, 5], 6000, [])]
)
def test_only_a_lone_slow_step_that_compiles_is_not_steady(compiling, us, unsteady):
    def step(job, index):
        if index in compiling:
            with job.range("compile_inner (dynamo_timed)"):
                job.python(us)
        compute(job, 10_000)

    steps = steps_of(loop(step, steps=7))
    assert [each["index"] for each in steps if not each["steady"]] == unsteady
    assert [each["index"] for each in steps if each["extra_work"] == "compile"] == unsteady
