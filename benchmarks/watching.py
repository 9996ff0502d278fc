"""What watching a run costs, and how often it sees a false trend: python -m benchmarks.watching"""

import subprocess
import sys
import time
from contextlib import nullcontext
from itertools import islice

import numpy as np

import nbprof
from benchmarks.harness import Scorecard, in_fresh_process, resident_mb

ROUNDS, BLOCK = 20, 20
BURSTS = """
import random, time
while True:
    end = time.time() + random.uniform(0, 3)
    while time.time() < end: pass
    time.sleep(random.uniform(0, 2))
"""


def training(samples=800):
    """Give a step of about 2 ms, its loader and its model."""
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(160, 160) for _ in range(11)))
    optimizer = torch.optim.SGD(model.parameters(), 0)

    def step(batch):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    return step, torch.utils.data.DataLoader(torch.ones(samples * 32, 160), 32), model


def plain_python(_):
    return sum(abs(each) for each in range(20_000))


def block_seconds(work, items):
    times = [time.perf_counter()]
    for number, item in enumerate(items, 1):
        work(item)
        if number % BLOCK == 0:
            times.append(time.perf_counter())
    return np.diff(times)


def slowdowns():
    """The steps after a trace against the same with no nbprof, in turns. Also plain Python.

    A machine's speed drifts by more than the target, so the fastest blocks of each are compared.
    """
    step, loader, _ = training()
    blocks = {(is_ours, part): [] for is_ours in (True, False) for part in (step, plain_python)}
    for is_ours in (True, False, False, True) * (ROUNDS // 2):
        with nbprof.profile(steps=3, quiet=True) if is_ours else nullcontext():
            block_seconds(step, islice(loader, 8))
            for part, items in ((step, loader), (plain_python, range(200))):
                blocks[is_ours, part].extend(block_seconds(part, items))
    fast = {key: float(np.quantile(each, 0.1)) for key, each in blocks.items()}
    ratios = [fast[True, part] / fast[False, part] for part in (step, plain_python)]
    return ratios, fast[False, step] / BLOCK * 1e3


def a_million_steps():
    """What they add to the process in MB, and to the output in kB, beyond a hundred."""
    import torch

    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0)

    def sizes(steps):
        with nbprof.profile(steps=5, quiet=True) as profile:
            for _ in range(steps):
                optimizer.step()
            megabytes = resident_mb()
        assert profile.run.steps == steps
        return megabytes, len(profile._repr_html_() + str(profile)) / 1000

    sizes(100)
    return [many - few for few, many in zip(sizes(100), sizes(10**6), strict=True)]


def false_trends():
    """Ten loops of several seconds, while other processes take the cores now and then."""
    import torch

    step, loader, model = training(150)
    others = [subprocess.Popen([sys.executable, "-c", BURSTS]) for _ in range(3)]
    found = 0
    try:
        for number in range(10):
            options = [{}, {"steps": 20}, {"watch_only": True}, {"limit": 5}][number % 4]
            with nbprof.profile(quiet=True, **options) as profile:
                for _ in range(2 if not options else 10 + number):
                    for batch in loader:
                        step(batch)
                    with torch.no_grad():
                        for batch in loader if number % 2 else ():
                            model(batch)
            rules = {each.rule for each in profile.findings}
            found += bool(profile.later or rules & {"slowdown", "memory-growth"})
    finally:
        for each in others:
            each.kill()
    return found


def main():
    card = Scorecard()
    (steps, python), step_ms = in_fresh_process("benchmarks.watching", "slowdowns")
    card.add("a watched step, against no nbprof", steps, f"({step_ms:.1f} ms)", at_most=1.02)
    card.add("plain Python beside it", python, at_most=1.02)
    megabytes, kilobytes = in_fresh_process("benchmarks.watching", "a_million_steps")
    card.add("MB that a million steps add to the process", megabytes, at_most=20)
    card.add("kB that they add to the output", kilobytes, at_most=100)
    found = in_fresh_process("benchmarks.watching", "false_trends")
    card.add("healthy loops with a trend, of 10", found, at_most=0)
    card.finish()


if __name__ == "__main__":
    main()
