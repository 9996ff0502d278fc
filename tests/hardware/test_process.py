"""Contexts, memory and sensors, against the driver, PyTorch's counters and nvidia-smi."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kernel import by_name, notes_of

pytestmark = pytest.mark.also_on("simulator")

MIB = 1 << 20
SMI_FIELDS = "uuid,name,memory.total,memory.used,enforced.power.limit,clocks.max.sm"


def test_the_start_waits_for_cuda_and_a_fork_before_it_works(machine):
    kernel = machine.kernel()
    reply = kernel.run("%%gpuprofile\nimport multiprocessing, torch\ntorch.ones(2).sum();")
    kernel.run("%gpustate")
    assert "did not initialise CUDA" in reply.text
    assert kernel.value("driver_state()") is None

    run = machine.profile(
        kernel,
        """
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1).cuda())
        child.start(); child.join()
        before = driver_state()
        x = torch.ones(4, device="cuda")
        """,
    )
    run.check_whole()
    assert kernel.value("child.exitcode") == 0
    assert kernel.value("before") is None
    assert kernel.value("driver_state()") == [0]
    assert run.sources_of("Fill") == {'x = torch.ones(4, device="cuda")'}
    assert "when the code initialised CUDA" in notes_of(run.figures)


def test_force_creates_no_context(machine):
    kernel = machine.kernel()
    machine.profile(kernel, "import torch\ntorch.ones(2).sum();", "--force", name="forced")
    assert kernel.value("driver_state()") == []
    machine.profile(kernel, "torch.ones(2, device='cuda');").check_whole()


def test_the_peak_of_memory(machine):
    kernel = machine.kernel("import torch\nolder = torch.empty(8 << 18, device='cuda')")
    work = """
        kept = torch.empty(16 << 18, device="cuda")
        torch.empty(64 << 18, device="cuda").sin_();
        """
    run = machine.profile(kernel, work, "--memory")
    row = run.figures["memory"][0]
    assert row["peak_allocated_bytes"] == kernel.value("torch.cuda.max_memory_allocated()")
    assert row["allocated_after_bytes"] == kernel.value("torch.cuda.memory_allocated()")
    assert row["reserved_after_bytes"] == kernel.value("torch.cuda.memory_reserved()")
    assert run.line("kept =")["live_at_peak_bytes"] == 16 * MIB


def test_kept_graphs_the_split_of_the_peak_and_a_snapshot(machine):
    kernel = machine.kernel(
        """
        import torch
        from torch.cuda import memory_allocated, memory_reserved, memory_snapshot
        torch.cuda.memory._record_memory_history(stacks="python")
        model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.ReLU()).cuda()
        adam, x = torch.optim.Adam(model.parameters()), torch.empty(4096, 2048, device="cuda")
        """
    )
    work = """
        model(x).sum().backward(); adam.step()
        before = memory_allocated()
        losses = [model(x).sum() for _ in range(8)]
        """
    row = machine.profile(kernel, work, "--memory").figures["memory"][0]
    peak, weights = kernel.value("torch.cuda.max_memory_allocated()"), 4 * 2049 * 2048
    parts = {"weights": weights, "gradients": weights, "optimizer": 2 * weights}
    assert sum(row["peak_by_category"].values()) == peak
    assert {name: row["peak_by_category"][name] for name in parts} == pytest.approx(parts, rel=0.05)
    free = "(b['size'] for s in memory_snapshot() for b in s['blocks'] if b['state'] == 'inactive')"
    assert row["largest_free_block_bytes"] == kernel.value(f"max({free})")

    kernel.run("torch.cuda.memory._dump_snapshot('snapshot.pickle')")
    (loaded,) = kernel.value("nbprof.load('snapshot.pickle').to_dict()['memory']")
    totals = [loaded["allocated_bytes"], loaded["reserved_bytes"]]
    assert totals == kernel.value("[memory_allocated(), memory_reserved()]")
    assert loaded["peak_allocated_bytes"] == pytest.approx(peak, rel=0.01)

    cleanup = kernel.value("nbprof.memory().to_dict()['cleanup']")
    assert cleanup["freed_bytes"] == kernel.value("memory_allocated() - before")
    kernel.run("\n".join(cleanup["code"]))
    assert kernel.value("memory_allocated() - before") == 0


def test_running_out_of_memory(machine):
    kernel = machine.kernel("import torch\nfree = torch.cuda.mem_get_info()[0]")
    work = """
        hog = torch.empty(free // 2, dtype=torch.uint8, device="cuda")
        torch.empty(free, dtype=torch.uint8, device="cuda")
        """
    reply = machine.profile(kernel, work, expect_error=True).reply
    assert reply.error["ename"] == "OutOfMemoryError"
    assert f"Out of memory at {reply.cell} line 3" in reply.text
    holders = by_name(kernel.value("nbprof.memory().to_dict()")["holders"])
    allocated = kernel.value("torch.cuda.memory_allocated()")
    assert holders["hog"]["bytes"] == pytest.approx(allocated, abs=2 * MIB)
    machine.profile(kernel, "torch.ones(8, device='cuda');", name="afterwards").check_whole()


def test_nvml(machine):
    kernel = machine.kernel(
        "import torch\nx = torch.randn(8192, 8192, device='cuda').half()\nx @ x\n%gpustate"
    )
    device = next(each for each in kernel.state()["devices"] if each["cuda_index"] == 0)
    print(device)
    stand_in = [sys.executable, Path(__file__).with_name("nvidia_smi.py")]
    smi = ["nvidia-smi"] if machine.is_real else stand_in
    query = [f"--id={device['uuid']}", f"--query-gpu={SMI_FIELDS}", "--format=csv,noheader,nounits"]
    # From the kernel, whose descendants share its simulated machine.
    kernel.run(f"import subprocess\nsmi = subprocess.check_output({[*map(str, smi), *query]})")
    uuid, name, total, used, limit, top = kernel.value("smi.decode()").strip().split(", ")
    assert (device["uuid"], device["name"], device["primary_context"]) == (uuid, name, True)
    assert uuid == f"GPU-{kernel.value('str(torch.cuda.get_device_properties(0).uuid)')}"
    assert device["memory_total_bytes"] / MIB == pytest.approx(float(total), abs=1)
    assert device["memory_used_bytes"] / MIB == pytest.approx(float(used), abs=8)
    assert (device["power_limit_watts"], device["max_sm_clock_mhz"]) == (float(limit), int(top))

    product = "x @ x" if machine.is_real else "torch.cuda._sleep(10**7)"
    work = f"""
        until = time.monotonic() + 3
        while time.monotonic() < until:
            for _ in range(10): {product}
            torch.cuda.synchronize()
        """
    run = machine.profile(kernel, work)
    usage = next(each for each in run.figures["device_usage"] if each["device"] == 0)
    watts = usage["energy_joules"] / (usage["sampled_ns"] / 1e9)
    machine.measurements.append(
        f"under load: {watts:.0f} of {limit} W, {usage['mean_sm_clock_mhz']:.0f} of {top} MHz, "
        f"limited by {usage['throttle_reasons']}"
    )
    assert 0.3 * float(limit) < watts < 1.1 * float(limit)
    assert "throttling" not in [finding["rule"] for finding in run.figures["findings"]]


def test_the_doctor(machine):
    done = subprocess.run(
        [sys.executable, "-m", "nbprof", "doctor"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "GPU tracing works here" in done.stdout, done.stdout
