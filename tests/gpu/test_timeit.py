"""`%%gputimeit` on the simulator, whose kernels take exactly the time that they are given."""

import pytest

pytestmark = pytest.mark.gpu

SETUP = """
import time, torch
from simgpu import issued, launch
x = torch.ones(2**20, device="cuda")
def python(us):
    end = time.perf_counter() + us / 1e6
    while time.perf_counter() < end: pass
"""


def timed(kernel, *candidates, options=""):
    reply = kernel.run(f"%%gputimeit t --seconds 0.3 {options}\n" + "\n# vs\n".join(candidates))
    return reply, kernel.value("t.to_dict()['candidates']")


@pytest.fixture
def kernel(gpu_kernel):
    kernel = gpu_kernel(gpus=2, needs_simulator=True)
    kernel.run(SETUP)
    return kernel


def test_gpu_time_leaves_out_the_hosts_gaps_and_our_own_kernels(kernel):
    gapped = "launch('k', 20); python(300); launch('k', 20)"
    streams = "launch('k', 50_000); launch('k', 10, stream=8)"
    _, rows = timed(kernel, "launch('k', 500)", "launch('k', 5)", gapped, streams, "python(50)")
    gpu_us = [row["gpu_ns"] / 1000 for row in rows]
    assert gpu_us == pytest.approx([500, 5, 40, 50_000, 0], rel=0.001)
    assert [row["kernels"] for row in rows] == [1, 1, 2, 2, 0]
    assert [row["paced_by"] for row in rows[2:4]] == ["host", "GPU"]
    assert rows[0]["wall_ns"] >= 500_000
    assert rows[2]["host_ns"] >= 300_000
    assert rows[4]["wall_ns"] == rows[4]["host_ns"]
    assert kernel.value("driver_state()") == [0]


def test_the_ratio_of_two_kernels(kernel):
    _, (first, second) = timed(kernel, "launch('k', 30_000)", "launch('k', 40_000)")
    assert second["gpu_ns"] / first["gpu_ns"] == pytest.approx(4 / 3)
    assert second["ratio"] == pytest.approx(4 / 3, rel=0.05)


@pytest.mark.parametrize(("option", "share"), [("", 0.5), ("--warm-cache", 1)])
def test_the_cache_is_emptied_before_each_call(kernel, option, share):
    reply, _ = timed(kernel, "launch('mine', 100)", options=option)
    names = kernel.value("[each.name for each in issued()[-20:]]")
    assert names.count("mine") == 20 * share
    assert ("was emptied" in reply.text) == (not option)


def test_memory(kernel):
    kernel.run("torch.empty(2**28, device='cuda'); record = torch.cuda.max_memory_allocated()")
    kernel.run("before = torch.cuda.memory_allocated()")
    _, rows = timed(kernel, "x.sin().cos()", "x.sin_()", "[x.new_empty(2**30) for _ in range(9)]")
    assert [row["peak_bytes"] for row in rows] == [8 * 2**20, 0, None]
    assert rows[2]["error"] == "out of memory"
    assert kernel.value("torch.cuda.memory_allocated() == before")
    assert kernel.value("torch.cuda.max_memory_allocated() >= record")


def test_code_that_leaves_the_gpu_alone_initialises_nothing(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run("import torch")
    _, rows = timed(kernel, "torch.ones(4) + 1", "torch.ones(4) * 2")
    assert [row["error"] for row in rows] == [None, None]
    assert kernel.value("driver_state()") is None


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("throttle=0x20", "GPU 0 was throttled, which made it slower: too hot"),
        ("cupti_busy", "Some GPU times are unknown"),
        ("cupti_drop=1", "Some GPU times are unknown"),
    ],
)
def test_faults_of_the_machine(gpu_kernel, fault, warning):
    kernel = gpu_kernel(faults=fault)
    kernel.run(SETUP + "nbprof.state();")
    reply = kernel.run("%%gputimeit t\nlaunch('k', 5000)")
    assert warning in reply.text
    (row,) = kernel.value("t.to_dict()['candidates']")
    assert row["wall_ns"] >= 5_000_000
    assert (row["gpu_ns"] is None) == fault.startswith("cupti")
