"""How often `%%gputry` is right, and what it costs beside its steps: python -m benchmarks.trials"""

import time
from statistics import median
from unittest import mock

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import new_shell, run

TRIES, PASTES = 100, 10
SETUP = """%load_ext nbprof
import time, torch
from torch import nn
loader = torch.utils.data.DataLoader(torch.randn(10**4, {width}), batch_size={batch})
model = nn.Sequential(*(nn.Linear({width}, {width}) for _ in range(25)))
opt = torch.optim.AdamW(model.parameters(), lr=1e-5{more})
"""
STEP = """
    loss = model(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
CELL = f"for x in loader:{STEP}"


def false_verdicts():
    """Count "faster" for `--fused`, made to do nothing and to claim that it is on."""
    from nbprof.experiments.trying.switches.fused import Fused

    shell = new_shell()
    run(shell, SETUP.format(width=32, batch=8, more=""))
    inert = {"before_update": lambda *_: None, "is_on": lambda self, run: run is not self.baseline}
    with mock.patch.multiple(Fused, **inert):
        cell = f"%%gputry t --fused --steps 10 --quiet\n{CELL}"
        verdicts = [run(shell, cell)["t"].variants[1].verdict for _ in range(TRIES)]
    assert None not in verdicts
    return verdicts.count("faster")


def edits_within_their_interval():
    shell = new_shell()

    def seconds(more):
        run(shell, SETUP.format(width=32, batch=8, more=more))
        cell = f"for step, x in zip(range(42), loader):{STEP}    ends.append(time.perf_counter())"
        ends = run(shell, f"ends = []\n{cell}")["ends"]
        return ends[-1] - ends[1]

    def is_within():
        seconds("")
        low, high = (
            run(shell, f"%%gputry t --fused --steps 40 --quiet\n{CELL}")["t"].variants[1].interval
        )
        return low <= median(seconds("") / seconds(", fused=True") for _ in range(9)) <= high

    return sum(is_within() for _ in range(PASTES))


def share_outside_the_steps():
    """For 100 million parameters, with their gradients and AdamW's state, and default options."""
    from nbprof.experiments.trying.cell import Cell

    shell, inside = new_shell(), []
    run(
        shell, SETUP.format(width=2000, batch=32, more="") + f"for x in [next(iter(loader))]:{STEP}"
    )

    def timed(cell, original=Cell.run):
        start = time.perf_counter()
        try:
            original(cell)
        finally:
            inside.append(time.perf_counter() - start)

    with mock.patch.object(Cell, "run", timed):
        start = time.perf_counter()
        assert run(shell, f"%%gputry t --fused --quiet\n{CELL}")["t"].variants[1].rounds == 5
        return 1 - sum(inside) / (time.perf_counter() - start)


def main():
    card = Scorecard()
    false = in_fresh_process("benchmarks.trials", "false_verdicts")
    card.add('false "faster" verdicts in 100', 100 * false / TRIES, at_most=5)
    within = in_fresh_process("benchmarks.trials", "edits_within_their_interval")
    card.add("real edits within the interval, of 10", within, at_least=8)
    share = in_fresh_process("benchmarks.trials", "share_outside_the_steps")
    card.add("share of the time outside the steps", share, at_most=0.25)
    card.finish()


if __name__ == "__main__":
    main()
