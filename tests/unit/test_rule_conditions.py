"""The counts, sizes and durations that the rules ask for, on traces just either side of each."""

from dataclasses import replace

import pytest

from nbprof.model.columns import NONE
from nbprof.model.state import DeviceState, Snapshot
from tests.support.made_up import line_log
from tests.support.traces import Job, span
from tests.unit.test_thresholds import (
    churn,
    compute,
    cpu_operator,
    findings,
    kernels,
    launches,
    loop,
    losing,
    optimizer,
    recompile,
    sync,
    taking,
    throttled,
    two_gpus,
    two_ranks,
)

KIB, MIB = 1 << 10, 1 << 20


def in_steps(part):
    """Make a builder of eight steps, of which some number lose 20 ms to `part`."""

    def step(job, is_faulty):
        compute(job, 30_000)
        if is_faulty:
            part(job, 20_000)
        compute(job, 30)

    return lambda count: loop(lambda job, index: step(job, index >= 8 - count), steps=8)


def short_run(part):
    """Make a builder of four steps that together lose so many µs to `part`."""
    return lambda us: losing(part, us / 4, 1000)


def one_long_free(times_the_usual):
    def step(job, index):
        compute(job, 100_000)
        churn(job, 1600)
        if index == 2:
            job.python(1)
            job.call("cudaFree", 1600 * times_the_usual)

    return loop(step)


def copies(us=30_000, **size):
    def step(job, _):
        with job.inside("aten::copy_"):
            name = "Memcpy HtoD (Pageable -> Device)"
            job.queue(name, us, "cudaMemcpyAsync", cat="gpu_memcpy", **size)
            job.wait()
        compute(job, 100)

    return loop(step, steps=50)


def between_kernels(part):
    """Make a builder of 100 short kernels, each followed by so many µs of `part`."""
    return lambda us: loop(lambda job, _: [(job.run(3), part(job, us)) for _ in range(25)])


def products(busy_percent, waits_us=0, launch_us=5):
    """Steps of 10 ms with a float32 product, during which the host may wait or launch slowly."""

    def step(job, _):
        end_us = job.now + 10_000
        job.run(busy_percent * 100, "aten::mm", "sgemm")
        job.call("cudaEventSynchronize", waits_us)
        for _ in range(40):
            job.call("cudaEventRecord", launch_us)
        job.now = end_us - 5
        job.call("cudaEventRecord", 5)

    return loop(step)


def elementwise_chain(length):
    return taking(kernels(*"abc"[:length], name="elementwise_kernel<{}>"))(50)


def pattern_loop(repeats=60, operators=2, kernel_us=3):
    job, count = Job(), repeats * operators
    launches(job, count * 200, count, kernel_us, [f"aten::op{i}" for i in range(operators)])
    return job.profile()


def line_loop(hits=60, operators=2, modules=1):
    """A live recording of one line that runs many times."""
    job, runs = Job(), []
    for hit in range(hits):
        start_us = int(job.now) - 1000
        with job.inside(f"nn.Module: Linear_{hit % modules}", "python_function"):
            for index in range(operators):
                job.run(3, f"aten::op{index}")
        runs.append((0, start_us, int(job.now) - 1000, 1))
    return job.profile(options=(), line_log=line_log(["y = f(x)"], [NONE], runs))


def late_in(count):
    return two_ranks(lambda step: 4000 * (step >= 20 - count))


def late_by(percent):
    """A few long delays make the cost. The other steps decide whether the rank is often late."""
    return two_ranks(lambda step: 10_000 if step % 4 == 3 else 10_600 * percent / (100 - percent))


def memory_used(percent):
    device = DeviceState(
        cuda_index=0,
        primary_context=True,
        record_allocated_bytes=50 * MIB,
        memory_used_bytes=(percent - 50) * MIB,
        memory_total_bytes=100 * MIB,
    )
    after = Snapshot(driver="initialised", fork_safe=False, devices=(device,))
    before = replace(after, devices=())
    return loop(lambda job, _: job.run(1000), state_before=before, state_after=after)


def allocate(job, size, total):
    args = {"Device Type": 1, "Device Id": 0, "Addr": total, "Bytes": size}
    event = span("cpu_instant_event", "[memory]", job.now, 0, **args, **{"Total Allocated": total})
    job.events.append(event | {"ph": "i"})


def leak(rises, first=MIB):
    """Steps that keep these many bytes, after one that keeps `first`."""
    sizes = [first, *rises]

    def step(job, index):
        if sizes[index]:
            allocate(job, sizes[index], sum(sizes[: index + 1]))
        compute(job, 1000)

    return loop(step, len(sizes))


def leak_without_steps(iterations):
    """Every other iteration keeps memory, so only slices of two or more all rise."""
    job, runs = Job(), []
    for index in range(iterations):
        runs.append((0, index * 100, index * 100 + 100, 1))
        job.now = 1000 + index * 100
        job.run(3)
        if index % 2 == 0:
            allocate(job, MIB, (index // 2 + 1) * MIB)
    return job.profile(line_log=line_log(["kept.append(x)"], [NONE], runs))


def slow_call(name, is_first=False):
    """Make a builder of a run with one call of so many µs, before or between two kernels."""

    def build(us):
        job = Job()
        if not is_first:
            compute(job, 1000)
        job.call(name, us)
        compute(job, 1000)
        return job.profile(options=())

    return build


def first_operator(us, later_us=0):
    """An operator that pauses before its launch, the first time and a later time."""
    job = Job()
    for pause_us in (us, later_us):
        with job.inside("aten::mm"):
            job.python(pause_us)
            job.queue("gemm", 3)
    return job.profile(options=())


HOST_BOUND = "The host sets the pace"

# Each case gives words of a finding, a builder, a value without those words, and one with them.
CASES = {
    "smallest cost": ("[cpu-operator]", short_run(cpu_operator), 950, 1050),
    "smallest cost of Python": ("[python-bound]", short_run(Job.python), 9500, 10_500),
    "long stretch": ("[python-bound]", between_kernels(Job.python), 480, 520),
    "long dispatch": ("[cpu-operator]", between_kernels(cpu_operator), 95, 105),
    "syncs": ("[sync]", in_steps(sync), 2, 3),
    "rounds of churn": ("[allocator-churn]", in_steps(churn), 2, 3),
    "outlying free": ("[allocator-churn]", one_long_free, 10.5, 9.5),
    "bursts of copies": ("[pageable-copy]", in_steps(Job.upload), 2, 3),
    "bulk bytes": ("[pageable-copy]", lambda kib: copies(bytes=kib * KIB), 255, 256),
    "bulk time without a size": ("[pageable-copy]", copies, 24, 25),
    "optimizer's kernels": (
        "[slow-optimizer]",
        lambda count: taking(lambda job, us: optimizer(job, us, count))(30),
        19,
        20,
    ),
    "busy GPU": ("[fp32-matmul]", products, 48, 52),
    "GPU-bound": (HOST_BOUND, products, 82, 78),
    "waits for the GPU": (HOST_BOUND, lambda us: products(60, waits_us=us), 3100, 2900),
    "full queue": (HOST_BOUND, lambda us: products(60, launch_us=us), 105, 95),
    "chain": ("[unfused-elementwise]", elementwise_chain, 2, 3),
    # A file's first iteration only sets the pattern.
    "repeats of a pattern": ("[tensor-loop]", pattern_loop, 50, 51),
    "operators in a pattern": ("[tensor-loop]", lambda n: pattern_loop(operators=n), 17, 16),
    "median work in a loop": ("[tensor-loop]", lambda us: pattern_loop(kernel_us=us), 51, 50),
    "hits of a line": ("[tensor-loop]", line_loop, 49, 50),
    "kinds of operator": ("[tensor-loop]", lambda n: line_loop(operators=n), 1, 2),
    "operators on a line": ("[tensor-loop]", lambda n: line_loop(operators=n), 17, 16),
    "modules of a line": ("[tensor-loop]", lambda n: line_loop(modules=n), 3, 2),
    "uneven GPUs": ("GPU 0 was busy for", lambda us: two_gpus(us, 10_000), 19_000, 21_000),
    "throttled samples": ("[throttling]", lambda n: throttled(200, of_200=n), 19, 20),
    "drop at a power cap": ("[throttling]", lambda mhz: throttled(mhz, mask=0x4), 710, 690),
    "late steps": ("[straggler]", late_in, 11, 12),
    "lateness": ("[straggler]", late_by, 4.4, 5.6),
    "first recompile": ("[recompile]", lambda step: recompile(12, step), 1, 2),
    "full memory": ("[memory-pressure]", memory_used, 89, 91),
    "growing steps": ("[memory-growth]", lambda count: leak([MIB] * count), 3, 4),
    "share of steps": ("[memory-growth]", lambda n: leak([MIB] * n + [0] * (20 - n)), 15, 16),
    "least growth": ("[memory-growth]", lambda kib: leak([kib * KIB // 4] * 4), 31, 32),
    "share of peak": ("[memory-growth]", lambda kib: leak([kib * KIB] * 4, 99 * MIB), 245, 265),
    "ample growth": ("[memory-growth]", lambda mib: leak([mib * MIB // 4] * 4, 1 << 33), 15, 16),
    "slices of a loop": ("[memory-growth]", leak_without_steps, 16, 17),
    "slow set-up call": ("[cold-start]", slow_call("cuModuleLoad"), 1000, 1001),
    "slow first call": ("[cold-start]", slow_call("cudaMalloc", is_first=True), 19_000, 21_000),
    "slow first operator": ("[cold-start]", first_operator, 950, 1050),
    "slower than later": ("[cold-start]", lambda us: first_operator(us, 5000), 9500, 10_500),
}


@pytest.mark.parametrize(("words", "build", "outside", "inside"), CASES.values(), ids=CASES)
def test_a_finding_needs_its_condition(words, build, outside, inside):
    assert words not in findings(build(outside))
    assert words in findings(build(inside))


@pytest.mark.parametrize("bit", range(9))
def test_only_heat_and_hardware_slowdowns_are_faults(bit):
    is_fault = 1 << bit in (0x8, 0x20, 0x40, 0x80)
    assert ("[throttling]" in findings(throttled(800, mask=1 << bit))) == is_fault


@pytest.mark.parametrize(("us", "cause"), [(950, "launch"), (1050, "other")])
def test_a_slow_call_into_the_driver_is_not_launching(us, cause):
    idle_ns = slow_call("cudaEventRecord")(us).to_dict()["devices"][0]["idle_by_cause"]
    assert max(idle_ns, key=idle_ns.get) == cause
