"""Each rule on constructed traces: a fault, its fix, and healthy code that looks a little alike."""

import numpy as np
import pytest

from nbprof.model.markers import Compile
from nbprof.model.notes import Note
from nbprof.model.state import DeviceState, Snapshot
from nbprof.model.trace import Overhead
from tests.support.reports import details
from tests.support.traces import Job, launch, samples_of

STEPS = 20


def loop(body, steps=STEPS, **trace_fields):
    job = Job()
    for index in job.steps(steps):
        body(job, index)
    return job.profile(**trace_fields)


def rules(profile):
    return [finding.rule for finding in profile.findings]


def assert_leads(profile, rule, planted_us):
    assert rules(profile)[:1] == [rule]
    assert profile.findings[0].at_stake_ns == pytest.approx(planted_us * 1000, rel=0.2)


def test_dataloader():
    def step(load_us, workers=False):
        return lambda job, index: (job.load(load_us(index), workers), job.run(5000), job.item())

    faulty = loop(step(lambda _: 4000))
    assert_leads(faulty, "dataloader", STEPS * 4000)
    assert str(faulty).startswith(
        "The GPU was idle for 43% of each step, mostly waiting for the DataLoader."
    )
    assert rules(loop(step(lambda index: 90_000 if index == 0 else 20, workers=True))) == []
    assert rules(loop(lambda job, _: (job.load(4000), job.run(5000)))) == []  # Hidden by the queue.


def test_sync():
    faulty = loop(lambda job, _: (job.python(3000), job.run(5000), job.item()))
    assert_leads(faulty, "sync", STEPS * 3000)
    assert rules(faulty) == ["sync"]
    assert "aten::item" in faulty.findings[0].message
    assert rules(loop(lambda job, _: (job.python(3000), job.run(5000)))) == []
    assert rules(loop(lambda job, _: (job.run(50_000), job.item()))) == []  # A long, free wait.


def test_pageable_copy():
    faulty = loop(lambda job, _: (job.upload(3000), job.run(5000)))
    assert_leads(faulty, "pageable-copy", STEPS * 3000)
    assert rules(loop(lambda job, _: (job.upload(3000, pinned=True), job.run(5000)))) == [
        "copy-bound"
    ]
    loading_a_model = Job()
    for _ in range(50):
        loading_a_model.upload(3000)
    loading_a_model.run(5000)
    assert rules(loading_a_model.profile()) == ["copy-bound"]


def test_blocking_copies_on_rocm():
    def upload(call):
        def step(job, _):
            with job.inside("aten::copy_"):
                job.queue("Memcpy HtoD (Host -> Device)", 3000, call, cat="gpu_memcpy")
                job.events[-2]["dur"] += 3000 * (blocks := call == "hipMemcpyWithStream")
                job.python(3000 * blocks)
            job.run(5000)

        return loop(step)

    assert_leads(faulty := upload("hipMemcpyWithStream"), "pageable-copy", STEPS * 3000)
    assert "pageable" not in faulty.findings[0].message  # The trace does not say.
    assert rules(upload("hipMemcpyAsync")) == ["copy-bound"]


def test_launch_bound():
    faulty = loop(lambda job, _: [job.run(3) for _ in range(100)])
    assert_leads(faulty, "launch-bound", STEPS * 100 * 24)
    assert "Profiling slows launches" in faulty.findings[0].message
    assert rules(loop(lambda job, _: job.run(300))) == []
    assert rules(loop(lambda job, _: [job.run(us) for us in [9000] + [3] * 100])) == []


@pytest.mark.parametrize(
    ("call", "is_tempered"),
    [("cuLaunchKernel", True), ("cuGraphLaunch", False), ("hipLaunchKernel", False)],
)
def test_launch_bound_jax_may_have_lost_its_graphs_to_tracing(call, is_tempered):
    def step(job, _):
        for _ in range(100):
            job.python(20)
            job.queue("fusion", 3, call)

    (finding,) = loop(step, framework="JAX").findings
    assert finding.rule == "launch-bound"
    assert ("No CUDA graph ran" in finding.message) == is_tempered


def test_python_bound():
    assert_leads(
        loop(lambda job, _: (job.run(100), job.item(), job.python(6000))),
        "python-bound",
        STEPS * 6000,
    )
    assert rules(loop(lambda job, _: (job.run(1000), job.python(100)))) == []
    assert rules(loop(lambda job, _: (job.run(7000), job.python(6000)))) == []


def test_fp32_matmul():
    def products(name, us=5000, capability=(8, 0), **fields):
        return loop(lambda job, _: job.run(us, "aten::mm", name), capability=capability, **fields)

    assert_leads(products("ampere_sgemm_128x64_nn"), "fp32-matmul", STEPS * 5000)
    assert "float16" in products("volta_sgemm_64x64", capability=(7, 5)).findings[0].advice
    assert rules(products("cutlass_80_tensorop_s1688gemm")) == []
    assert rules(products("ampere_sgemm_128x64_nn", tf32_allowed=True)) == []
    assert rules(products("maxwell_sgemm_128x64_nn", capability=(6, 1))) == []
    assert rules(loop(lambda job, _: job.queue("sgemm", 5000, "hipLaunchKernel"))) == []
    typed = {"Input type": ["float", "float"], "Input Dims": [[9, 9], [9, 9]]}
    assert rules(loop(lambda job, _: job.run(5000, "aten::mm", "gemm", **typed))) == ["fp32-matmul"]


def test_unfused_attention():
    def layers(*operators):
        return loop(lambda job, _: [job.run(1000, f"aten::{name}") for name in operators])

    faulty = layers("addmm", "bmm", "div", "_softmax", "bmm", "addmm")
    assert_leads(faulty, "unfused-attention", STEPS * 4000)
    assert rules(layers("addmm", "_scaled_dot_product_flash_attention", "addmm")) == []
    assert rules(layers("bmm", "addmm", "_softmax", "addmm", "bmm")) == []


def test_slow_optimizer():
    def training(compute_us, operator, count):
        def step(job, _):
            job.run(compute_us)
            with job.range("Optimizer.step#Adam.step"):
                for _ in range(count):
                    job.run(3, operator)

        return loop(step)

    faulty = training(100, "aten::add_", 200)
    assert_leads(faulty, "slow-optimizer", STEPS * 200 * 27)
    assert "launch-bound" not in rules(faulty)
    assert rules(training(1000, "aten::_foreach_add_", 30)) == []
    assert rules(training(90_000, "aten::add_", 200)) == []


def test_recompile():
    def compiling(in_steps):
        job, compiles = Job(), []
        for index in job.steps(STEPS):
            if index in in_steps:
                start_ns = int(job.now - 1001) * 1000
                compiles.append(
                    Compile("f", max(0, start_ns), 50_000_000, index > 0, "size mismatch")
                )
                with job.range("compile_inner (dynamo_timed)"):
                    job.python(50_000)
            job.run(1000)
        return job.profile(compiles=tuple(compiles))

    faulty = compiling(range(8))
    assert_leads(faulty, "recompile", 7 * 50_000)
    assert "recompiled f 7 times. The last time, size mismatch" in faulty.findings[0].message
    assert compiling(range(STEPS)).findings[0].share > 0.8  # Its part of the bar.
    assert rules(compiling([0])) == rules(compiling([0, 1])) == []


def test_allocator_churn():
    def step(job, index, frees=True, until=STEPS):
        job.run(5000)
        job.item()
        for call in ["cudaFree"] * frees + ["cudaMalloc"] if index < until else []:
            job.call(call, 800)

    assert_leads(loop(step), "allocator-churn", STEPS * 1600)
    assert rules(loop(lambda job, index: step(job, index, until=0))) == []
    assert rules(loop(lambda job, index: step(job, index, frees=False, until=5))) == []


def test_throttling():
    def at(clock_mhz, mask, limit_watts=70):
        limits = {"power_limit_watts": limit_watts, "default_power_limit_watts": 70}
        device = DeviceState(cuda_index=0, primary_context=True, max_sm_clock_mhz=2000, **limits)
        state = Snapshot(driver="initialised", fork_safe=False, devices=(device,))
        states = {"state_before": state, "state_after": state}
        samples = samples_of(
            np.linspace(0, 2, 40), mask, utilization_percent=100, sm_clock_mhz=clock_mhz
        )
        return loop(lambda job, _: job.run(100_000), samples=samples, **states)

    assert_leads(at(1000, 0x40), "throttling", STEPS * 50_000)
    assert rules(at(2000, 0)) == rules(at(1800, 0x4, limit_watts=60)) == []

    like_a_t4, lowered = at(1100, 0x4), at(1100, 0x4, limit_watts=60)
    assert rules(like_a_t4) == []
    assert "no (at its power cap)" in str(like_a_t4)
    assert "from 60 W to the default 70 W" in lowered.findings[0].advice


def test_stray_context():
    def with_context(is_stray):
        device = DeviceState(cuda_index=1, primary_context=True, context_is_stray=is_stray)
        notes = (Note("stray-context", "cuda:1 has a context."),) * is_stray
        state = Snapshot(driver="initialised", fork_safe=False, devices=(device,), notes=notes)
        return loop(lambda job, _: job.run(1000), state_after=state)

    (finding,) = with_context(True).findings
    assert (finding.rule, finding.at_stake_ns) == ("stray-context", 0)
    assert finding.message.startswith("cuda:1 has a context")
    assert rules(with_context(False)) == []


def test_pauses_in_a_few_steps_are_named_by_their_cause():
    def pausing(when):
        return loop(
            lambda job, index: (job.python(30_000 * when(index)), job.run(2000), job.item()),
            steps=40,
        )

    faulty = pausing(lambda index: index % 10 == 5)
    assert_leads(faulty, "python-bound", 4 * 30_000)
    assert rules(faulty) == ["python-bound"]
    assert "Nearly all of it is in 4 of the" in faulty.findings[0].message
    assert rules(pausing(lambda index: False)) == rules(pausing(lambda index: index < 2)) == []


def test_lost_records_raise_no_finding():
    job = Job()
    for index in job.steps(STEPS):
        job.run(100)
        job.events.append(launch(10_000 + index, job.now))
        job.load(5000)
    profile = job.profile()
    idle = profile.to_dict()["devices"][0]["idle_by_cause"]
    assert rules(profile) == []
    assert idle["dataloader"] == 0
    assert idle["unknown"] > 0


def test_the_idle_ends_of_a_file_raise_no_finding():
    job = Job()
    for _ in range(2):
        job.load(50_000)
    job.run(10_000)
    with job.inside("aten::empty"):
        job.wait()
    job.python(900_000)
    job.call("cudaDeviceSynchronize", 1)
    assert rules(job.profile()) == []
    assert "900 ms before and after the recorded work" in details(job.profile())


@pytest.mark.parametrize(("added_ms", "expected"), [(2, ["python-bound"]), (48, [])])
def test_a_finding_about_the_host_must_survive_subtracting_the_overhead(added_ms, expected):
    job = Job()
    for _ in job.steps(10):
        job.python(15_000)
        job.run(10_000)
    overhead = Overhead(added_ms * 10**6, "estimated", added_ms * 10**6)
    profile = job.profile(options=(), overhead=overhead)
    assert [finding.rule for finding in profile.findings] == expected


@pytest.mark.parametrize(("kernels", "kernel_us"), [(48, 3), (50, 3), (10, 14), (100, 14)])
def test_an_idle_gpu_gets_advice_however_many_kernels_it_ran(kernels, kernel_us):
    assert rules(loop(lambda job, _: [job.run(kernel_us) for _ in range(kernels)])) == [
        "launch-bound"
    ]
