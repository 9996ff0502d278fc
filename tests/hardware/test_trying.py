"""Each switch's gain against that of the edit that it prints, timed by hand."""

import pytest

from tests.support.pasting import pasted
from tests.support.trials import text, tried

SETUP = """
import torch
from torch import nn
from torch.utils.data import DataLoader
width, steps = (2048, 40) if device == "cuda" else (64, 8)
torch.set_float32_matmul_precision("highest")
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, index): return torch.randn(width)
layers = [m for _ in range(8) for m in (nn.Linear(width, width), nn.GELU())]
model = nn.Sequential(*layers).to(device)
opt = torch.optim.AdamW(model.parameters())
loader = DataLoader(Rows(), batch_size=256)
"""
CELL = """
for step, x in enumerate(loader):
    if step in (10, 10 + steps):
        marks = [*marks[: step > 10], (torch.zeros(1, device=device).item(), time.perf_counter())]
    if step == 10 + steps:
        break
    loss = model(x.to(device)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
RATE = "steps * len(x) / (marks[1][1] - marks[0][1])"


def rate_by_hand(kernel, setup, cell):
    kernel.run(f"{setup}\nmarks = []")
    return sorted(kernel.run(cell) and kernel.value(RATE) for _ in range(5))[2]


def check_gain(machine, option):
    kernel = machine.kernel("marks = []", OMP_NUM_THREADS="1")
    cells = {kernel.run(SETUP).cell: text(SETUP)}
    reply, variants = tried(kernel, option + " --rounds 2" * (not machine.is_real), CELL)
    print(reply.text)
    variant = list(variants.values())[1]
    setup, cell = pasted(variant["fix"], cells | {reply.cell: f"# The magic.\n{text(CELL)}"})
    gain = 1 / rate_by_hand(kernel, SETUP, CELL) * rate_by_hand(kernel, setup, cell)
    low, high = variant["interval"]
    machine.measurements.append(f"{low:.2f}x to {high:.2f}x tried; {gain:.2f}x with the edit")
    assert not machine.is_real or 0.95 * low <= gain <= 1.05 * high


@pytest.mark.parametrize("option", ["--amp", "--tf32", "--compile", "--workers 4", "--batch 1024"])
def test_a_switch_gains_what_its_edit_does(machine, option):
    check_gain(machine, option)


@pytest.mark.also_on("cpu")
def test_a_fused_optimizer_gains_what_its_edit_does(machine):
    check_gain(machine, "--fused")
