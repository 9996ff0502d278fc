"""Memory over a whole run, and a watch that leaves the GPU alone."""

import re
from textwrap import indent

import pytest

pytestmark = pytest.mark.gpu

SETUP = """
%load_ext nbprof
import time, nbprof, simgpu, torch
model = torch.nn.Linear(64, 64).cuda()
opt = torch.optim.SGD(model.parameters(), 0.1)
x, table = torch.ones(8, 64, device="cuda"), torch.ones(2**24, device="cuda")
def train(): model(x).sum().backward(); opt.step()
train()
"""
LEAK = "kept = []\nfor step in range(60):\n    train()\n    kept.append(torch.ones(2**18).cuda())"


def test_leaks_caches_and_a_host_that_runs_ahead(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True)
    kernel.run(SETUP)

    syncs = "sum('Synchronize' in str(each) or 'cupti' in str(each) for each in simgpu.calls())"
    before = kernel.value(syncs)
    assert "!" not in kernel.run("%%gpuprofile --watch-only\nfor _ in range(300): train()").text
    assert kernel.value(syncs) == before
    assert kernel.profile()["run"]["memory_growth_bytes_per_step"] == 0

    # Too few steps for a trend in their times, which would rightly lead the report.
    for options in ("", "--steps 5", "--watch-only", "--memory"):
        reply = kernel.run(f"%%gpuprofile {options}\n{LEAK.replace('(60)', '(19)')}")
        profile = kernel.profile()
        assert profile["run"]["memory_growth_bytes_per_step"] == 2**20
        (message,) = (f["message"] for f in profile["findings"] if f["rule"] == "memory-growth")
        assert "1.00 MiB a step" in message
        assert "`kept` holds it" in message
        assert "full by step 16," in message
        assert "Memory grows with every step" in reply.text[:150]

    kernel.run("del kept; data = [torch.ones(2**18).cuda() for _ in range(250)]")
    kernel.run(f"def leak():\n{indent(LEAK, '  ')}")
    for cell, named in (("leak()", []), (LEAK, ["kept"])):
        text = kernel.run(f"%%gpuprofile --watch-only\n{cell}").text
        assert "1.00 MiB a step" in text
        assert re.findall(r"`(\w+)`\s+holds", text) == named

    kernel.run(f"%%gpuprofile\n{LEAK}; del kept[:-20]")
    assert "memory-growth" not in [each["rule"] for each in kernel.profile()["findings"]]

    cell = "for step in range(150):\n    train(), simgpu.launch('slow', 15_000)\n"
    cell += "    if step > 60: x[0, 0].item()"
    kernel.run(f"%%gpuprofile --steps 5\n{cell}")
    assert "slowdown" not in [each["rule"] for each in kernel.profile()["findings"]]
