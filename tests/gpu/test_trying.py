"""`%%gputry` with a GPU: memory, generators, and the switches that need one."""

import pytest

from tests.gpu.conftest import IS_SIMULATED
from tests.support.kernel import Kernel
from tests.support.trials import HELPERS, QUICK, tried

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")]

SETUP = """
loader = DataLoader(TensorDataset(torch.randn(4096, 1024)), 8)
model = nn.Sequential(nn.Linear(1024, 1024), nn.Dropout(), nn.Linear(1024, 1024)).cuda()
opt = torch.optim.AdamW(model.parameters())
"""
TRAIN = """
for step, (x,) in zip(range(5), loader):
    loss = model(x.cuda()).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
ON_THE_GPU = "digest(model.state_dict(), torch.cuda.get_rng_state()), torch.cuda.memory_allocated()"


@pytest.fixture(scope="module")
def kernel():
    with Kernel(SIMGPU_MACHINE="new", SIMGPU_COUNT="1", SIMGPU_MEMORY_MIB="2048") as kernel:
        kernel.run(f"%load_ext nbprof{HELPERS}")
        yield kernel


def test_a_cell_that_first_initialises_cuda_leaves_its_generator_as_seeded(kernel):
    kernel.run("torch.manual_seed(7)")
    cell = "model = nn.Linear(8, 8)\nfor _ in range(9): model(torch.ones(8))"
    tried(kernel, f"--no-grad {QUICK}", f"torch.manual_seed(1)\n{cell}")
    assert not kernel.value("torch.cuda.is_initialized()")
    tried(kernel, f"--fused {QUICK}", f"torch.manual_seed(2){SETUP}{TRAIN}")
    after = kernel.value("torch.cuda.get_rng_state().tolist()")
    assert after == kernel.value("torch.manual_seed(7) and torch.cuda.get_rng_state().tolist()")


@pytest.mark.parametrize("cell", [TRAIN, SETUP + TRAIN], ids=["old gradients", "a new model"])
def test_the_peak_is_that_of_a_plain_run(kernel, cell):
    kernel.run(f"{SETUP}{TRAIN}torch.cuda.reset_peak_memory_stats(){TRAIN}")
    plain = kernel.value("torch.cuda.max_memory_allocated()")
    peak = tried(kernel, f"--fused {QUICK}", cell)[1]["as written"]["peak_bytes"]
    assert peak == pytest.approx(plain, abs=4096)


def test_running_out_of_memory_is_a_row_and_costs_nothing(kernel):
    kernel.run(SETUP + TRAIN)
    before = kernel.value(f"[{ON_THE_GPU}, patches()]")
    cell = TRAIN + "    model[0].weight.data.copy_(torch.ones(1024, 1024))\n"
    cell += "    scratch = torch.empty(len(x), 2**20, device='cuda')"
    _, variants = tried(kernel, f"--batch 64,512 {QUICK}", cell)
    assert [each["status"] for each in variants.values()] == ["ran", "ran", "out_of_memory"]
    assert variants["batch 64"]["peak_bytes"] > 2**29 > variants["as written"]["peak_bytes"]
    assert kernel.value(f"[{ON_THE_GPU}, patches()]") == before
    assert kernel.value("torch.cuda.memory_reserved()") < 2**28


def test_each_switch_shows_in_the_operators_and_steps_are_timed_on_the_gpu(kernel):
    kernel.run(f"import simgpu{SETUP}loader = [[torch.ones(8, 1024).cuda()]] * 9")
    cell = TRAIN + "    simgpu.launch('long', 30_000)"
    _, variants = tried(kernel, f"--amp --tf32 --fused {QUICK}", cell)
    assert [each["status"] for each in variants.values()] == ["ran"] * 4
    assert variants["as written"]["steps_per_second"] < 1 / 0.030
    assert 'torch.autocast("cuda", torch.bfloat16)' in variants["amp"]["fix"]
    assert not kernel.value("torch.backends.cuda.matmul.allow_tf32")
    kernel.run("torch.set_float32_matmul_precision('high')")
    assert tried(kernel, f"--tf32 {QUICK}", cell)[1]["tf32"]["status"] == "already_on"
