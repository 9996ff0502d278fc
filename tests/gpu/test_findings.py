"""Planted faults, live. They need the simulator, whose kernels take as long as they are told to."""

import pytest

from tests.gpu.conftest import IS_SIMULATED
from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulated machine"),
]

SETUP = """
%load_ext nbprof
import nbprof, simgpu, time, torch
x = torch.ones(8, 8, device="cuda")
heads = torch.ones(2, 2, 8, 8, device="cuda", dtype=torch.half)
weights = [torch.ones(4, device="cuda", requires_grad=True) for _ in range(100)]
for weight in weights:
    weight.grad = torch.ones_like(weight)
one_by_one, fused = torch.optim.Adam(weights, foreach=False), torch.optim.Adam(weights, fused=True)
one_by_one.step(); fused.step(); x @ x
pageable = torch.ones(1 << 24)
pinned = pageable.pin_memory()
target = pageable.cuda()

class Slow(torch.utils.data.Dataset):
    def __len__(self): return 10
    def __getitem__(self, index): return time.sleep(0.04) or index
"""

# The rule; each kernel's time; a loop whose last line has the fault; the same line fixed; and the
# planted time, if the machine's speed does not decide it.
CASES = [
    (
        "dataloader",
        10_000,
        "for _ in torch.utils.data.DataLoader(Slow()): x.sin().sum().item()",
        "for _ in range(10): x.sin()",
        0.4,
    ),
    (
        "sync",
        60_000,
        "for _ in range(10):\n    time.sleep(0.04)\n    x[0, 0].sin().item()",
        "    x[0, 0].sin()",
        0.4,
    ),
    (
        "python-bound",
        1000,
        "for _ in range(10):\n    x.sin()\n    time.sleep(0.04)",
        "    pass",
        0.4,
    ),
    ("launch-bound", 1, "for _ in range(3000):\n    x.sin()", "    pass", None),
    ("fp32-matmul", 40_000, "for _ in range(10):\n    x @ x", "    heads[0, 0] @ heads[0, 0]", 0.4),
    (
        "unfused-attention",
        10_000,
        "for _ in range(10):\n    (heads @ heads).softmax(-1) @ heads",
        "    heads @ heads",
        0.3,
    ),
    (
        "pageable-copy",
        5000,
        "for _ in range(10):\n    x.sin()\n    target.copy_(pageable)",
        "    target.copy_(pinned, non_blocking=True)",
        None,
    ),
    ("slow-optimizer", 1, "for _ in range(5):\n    one_by_one.step()", "    fused.step()", None),
]


@pytest.fixture(scope="module")
def kernel():
    with Kernel(SIMGPU_MACHINE="new") as kernel:
        kernel.run(SETUP + IGNORE_OTHER_TESTS)
        yield kernel


@pytest.mark.parametrize(
    ("rule", "kernel_us", "faulty", "fix", "planted_s"), CASES, ids=[c[0] for c in CASES]
)
def test_a_planted_fault_leads_and_its_fix_clears_it(
    kernel, rule, kernel_us, faulty, fix, planted_s
):
    kernel.run(f"simgpu.set_kernel_us({kernel_us})")
    lines = faulty.splitlines()
    kernel.run("\n".join(["%%gpuprofile", *lines]))
    finding = kernel.profile()["findings"][0]
    assert (finding["rule"], finding["line"]) == (rule, len(lines) + 1)
    if planted_s:  # A busy machine can only lengthen a sleep.
        assert (
            0.8 * planted_s <= finding["at_stake_ns"] / 1e9 <= kernel.profile()["traced_ns"] / 1e9
        )
    kernel.run("\n".join(["%%gpuprofile", *lines[:-1], fix]))
    assert rule not in [finding["rule"] for finding in kernel.profile()["findings"]]


@pytest.mark.parametrize(
    ("change", "kernel_us", "pause_s"), [("gpu=0.5", 30_000, 0.04), ("host=0", 60_000, 0)]
)
def test_a_predicted_fix_comes_true(kernel, change, kernel_us, pause_s):
    cell = "%%gpuprofile {}\nfor _ in range(8):\n  x.sin().cpu(); time.sleep({}); nbprof.step()"
    kernel.run("simgpu.set_kernel_us(60_000)")
    kernel.run(cell.format("before", 0.04))
    predicted_ns = kernel.value(f"before.what_if({change}).after_ns")
    kernel.run(f"simgpu.set_kernel_us({kernel_us})")
    kernel.run(cell.format("after", pause_s))
    assert predicted_ns == pytest.approx(kernel.value("after.steps.elapsed_ns.median()"), rel=0.15)


def test_throttling_and_a_stray_context(kernel):
    kernel.run("simgpu.set_kernel_us(100_000); simgpu.set_faults('throttle=0x40')\n%gpustate")
    kernel.run("%%gpuprofile\ntorch.cuda.synchronize(1)\nfor _ in range(15): x.sin()")
    throttling, stray = kernel.profile()["findings"]
    assert (throttling["rule"], throttling["line"]) == ("throttling", 3)
    assert throttling["at_stake_ns"] == pytest.approx(0.75e9, rel=0.2)
    assert (stray["rule"], stray["line"]) == ("stray-context", 2)
