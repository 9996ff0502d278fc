"""`%gpustate`, the samples and the doctor, with real CUDA PyTorch."""

import os
import subprocess
import sys

import pytest

from tests.support.kernel import by_cuda_index, notes_of

pytestmark = pytest.mark.gpu


def test_looking_changes_nothing(gpu_kernel):
    kernel = gpu_kernel(gpus=2)
    kernel.run("import multiprocessing, torch\n%gpustate")
    assert kernel.value("driver_state()") is None
    assert not any(by_cuda_index(kernel.state(), "primary_context"))
    reply = kernel.run(
        """
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1).cuda())
        child.start(); child.join(); child.exitcode
        """
    )
    assert reply.result == "0"

    creator = kernel.run("x = torch.randn(1, device='cuda:1')")
    for cell in ("x.cpu()", "%gpustate", "%%gpuprofile\nx + 1"):
        kernel.run(cell)
        state = kernel.state()
        assert [d["cuda_index"] for d in state["devices"] if d["primary_context"]] == [1]
        assert kernel.value("driver_state()") == [1]
    assert by_cuda_index(state, "context_created_by")[1]["cell"] == creator.count
    assert "holds no tensors" not in notes_of(state)

    reply = kernel.run("%%gpuprofile\nx + 1\ntorch.cuda.mem_get_info(0)\nx + 2")
    assert f"The context on cuda:0 was created by {reply.cell} line 3" in reply.text
    assert "cuda:0 has a context, but holds no tensors" in reply.text


def test_the_line_that_initialises_cuda_is_also_blamed_for_its_context(new_kernel):
    kernel = new_kernel()
    kernel.run("import torch")
    reply = kernel.run("%%gpuprofile\nx = torch.ones(4, device='cuda')\ny = 1\nz = 2")
    assert f"The context on cuda:0 was created by {reply.cell} line 2" in reply.text


FIELD_FAULTS = {
    "no_memory": "memory_used_bytes",
    "no_memory_v2": "memory_used_bytes",
    "no_utilization": "utilization_percent",
    "no_power": "power_watts",
    "no_energy": "energy_joules",
    "no_temperature": "temperature_c",
    "no_clocks": "sm_clock_mhz",
    "no_clock_reasons": "throttle_reasons",
    "no_processes": "processes",
}
OTHER_FAULTS = {
    "no_process_memory": "this process (memory unknown)",
    "pid_namespace": "containers",
    "other_process=0": "(1.00 GiB)",
    "gpu_lost=1": "the GPU is lost",
    "nvml_hang": "NVML stopped answering",
    "nvml_crash": "NVML crashed",
    "no_driver": "not running",
    "driver_mismatch": "differ in version",
}


def test_every_nvml_fault_gives_a_true_report(gpu_kernel):
    kernel = gpu_kernel(faults="reverse_order")
    kernel.run("import simgpu, torch; x = torch.ones(1, device='cuda:1')")
    assert by_cuda_index(kernel.state(), "nvml_index") == [1, 0]
    never_offered = kernel.state()["devices"][0]["unavailable"].keys()
    for fault, field in FIELD_FAULTS.items():
        kernel.run(f"simgpu.set_faults('reverse_order', {fault!r})")
        device = kernel.state()["devices"][0]
        assert device[field] is None
        assert device["unavailable"][field]
        assert device["name"]
        assert len(device["unavailable"].keys() - never_offered) <= 3
    for fault, sign in OTHER_FAULTS.items():
        kernel.run(f"simgpu.set_faults('reverse_order', {fault!r})\n%reload_ext nbprof")
        assert sign in kernel.run("%gpustate").text
        assert by_cuda_index(kernel.state(), "primary_context") == [False, True]
        assert kernel.run("%%gpuprofile\n(x + 1).shape").result == "torch.Size([1])"
        assert kernel.profile()["gpu_trace"]["status"] == "complete"


def test_samples_are_on_the_traces_clock(gpu_kernel):
    kernel = gpu_kernel(faults="throttle=0x20")
    kernel.run("import ctypes, simgpu, torch; torch.ones(1, device='cuda')\n%gpustate")
    kernel.run("%%gpuprofile\nsimgpu.launch('second', 1e6)\nctypes.PyDLL(None).sleep(2);")
    usage = kernel.profile()["device_usage"][0]
    assert usage["throttle_reasons"] == ["too hot (software)"]
    assert 150 < usage["energy_joules"] < 400
    busy_ns = kernel.value(
        "(lambda s: s.time_ns[s.utilization_percent == 100].tolist())"
        "(nbprof.last()._recording.processes[0].trace.devices.samples)"
    )
    planted = "nbprof.last().events.set_index('name').loc['second', ['start_ns', 'end_ns']]"
    start_ns, end_ns = kernel.value(f"list(map(int, {planted}))")
    assert start_ns < min(busy_ns) < max(busy_ns) < end_ns + 0.5e9


@pytest.mark.parametrize(
    ("faults", "status", "sign"),
    [("", 0, "GPU tracing works here"), ("cupti_busy", 1, "recorded 0 of 10 kernels")],
)
def test_the_doctor(gpu_kernel, faults, status, sign):
    gpu_kernel(faults=faults)
    environment = {**os.environ, "SIMGPU_MACHINE": "new", "SIMGPU_FAULTS": faults}
    command = [sys.executable, "-m", "nbprof", "doctor"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout
    assert sign in done.stdout, done.stdout


def test_the_private_name_that_finds_contexts_under_rocm_has_not_moved():
    """It is absent from a build for the CPU, so tests/live/test_watches.py cannot check it."""
    assert callable(pytest.importorskip("torch")._C._cuda_hasPrimaryContext)
