"""The report names the right line, and advises only what this program can do."""

import pytest

from nbprof.analysis.findings.recompile_reasons import in_words
from tests.support.files import load_bytes
from tests.support.traces import Job, document, kernel, launch, operator, profile_of, span
from tests.unit.test_rules import loop, rules


def finding_of(profile, rule):
    (finding,) = (each for each in profile.findings if each.rule == rule)
    return finding


def backward(job, us=10):
    job.run(us, "MmBackward0", **{"Sequence number": 1, "Fwd thread id": 1})


@pytest.mark.parametrize(
    ("first_us", "place"),
    [
        (100, "spread over 10 lines: 10% at m.py line"),
        (2800, "(chiefly at m.py line 1)"),
    ],
)
def test_a_line_is_named_with_its_own_share(first_us, place):
    job = Job()
    for index in range(100):
        with job.inside(f"m.py({index % 10 + 1}): f", "python_function"), job.inside("aten::add"):
            job.python(first_us if index % 10 == 0 else 100)
            job.queue("k", 5)
    assert place in " ".join(str(load_bytes(document(job.events))).split())


@pytest.mark.parametrize(
    ("operator_name", "call", "advised", "not_advised"),
    [
        ("aten::add", "cudaLaunchKernel", "torch.compile", None),
        ("Torch-Compiled Region: 0/0", "cudaLaunchKernel", "CUDA graphs", "torch.compile"),
        ("aten::add", "cudaGraphLaunch", "capture more", "torch.compile"),
        (None, "cudaLaunchKernel", "fuse small kernels", "orch"),
    ],
)
def test_launch_advice(operator_name, call, advised, not_advised):
    job = Job()
    for _ in range(100):
        start = job.now
        job.python(30)
        job.queue("k", 2, call)
        if operator_name:
            job.events.append(operator(operator_name, start, job.now - start))
    profile = job.profile()
    assert advised in finding_of(profile, "launch-bound").advice
    assert not not_advised or not_advised not in str(profile)
    assert operator_name or "Py" not in str(profile)


@pytest.mark.parametrize(
    ("collective", "trains", "has_no_sync"),
    [("AllReduce", True, True), ("AllReduce", False, False), ("AllGather", True, False)],
)
def test_only_a_training_all_reduce_gets_advice_on_gradients(collective, trains, has_no_sync):
    def step(job, _):
        backward(job) if trains else job.run(10)
        job.run(5000, "c10d::op", f"ncclKernel_{collective}")

    advice = finding_of(loop(step), "exposed-communication").advice
    assert ("no_sync" in advice) == has_no_sync
    assert ("gradient" in advice) == has_no_sync


def test_fp32_convolution():
    def convolutions(name, capability=(7, 0)):
        return loop(
            lambda job, _: job.run(5000, "aten::cudnn_convolution", name), capability=capability
        )

    advice = finding_of(convolutions("volta_scudnn_128x64_relu"), "fp32-convolution").advice
    assert "float16" in advice
    assert "bfloat16" not in advice
    assert "GradScaler" not in advice
    assert rules(convolutions("volta_fp16_s884cudnn_fp16_256x128")) == []
    assert rules(convolutions("sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32", (8, 0))) == []
    assert rules(convolutions("implicit_convolve_sgemm<__half, __half>")) == []


def test_faster_kernels_are_not_the_first_fix_while_the_host_sets_the_pace():
    def step(job, _):
        job.load(9000)
        job.run(6000, "aten::mm", "ampere_sgemm_128x64_nn")

    profile = loop(step)
    assert rules(profile) == ["dataloader", "fp32-matmul"]
    assert "The host sets the pace" in profile.findings[1].message


def test_layout_conversion():
    def step(job, _):
        job.run(1000, "aten::cudnn_convolution", "cudnn::nchwToNhwcKernel<__half>")
        job.run(4000, "aten::cudnn_convolution", "xmma_fprop_f16f16")

    assert "channels_last" in finding_of(loop(step), "layout-conversion").advice


@pytest.mark.parametrize("is_compiled", [False, True])
def test_unfused_elementwise(is_compiled):
    def step(job, _):
        job.run(1000, name="triton_poi_fused_0" if is_compiled else "gemm")
        for name in ("pow", "add", "rsqrt", "mul"):
            job.run(1000, name=f"at::native::vectorized_elementwise_kernel<{name}>")

    advice = finding_of(loop(step), "unfused-elementwise").advice
    assert ("torch.compile" in advice) != is_compiled


@pytest.mark.parametrize(("name", "advised"), [("aten::randn", "device="), ("aten::sort", "Move")])
def test_cpu_operator(name, advised):
    def step(job, _):
        with job.inside(name):
            job.python(5000)
        job.run(100)

    finding = finding_of(loop(step), "cpu-operator")
    assert name in finding.message
    assert advised in finding.advice


@pytest.mark.parametrize(("period_us", "expected"), [(5000, "take turns"), (1250, None)])
def test_gpus_are_judged_each(period_us, expected):
    events = []
    for i in range(80):
        events += [launch(i, 1 + i / 10), kernel("gemm", i, 10 + i * period_us, 5000, device=i % 4)]
    profile = profile_of(*events)
    if expected:
        assert expected in finding_of(profile, "idle-devices").title
        assert "each of the 4 GPUs was idle for 75%" in str(profile)
    else:
        assert rules(profile) == []


def test_a_loop_of_small_operators_in_a_file():
    def step(iterations):
        return lambda job, _: [
            job.run(2, name) for _ in range(iterations) for name in ("aten::mul", "aten::add")
        ]

    assert "tensor-loop" in rules(loop(step(100), steps=4))
    assert "tensor-loop" not in rules(loop(step(10), steps=40))


@pytest.mark.parametrize(
    ("events", "said"),
    [
        ([span("mtia_ccp_events", "pe_exec", 5, 20)], "work on MTIA devices"),
        ([], "ran on the CPU"),
    ],
)
def test_a_device_that_cannot_be_read_is_named(events, said):
    headline = profile_of(operator("aten::mm", 1, 30), *events)._report.headline
    assert said in headline


@pytest.mark.parametrize(
    ("guard", "words"),
    [
        (
            "0/1: tensor 'x' size mismatch at index 0. expected 8, actual 16",
            "dimension 0 of x changed from 8 to 16",
        ),
        (
            "tensor 'L['x']' dtype mismatch. expected Float, actual Half",
            "the type of x changed from Float to Half",
        ),
        ("0/0: n == 3   # return x * n", "the value of n was no longer 3"),
        ("0/0: GLOBAL_STATE changed: grad_mode ", "a global setting changed (grad_mode)"),
        ("0/0: len(xs) == 2", "the length of xs was no longer 2"),
        ("something else", "something else"),
    ],
)
def test_a_failed_guard_is_put_in_words(guard, words):
    assert in_words(guard) == words
