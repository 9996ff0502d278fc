"""How often a live comparison is right on this machine: python -m benchmarks.verdicts"""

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


def main():
    card = Scorecard()
    same, quarter, double = map(Counter, in_fresh_process("benchmarks.verdicts", "verdicts"))
    card.add("false verdicts in 100", 100 * (PAIRS - same["unclear"]) / PAIRS, at_most=5)
    print(f"     25% slowdowns found in 100: {100 * quarter['slower'] / PAIRS:.0f}")
    card.add("2x slowdowns found in 100", 100 * double["slower"] / PAIRS, at_least=90)
    card.finish()


if __name__ == "__main__":
    main()
