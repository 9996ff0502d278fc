"""A small compiled model whose kernels' lines are known, and what is asked of its recording."""

import json
import os
from pathlib import Path

NET = """\
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 128), nn.Linear(128, 64)
    def forward(self, x):
        h = self.norm(x)
        h = self.up(h)
        s = h.sin()
        h = s * h.sigmoid()
        return self.down(h) + x
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        print(end="")
        y = x.cos()
        return y.square().mean()
"""
NORM, UP, SIN, GATE, DOWN = range(8, 13)
BREAK, COS, MEAN = range(20, 23)
FORWARD = [NORM, UP, GATE, DOWN, NORM, UP, GATE, DOWN, DOWN, MEAN]
"""The line of each call that Inductor generates for the forward pass."""

STEP = "%%gpuprofile p\nloss = fast(x)\nloss.backward()"

_CACHE = Path(os.environ.get("NBPROF_CACHE", Path.home() / ".cache/nbprof")) / "inductor"
SHARED_CACHE = {"TORCHINDUCTOR_CACHE_DIR": str(_CACHE), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
"""It outlasts the tests, since a cold compile takes half a minute."""


def compile_net(kernel, device, net=NET, mode="default"):
    """Define the model and warm it up. Return the name of its cell."""
    cell = kernel.run(net, dedent=False).cell
    kernel.run(
        f"""
        model, x = Net().to({device!r}), torch.ones(32, 64, device={device!r})
        fast = torch.compile(model, mode={mode!r})
        for _ in range(3):
            model.zero_grad()
            fast(x).backward()
        model.zero_grad()
        """
    )
    return cell


def events(kernel, query, profile="p"):
    return json.loads(kernel.value(f"{profile}.events.query({query!r}).to_json(orient='records')"))
