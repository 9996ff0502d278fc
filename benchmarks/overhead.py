"""What profiling costs, against PyTorch's own profiler: python -m benchmarks.overhead

It uses the GPU if there is one. The model is small, so that the host, where all the overhead
lies, is the bottleneck.
"""

import compileall
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import Scorecard, in_fresh_process, peak_resident_mb, resident_mb

MODULE = "benchmarks.overhead"
REPEATS = 3

MODEL = """
import time, torch
from torch import nn
device = "cuda" if torch.cuda.is_available() else "cpu"
layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).to(device)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(1, 4, 16, device=device)

def train(steps):
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    return times

train(5);
"""


def new_shell():
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
    shell.display_formatter.active_types = ["text/plain", "text/html"]  # As in a notebook.
    return shell


def run(shell, cell):
    shell.run_cell(cell, store_history=True).raise_error()
    return shell.user_ns


def shell_with_model():
    shell = new_shell()
    run(shell, "%load_ext nbprof")
    run(shell, MODEL)
    return shell


def operators_per_step():
    names = run(shell_with_model(), "%%gpuprofile p --force --quiet\ntrain(10);")
    return int(names["p"].operators["count"].sum()) / 10, names["device"]


def time_to_report(tool, steps):
    """Seconds from the end of the work to the finished report, and the added peak memory."""
    shell = shell_with_model()
    work = f"train({steps}); end = time.perf_counter()"
    if tool == "nbprof":
        cell = f"%%gpuprofile --limit inf\n{work}"
    else:
        run(shell, "import torch._inductor.config")  # Its first start would import this.
        cell = f"with torch.profiler.profile() as p:\n    {work}\nprint(p.key_averages().table())"
    before_mb = resident_mb()
    end = run(shell, cell)["end"]
    return time.perf_counter() - end, peak_resident_mb() - before_mb


def step_times(rounds):
    """For each round, the median step under bare Kineto and under nbprof, taken back to back."""
    shell = shell_with_model()
    cells = (
        "with torch.profiler.profile():\n    times = train(12)",
        "%%gpuprofile --quiet\ntimes = train(12)",
    )
    return [[median(run(shell, cell)["times"]) for cell in cells] for _ in range(rounds)]


def time_to_load():
    shell = new_shell()
    run(shell, "%pwd")
    start = time.perf_counter()
    shell.run_line_magic("load_ext", "nbprof")
    return time.perf_counter() - start


def time_of_cell_hooks():
    shell = new_shell()
    result = shell.run_cell("%load_ext nbprof", store_history=True)
    start = time.perf_counter()
    for _ in range(1000):
        shell.events.trigger("pre_run_cell", result.info)
        shell.events.trigger("post_run_cell", result)
    return (time.perf_counter() - start) / 1000


def main():
    compileall.compile_dir(Path(__file__).parents[1] / "nbprof", quiet=1)  # As installing does.
    card = Scorecard()
    per_step, device = in_fresh_process(MODULE, "operators_per_step")
    print(f"A training step on {device} has {per_step:,.0f} operators")

    load_ms = 1000 * median(in_fresh_process(MODULE, "time_to_load") for _ in range(7))
    card.add("%load_ext, ms", load_ms, at_most=30)
    hooks_ms = 1000 * in_fresh_process(MODULE, "time_of_cell_hooks")
    card.add("hooks around each cell, ms", hooks_ms, at_most=0.2)

    rounds = in_fresh_process(MODULE, "step_times", 60)
    bare_ms, ours_ms = (1000 * median(times) for times in zip(*rounds, strict=True))
    ratio = median(ours / bare for bare, ours in rounds)
    card.add(
        "step / bare Kineto",
        ratio,
        f"{ours_ms:.2f} ms, {bare_ms:.2f} ms",
        at_most=1.05 if sys.version_info >= (3, 12) else 1.15,
    )

    for events in (100_000, 500_000):
        steps = round(events / per_step)
        runs = [
            [
                x
                for tool in ("nbprof", "torch")
                for x in in_fresh_process(MODULE, "time_to_report", tool, steps)
            ]
            for _ in range(REPEATS)
        ]
        our_s, our_mb, their_s, their_mb = map(median, zip(*runs, strict=True))
        card.add(
            f"{events:,} events, speed-up",
            their_s / our_s,
            f"{our_s:.2f} s, {their_s:.2f} s",
            at_least=8,
        )
        card.add(
            f"{events:,} events, memory",
            our_mb / their_mb,
            f"{our_mb:.0f} MB, {their_mb:.0f} MB",
            at_most=0.5,
        )
    card.finish()


if __name__ == "__main__":
    main()
