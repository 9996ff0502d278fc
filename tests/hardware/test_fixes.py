"""The fixes that compile, which the simulator cannot run, pasted and run."""

import pytest

from tests.support.pasting import Notebook

SETUP = """
import torch
from torch import nn
class Chain(nn.Module):
    def forward(self, x): return (x.sin() * 2 + 1).relu().tanh()
x = torch.ones({}, device="cuda")
model = nn.Sequential(*({} for _ in range(50))).cuda().eval()
with torch.no_grad(): model(x)
"""
CELL = "with torch.no_grad():\n    for _ in range(30):\n        y = model(x)"


@pytest.mark.parametrize(
    ("shape", "layer", "rule"),
    [
        ("32, 64", "nn.Linear(64, 64)", "launch-bound"),
        ("1 << 26", "Chain()", "unfused-elementwise"),
    ],
)
def test_compiling_the_model(machine, shape, layer, rule):
    notebook = Notebook(machine.kernel(""), SETUP.format(shape, layer), CELL)
    before_ns = notebook.kernel.value("judged.steps.elapsed_ns.median()")
    notebook.paste(notebook.finding(rule)["fix"])
    assert notebook.kernel.value("judged.steps.elapsed_ns.median()") < 0.7 * before_ns
