"""Kernels and copies land on their lines and modules."""

import pytest

from tests.gpu.conftest import kernel_lines
from tests.support.kernel import by_name, lines_of, notes_of

pytestmark = pytest.mark.gpu

SETUP = "import torch\nfrom torch import nn\nx = torch.ones(64, 64, device='cuda')"


def test_a_training_step(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run(SETUP)
    earlier = kernel.run("def activate(m):\n    return m.sin()\nnet = nn.Linear(64, 64).cuda()")
    reply = kernel.run(
        """
        %%gpuprofile
        batch = torch.ones(64, 64).cuda()
        y = activate(net(batch)).exp()
        z = y @ x
        z.sum().backward()
        """
    )
    profile = kernel.profile()
    (device,) = profile["devices"]
    lines, inner = lines_of(profile, reply.cell), lines_of(profile, earlier.cell)[2]
    assert profile["gpu_trace"]["status"] == "complete"
    assert kernel_lines(kernel, "sin_kernel") == [2]
    assert kernel_lines(kernel, "exp_kernel") == [3]
    assert lines[2]["gpu_ns"] == device["memcpy_ns"]
    assert device["memcpy_bytes"] == 64 * 64 * 4
    assert lines[3]["gpu_ns"] == lines[3]["self_gpu_ns"] + inner["gpu_ns"]
    assert lines[4]["gpu_ns"] == by_name(profile["operators"])["aten::matmul"]["gpu_ns"] > 0
    all_work = device["kernel_ns"] + device["memcpy_ns"] + device["memset_ns"]
    assert sum(line["self_gpu_ns"] for line in profile["lines"]) == all_work
    assert device["busy_ns"] + device["idle_ns"] == profile["traced_ns"]

    backward = [line["backward_gpu_ns"] for line in (inner, lines[3], lines[4])]
    assert all(backward)
    assert sum(backward) <= lines[5]["gpu_ns"]
    module = by_name(profile["modules"])["net (Linear)"]
    assert 0 < module["gpu_ns"] < lines[3]["self_gpu_ns"]
    assert 0 < module["backward_gpu_ns"] < lines[3]["backward_gpu_ns"]
    assert reply.text.startswith("The GPU was")
    assert reply.stderr == ""

    kernel.run("%%gpuprofile\ntorch.ones(3).sum();")
    assert kernel.profile()["gpu_trace"]["status"] == "none"


def test_work_that_outlasts_its_cell_is_waited_for(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run(SETUP)
    kernel.run("%gputrace start\ntorch.cuda._sleep(10**8)")
    kernel.run("torch.cuda._sleep(10**8)\n%gputrace stop")
    profile = kernel.profile()
    (device,) = profile["devices"]
    assert device["kernel_count"] == 2
    assert kernel_lines(kernel, "spin_kernel") == [2, 1]
    assert device["busy_ns"] <= profile["traced_ns"] <= profile["wall_ns"]


def test_planted_kernels(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(f"{SETUP}\nimport simgpu")
    reply = kernel.run(
        """
        %%gpuprofile
        simgpu.launch("runtime", 30_000)
        simgpu.launch("driver", 20_000, api="driver", stream=9)
        simgpu.launch_graph([("first", 1000), ("second", 4000)])
        """
    )
    profile = kernel.profile()
    gpu_us = {n: line["gpu_ns"] / 1000 for n, line in lines_of(profile, reply.cell).items()}
    assert gpu_us == pytest.approx({2: 30_000, 3: 20_000, 4: 5000}, rel=0.005)
    assert profile["gpu_trace"]["launches"] == 3
    assert profile["devices"][0]["busy_ns"] < profile["devices"][0]["kernel_ns"]

    kernel.run("%%gpuprofile --limit 5\nfor _ in range(50_000):\n    simgpu.launch('bare', 1)")
    profile = kernel.profile()
    assert profile["truncated"] is True
    assert profile["gpu_trace"]["status"] == "complete"


@pytest.mark.parametrize(
    ("fault", "status"),
    [("cupti_busy", "missing"), ("cupti_privileges", "missing"), ("cupti_drop=2", "partial")],
)
def test_lost_records_are_not_idle_time(gpu_kernel, fault, status):
    kernel = gpu_kernel(faults=fault)
    kernel.run(SETUP)
    for turn in range(2):
        reply = kernel.run("%%gpuprofile\nfor _ in range(6):\n    x.sin()")
        profile = kernel.profile()
        assert profile["gpu_trace"]["status"] == status
        assert "Likely causes" in notes_of(profile)
        if status == "missing" and turn == 0:  # Kineto logs the refusal only once.
            assert "CUPTI reported CUPTI_ERROR" in notes_of(profile)
        assert ("left no record" if status == "partial" else "not captured") in reply.text
        assert reply.stderr == ""


def test_a_gpu_that_never_finishes_can_be_given_up(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(f"{SETUP}\nimport os, signal, simgpu, threading")
    reply = kernel.run(
        """
        %%gpuprofile
        x.sin(); simgpu.launch("endless", 600e6)
        for delay in (1, 2):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
        """,
        expect_error=True,
    )
    assert "interrupt again" in reply.stderr
    assert "did not finish" in reply.text
    assert kernel_lines(kernel, "sin_kernel") == [2]


def test_a_lost_gpu_costs_no_kernel(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(f"{SETUP}\nimport simgpu")
    reply = kernel.run("%%gpuprofile\nx.sin()\nsimgpu.set_faults('gpu_lost=0')")
    assert "GPU 0 failed" in reply.text


def test_a_build_that_can_compute_but_not_trace_says_so(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run("import torch\ntorch.profiler.supported_activities = set")
    reply = kernel.run("%%gpuprofile\ntorch.ones(8, device='cuda').sin();")
    assert "can use the GPU but cannot trace it" in reply.text
    assert kernel.profile()["gpu_trace"]["status"] == "missing"


def test_cuptis_first_request_for_a_buffer_comes_before_the_users_code(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(SETUP)
    kernel.run("w = torch.ones(8, device='cuda', requires_grad=True)\nw.sin().sum().backward()")
    # Our looks at the driver on each new line would make that request too, but later.
    kernel.run("import nbprof.gpu.history\nnbprof.gpu.history.HISTORY.look = lambda *_: None")
    kernel.run("%%gpuprofile\nw.sin().sum().backward()")
    events = "nbprof.last().events"
    requests = kernel.value(f"{events}[{events}.name.str.contains('Buffer Request')].name.tolist()")
    assert len(requests) == 1  # That of autograd's thread.
    # The simulator holds that request for 2.5 ms.
    assert kernel.profile()["breakdown"]["ns_by_cause"]["tracing"] > 2_000_000


def test_stacks_that_begin_inside_a_call_do_not_give_it_the_rest_of_the_cell(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run("import torch, colorsys")
    kernel.run(
        """
        %%gpuprofile p --stack
        x = torch.ones(64, 64, device='cuda')
        for _ in range(5):
            x = torch.nn.functional.relu(x)
            colorsys.rgb_to_hsv(1, 1, 0)
            sum(range(10**7))
        """
    )
    profile = kernel.profile()
    functions = by_name(profile["functions"])
    assert functions["relu"]["count"] == 5
    assert functions["rgb_to_hsv"]["count"] == 5
    calls = "p.events.query('kind == \"python\"')"
    loop_ns = kernel.value(f"int({calls}[{calls}.name.str.endswith(': relu')].start_ns.min())")
    starts = f"{calls}[{calls}.name.str.endswith('_lazy_init')]"
    assert kernel.value(f"int(({starts}.start_ns + {starts}.duration_ns > {loop_ns}).sum())") == 0
    finding = next(each for each in profile["findings"] if each["rule"] == "python-bound")
    assert "innermost function" not in finding["message"]


def test_a_library_with_no_framework_is_told_the_one_thing_to_do(gpu_kernel):
    """The simulator's own launches stand in for those of CuPy or Numba."""
    kernel = gpu_kernel(needs_simulator=True)
    work = "import simgpu\nfor _ in range(20):\n    simgpu.launch('twice', 50, api='driver')"
    untraced = kernel.run(f"%%gpuprofile\n{work}")
    assert "add --force" in untraced.text
    assert "CUPTI" not in untraced.text
    assert kernel.profile()["findings"] == []
    traced = kernel.run(f"%%gpuprofile --force\n{work}")
    assert by_name(kernel.profile()["kernels"])["twice"]["count"] == 20
    assert not any(word in traced.text for word in ("in PyTorch", "DataLoader", "not traced"))
