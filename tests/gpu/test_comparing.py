"""Comparisons of live runs on a GPU."""

import pytest

pytestmark = pytest.mark.gpu

SETUP = """
import simgpu, torch
x = torch.ones(2**20, device="cuda"); x.sin().cos().exp(); torch.cuda.synchronize()
simgpu.set_kernel_us(2000)
"""
CELL = """%%gpuprofile {} --quiet --memory
kept = []
for _ in range(40):
    y = {}
    torch.cuda.synchronize()
    {}
del kept, y
"""


def test_a_gpu_fix_shows_on_its_own_line_and_memory_is_compared(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(SETUP)
    kernel.run(CELL.format("old", "x.sin().cos().exp().sin().cos().exp()", "kept.append(y)"))
    kernel.run(CELL.format("new", "x.sin().cos()", "pass"))
    kernel.run("comparison = nbprof.compare(old, new)")
    headline, lines, *_ = kernel.value("str(comparison)").split("\n\n")
    assert "Peak memory went from 168 MiB to 16.0 MiB" in " ".join(headline.split())
    assert kernel.value("comparison.memory_ratio") == pytest.approx(16 / 168)
    assert "x.sin().cos()" in lines.splitlines()[1]
    chart = kernel.value("comparison.plot().layout.to_plotly_json()")
    assert chart["annotations"][0]["text"] == "GPU time by line"
    assert chart["yaxis"]["ticktext"] == ["y = x.sin().cos()"]
