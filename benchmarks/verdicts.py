"""How often comparisons and `%%gputimeit` are right: python -m benchmarks.verdicts"""

import time
from collections import Counter

import nbprof
from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import new_shell, run

PAIRS = 100
CELL = """%%gpuprofile p --quiet --force
for _ in range(20):
    for _ in range(products): matrix @ matrix
    matrix.sum().item()
    nbprof.step()
"""
TIMEIT_CELL = """%%gputimeit t --quiet --seconds 0.25
for _ in range(8): matrix @ matrix
# vs
for _ in range(products): matrix @ matrix
"""


def verdicts():
    """For each factor of extra work, the count of each verdict."""
    shell = new_shell()
    run(shell, "%load_ext nbprof\nimport nbprof, torch\nmatrix = torch.ones(192, 192)")

    def profile(factor):
        shell.user_ns["products"] = int(40 * factor)
        return run(shell, CELL)["p"]

    return [
        Counter(nbprof.compare(profile(1), profile(factor)).verdict for _ in range(PAIRS))
        for factor in (1, 1.25, 2)
    ]


def timeit_verdicts():
    """The same for `%%gputimeit`, and the seconds that it and `%timeit` take by default."""
    shell = new_shell()
    run(shell, "%load_ext nbprof\nimport time, torch\nmatrix = torch.ones(192, 192)")

    def seconds(magic):
        start = time.perf_counter()
        run(shell, f"{magic} time.sleep(0.001)")
        return time.perf_counter() - start

    def verdict(factor):
        shell.user_ns["products"] = int(8 * factor)
        return run(shell, TIMEIT_CELL)["t"].candidates[1].verdict

    defaults = seconds("%gputimeit --quiet"), seconds("%timeit -q")
    return defaults, [Counter(verdict(factor) for _ in range(PAIRS)) for factor in (1, 1.25)]


def score(card, subject, same, quarter):
    false, found = PAIRS - same.get("unclear", 0), quarter.get("slower", 0)
    card.add(f"{subject}: false verdicts in 100", 100 * false / PAIRS, at_most=5)
    card.add(f"{subject}: 25% slowdowns found in 100", 100 * found / PAIRS, at_least=90)


def main():
    card = Scorecard()
    same, quarter, double = in_fresh_process("benchmarks.verdicts", "verdicts")
    score(card, "compare", same, quarter)
    found = 100 * double.get("slower", 0) / PAIRS
    card.add("compare: 2x slowdowns found in 100", found, at_least=90)
    (ours, peer), counts = in_fresh_process("benchmarks.verdicts", "timeit_verdicts")
    score(card, "%%gputimeit", *counts)
    detail = f"({ours / peer:.2f}x %timeit's {peer:.1f} s)"
    card.add("seconds for a first %gputimeit of a 1 ms statement", ours, detail, at_most=3)
    card.finish()


if __name__ == "__main__":
    main()
