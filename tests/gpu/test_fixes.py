"""Mistakes that need a GPU, and the code that findings give, pasted and run on the simulator."""

import pytest

from tests.gpu.conftest import IS_SIMULATED
from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel
from tests.support.pasting import Notebook, as_if_on

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulated machine"),
]

IMPORTS = """
%load_ext nbprof
import nbprof, simgpu, time, torch
from torch import nn
from torch.utils.data import DataLoader
x = torch.ones(32, 64, device="cuda")
"""
MODEL = """
simgpu.set_kernel_us({})
model = nn.Sequential(*(nn.Linear(64, 64) for _ in range({}))).cuda().eval()
model(x).sum().backward(); torch.cuda.synchronize()
"""
INFER = "with torch.no_grad():\n    for _ in range(10):\n        y = model(x)"


@pytest.fixture(scope="module")
def kernel():
    with Kernel(SIMGPU_MACHINE="new", OMP_NUM_THREADS="1") as kernel:
        kernel.run(IMPORTS + IGNORE_OTHER_TESTS)
        yield kernel


def test_a_timer_with_no_sync(kernel):
    cell = "start = time.time()\nx.sin()\nelapsed = time.time() - start"
    notebook = Notebook(kernel, "simgpu.set_kernel_us(400_000)", cell)
    assert notebook.finding("unsynchronised-timer")["line"] == 4
    notebook.check_fix("unsynchronised-timer", "torch.cuda.synchronize()")
    assert kernel.value("elapsed") >= 0.39


@pytest.mark.parametrize(
    "cell",
    [
        "start = time.time()\nx.sin().cpu()\nelapsed = time.time() - start",
        "x.sin()\nstart = time.time()\nsum(range(1000))\nelapsed = time.time() - start",
        "start = time.time()\nx.sin()\nif time.time() - start > 60: print('late')",
    ],
)
def test_a_clock_that_misses_no_work_is_no_mistake(kernel, cell):
    assert (
        "unsynchronised-timer" not in Notebook(kernel, "simgpu.set_kernel_us(200_000)", cell).rules
    )


def test_a_loader_of_single_samples(kernel):
    setup = MODEL.format(1, 20) + "loader = DataLoader(torch.ones(128, 64))"
    cell = "with torch.no_grad():\n    for batch in loader:\n        y = model(batch.cuda())"
    notebook = Notebook(kernel, setup, cell)
    notebook.check_fix("small-batch", "DataLoader(torch.ones(128, 64), batch_size=32)")


def test_single_samples_that_fill_the_gpu_are_no_mistake(kernel):
    setup = MODEL.format(10_000, 4) + "loader = DataLoader(torch.ones(12, 64))"
    cell = "with torch.no_grad():\n    for batch in loader:\n        y = model(x)"
    assert "small-batch" not in Notebook(kernel, setup, cell).rules


def test_a_model_that_was_left_on_the_cpu(kernel):
    setup = (
        "simgpu.set_kernel_us(1000); model = nn.Linear(999, 999).eval(); big = torch.ones(999, 999)"
    )
    cell = INFER.replace("(x)", "(big)").replace("10", "30")
    notebook = Notebook(kernel, setup, cell)
    assert notebook.finding("gpu-unused")["line"] == 4
    assert 'model.to("cuda")' in notebook.finding("gpu-unused")["advice"]
    assert "gpu-unused" not in Notebook(kernel, f"{setup}.cuda(); model.cuda()", cell).rules
    assert "gpu-unused" not in Notebook(kernel, setup, "for _ in range(9): big.sort()").rules


def test_a_slow_loader(kernel):
    setup = MODEL.format(60_000, 1) + (
        "class Slow(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 12\n"
        "    def __getitem__(self, index): return time.sleep(0.04) or index\n"
        "loader = DataLoader(Slow(), batch_size=2)"
    )
    notebook = Notebook(kernel, setup, "for batch in loader:\n    x.sin().cpu()")
    notebook.check_fix("dataloader", "batch_size=2, num_workers=2, persistent_workers=True)")


def test_workers_that_restart(kernel):
    """The steps are long, so that a busy machine's delay in handing over a batch is no finding."""
    setup = MODEL.format(120_000, 1) + (
        "loader = DataLoader(range(4), 2, num_workers=1, worker_init_fn=lambda _: time.sleep(0.3))"
    )
    cell = "for _ in range(5):\n    for batch in loader:\n        x.sin().cpu()"
    notebook = Notebook(kernel, setup, cell)
    notebook.check_fix("dataloader", "persistent_workers=True")


def test_pageable_batches(kernel):
    setup = MODEL.format(5000, 1) + (
        "loader = DataLoader([torch.ones(1 << 24)] * 8, batch_size=None)"
    )
    notebook = Notebook(kernel, setup, "for batch in loader:\n    batch.cuda().sin()")
    notebook.check_fix("pageable-copy", "batch.cuda(non_blocking=True).sin()")


@pytest.mark.parametrize(
    ("line", "words"),
    [("total += loss.item()", "total += loss.detach()"), ("y = small.cuda()", "non_blocking=True")],
)
def test_a_sync_in_each_step(kernel, line, words):
    setup = "simgpu.set_kernel_us(60_000); total, small = 0, torch.ones(4).pin_memory()"
    cell = f"for _ in range(8):\n    loss = x[0, 0].cos()\n    {line}\n    time.sleep(0.04)"
    Notebook(kernel, setup, cell).check_fix("sync", words)


@pytest.mark.parametrize(("name", "words"), [("AdamW", "fused=True"), ("RMSprop", "foreach=True")])
def test_an_optimizer_that_takes_one_parameter_at_a_time(kernel, name, words):
    setup = (
        MODEL.format(1, 50) + f"optimizer = torch.optim.{name}(model.parameters(), foreach=False)"
    )
    notebook = Notebook(kernel, setup, "for _ in range(5):\n    optimizer.step()")
    notebook.check_fix("slow-optimizer", words)


def test_muon_is_not_told_to_fuse(kernel):
    setup = MODEL.format(1, 20) + "optimizer = torch.optim.Muon([each.weight for each in model])"
    finding = Notebook(kernel, setup, "for _ in range(5): optimizer.step()").finding(
        "slow-optimizer"
    )
    assert finding["fix"] is None
    assert "fused" not in finding["advice"]


def test_the_wait_in_a_scaler(gpu_kernel):
    """Simulated kernels write nothing, so memory that was used before would read as an overflow."""
    kernel = gpu_kernel(OMP_NUM_THREADS="1")
    kernel.run(IMPORTS)
    setup = MODEL.format(5000, 1) + (
        "optimizer = torch.optim.AdamW(model.parameters())\nscaler = torch.amp.GradScaler()"
    )
    cell = """
        for _ in range(6):
            simgpu.set_kernel_us(10_000)
            scaler.scale(model(x).sum()).backward()
            simgpu.set_kernel_us(1)
            scaler.step(optimizer)
            time.sleep(0.05)
            scaler.update()
    """
    notebook = Notebook(kernel, setup, cell)
    assert "GradScaler" in notebook.finding("sync")["advice"]
    notebook.check_fix("sync", "fused=True")


@pytest.mark.parametrize(
    ("card", "words"),
    [("A100", 'set_float32_matmul_precision("high")'), ("T4", 'autocast("cuda", torch.float16)')],
)
def test_float32_products(kernel, card, words):
    try:
        notebook = Notebook(kernel, MODEL.format(10_000, 4), INFER, as_if_on(card), "--shapes")
        notebook.check_fix("fp32-matmul", words)
    finally:
        kernel.run('torch.set_float32_matmul_precision("highest")')


def test_a_gtx_1650_is_not_told_to_use_autocast(kernel):
    notebook = Notebook(kernel, MODEL.format(10_000, 4), INFER, as_if_on("GTX 1650"), "--shapes")
    assert "fp32-matmul" not in notebook.rules
    assert "autocast" not in kernel.value("str(judged)")


def test_bfloat16_on_a_card_that_emulates_it(kernel):
    cell = INFER.replace("no_grad()", 'no_grad(), torch.autocast("cuda", torch.bfloat16)')
    assert (
        "emulated-precision"
        not in Notebook(kernel, MODEL.format(10_000, 4), cell, as_if_on("A100"), "--shapes").rules
    )
    notebook = Notebook(kernel, MODEL.format(10_000, 4), cell, as_if_on("T4"), "--shapes")
    notebook.check_fix("emulated-precision", 'torch.autocast("cuda", torch.float16)')


@pytest.mark.parametrize(
    ("card", "factor", "is_found"),
    [("T4", "x.double()", True), ("T4", "x", False), ("A100", "x.double()", False)],
)
def test_float64_on_a_card_that_is_slow_at_it(kernel, card, factor, is_found):
    setup = f"simgpu.set_kernel_us(10_000); a = {factor}; a @ a.T; torch.cuda.synchronize()"
    notebook = Notebook(kernel, setup, "for _ in range(10): a @ a.T", as_if_on(card))
    assert ("emulated-precision" in notebook.rules) == is_found


@pytest.mark.parametrize(("card", "can_compile"), [("T4", True), ("P100", False)])
def test_only_a_card_that_triton_supports_is_told_to_compile(kernel, card, can_compile):
    """The simulator cannot compile, so the hardware tier pastes this fix."""
    finding = Notebook(kernel, MODEL.format(1, 100), INFER, as_if_on(card)).finding("launch-bound")
    assert ("compile" in finding["advice"]) == can_compile
    fix = 'model = torch.compile(model, mode="reduce-overhead")'
    assert (fix in (finding["fix"] or "")) == can_compile
