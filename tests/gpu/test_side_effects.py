"""Profiling initialises nothing and creates no context."""

import pytest

from tests.gpu.conftest import kernel_lines
from tests.support.kernel import by_name, lines_of, notes_of

pytestmark = pytest.mark.gpu

ON_A_THREAD = "t = threading.Thread(target=lambda: torch.ones(1).cuda()); t.start(); t.join()"


@pytest.mark.parametrize(
    "first_touch",
    ["pass", "torch.cuda.is_available()", "ctypes.CDLL('libcuda.so.1').cuInit(0)", ON_A_THREAD],
    ids=["tensor", "is_available", "another library", "worker thread"],
)
def test_the_first_kernel_is_caught(gpu_kernel, first_touch):
    kernel = gpu_kernel()
    kernel.run(
        f"""
        %%gpuprofile
        import threading, torch
        before = driver_state()
        {first_touch}
        torch.ones(4, device="cuda").sin();
        """
    )
    profile = kernel.profile()
    assert kernel.value("before") is None
    assert kernel.value("driver_state()") == [0]
    assert kernel_lines(kernel, "Fill") == [5]
    assert kernel_lines(kernel, "sin_kernel") == [5]
    assert profile["gpu_trace"]["status"] == "complete"
    assert "late-start" in kernel.note_codes()


def test_a_cell_that_leaves_cuda_alone_can_still_fork_and_mask(gpu_kernel):
    kernel = gpu_kernel(gpus=2)
    reply = kernel.run("%%gpuprofile\nimport os, torch\ntorch.ones(2).sum();")
    assert "did not initialise CUDA" in reply.text
    assert "--force" in reply.text
    assert kernel.value("driver_state()") is None

    reply = kernel.run(
        """
        %%gpuprofile --quiet --no-lines
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1).cuda())
        child.start(); child.join()
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        torch.ones(1, device="cuda")
        child.exitcode, torch.cuda.device_count()
        """
    )
    assert reply.result == "(0, 1)"
    assert kernel.profile()["devices"][0]["kernel_count"] == 1


def test_force_initialises_the_driver_but_creates_no_context(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run("%%gpuprofile --force\nimport torch\ntorch.ones(2).sum();")
    assert "aten::sum" in by_name(kernel.profile()["operators"])
    assert kernel.profile()["gpu_trace"]["status"] == "none"
    assert kernel.value("driver_state()") == []
    kernel.run("%%gpuprofile\ntorch.ones(2, device='cuda');")
    assert kernel.profile()["gpu_trace"]["status"] == "complete"


def test_work_on_the_second_gpu_leaves_the_first_untouched(gpu_kernel):
    kernel = gpu_kernel(gpus=2)
    for _ in range(2):
        kernel.run("%%gpuprofile\nimport torch\ntorch.ones(4, device='cuda:1').sin();")
        assert [(d["index"], d["kernel_count"]) for d in kernel.profile()["devices"]] == [(1, 2)]
        assert kernel.value("driver_state()") == [1]


def test_the_call_log_has_nothing_of_ours(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    calls = "[c.name for c in simgpu.calls() if c.name in ('cuInit', 'context_created')]"
    kernel.run("%%gpuprofile\nimport simgpu, torch\ntorch.ones(2).sum();")
    assert kernel.value(calls) == []
    reply = kernel.run(
        "%%gpuprofile\ntorch.ones(1, device='cuda:1')\nsimgpu.launch('slow', 3e5, device=1)"
    )
    assert kernel.value(calls).count("context_created") == 1
    assert lines_of(kernel.profile(), reply.cell)[3]["gpu_ns"] == pytest.approx(3e8, rel=0.005)


def test_a_loaders_workers_ask_the_driver_nothing(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run("import os, torch\nx = torch.ones(4, device='cuda')")
    kernel.run("%%gpuprofile\nlist(torch.utils.data.DataLoader(range(4), num_workers=2));")
    log = "map(str.split, open(os.environ['SIMGPU_LOG']))"
    askers = kernel.value(f"list({{int(c[0]) for c in {log} if c[2] == 'cuDeviceGetCount'}})")
    assert askers == [kernel.value("os.getpid()")]


def test_the_gpu_is_traced_after_a_recording_whose_thread_has_ended(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run(
        """
        import threading, torch
        x, block = torch.ones(4, device="cuda"), nbprof.profile()
        starter = threading.Thread(target=block.__enter__); starter.start(); starter.join()
        block.__exit__(None, None, None)
        """
    )
    kernel.run("%%gpuprofile\nx.sin();")
    assert kernel_lines(kernel, "sin_kernel") == [2]


def test_their_profiler_can_be_the_first_to_touch_cuda(gpu_kernel):
    kernel = gpu_kernel()
    reply = kernel.run(
        """
        %%gpuprofile --quiet
        import torch
        with torch.profiler.profile() as theirs:
            torch.ones(4, device="cuda")
        sum(event.device_type.name == "CUDA" for event in theirs.events())
        """
    )
    assert reply.result == "1"
    assert "PyTorch profiler" in notes_of(kernel.profile())


def test_ranks_forked_from_a_profiled_cell_use_and_profile_their_own_gpus(gpu_kernel):
    kernel = gpu_kernel(gpus=2)
    kernel.run(
        """
        import os, torch
        def work(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            with nbprof.profile(save="run/"):
                torch.ones(8, device=f"cuda:{rank}").sin()
        """
    )
    reply = kernel.run(
        "%%gpuprofile\ntorch.multiprocessing.start_processes(work, nprocs=2, start_method='fork')"
    )
    assert "To profile ranks" in reply.text
    devices = kernel.value("nbprof.load('run/').to_dict()['devices']")
    assert [(d["rank"], d["index"], d["kernel_count"]) for d in devices] == [(0, 0, 2), (1, 1, 2)]
    assert kernel.value("driver_state()") is None
