"""What the lines of compiled code add to the wait for a report: python -m benchmarks.compiled"""

import time
from contextlib import nullcontext
from unittest import mock

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import new_shell, run

MODEL = """
%load_ext nbprof
import time, torch
from torch import nn
device = "cuda" if torch.cuda.is_available() else "cpu"
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)
    def forward(self, x):
        h = self.first(x)
        x = x + self.attention(h, h, h, need_weights=False)[0]
        h = nn.functional.gelu(self.up(self.second(x)))
        return x + self.down(h)
model = torch.compile(nn.Sequential(*(Layer() for _ in range(12))).to(device))
optimizer, batch = torch.optim.SGD(model.parameters()), torch.randn(4, 16, 64, device=device)
def train():
    for _ in range(10):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
train()
"""
PLACING = "nbprof.capture.backends.pytorch.inductor.placing.with_compiled_calls"


def seconds():
    """The quickest wait with the lines, and without them, taking turns."""
    shell, waits = new_shell(), {True: [], False: []}
    run(shell, MODEL)
    for has_lines in (True, False) * 5:
        with nullcontext() if has_lines else mock.patch(PLACING, lambda trace, _: trace):
            names = run(shell, "%%gpuprofile p\ntrain(); end = time.perf_counter()")
        waits[has_lines].append(time.perf_counter() - names["end"])
        assert names["p"].lines.source.str.contains("self.down").any() == has_lines
    return min(waits[True]), min(waits[False])


def main():
    card = Scorecard()
    ours, without = in_fresh_process("benchmarks.compiled", "seconds")
    detail = f"{ours:.2f} s against {without:.2f} s"
    card.add("Seconds added", ours - without, detail, at_most=max(0.5, 0.15 * without))
    card.finish()


if __name__ == "__main__":
    main()
