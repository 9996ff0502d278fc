"""What the line hook costs plain Python, and how true the reported overhead is.

python -m benchmarks.python_code
"""

import sys
from statistics import median

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import run, shell_with_model

MODULE = "benchmarks.python_code"
ROUNDS = 9
MEASURED = "--steps 12"
PLAIN = """
import pandas
column = pandas.Series(range(1_000_000))
def loop():
    total = 0
    for i in range(2_000_000):
        total += i * i
def generator():
    return sum(i * i for i in range(2_000_000))
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def recursion():
    return fib(30)
def apply():
    return column.apply(lambda value: value % 7 + 1)
def small_operators():
    for _ in range(15_000):
        batch.relu()
def add_up():
    total = 0
    for i in range(3000):
        total += i
def loops_between_operators():
    for _ in range(300):
        add_up()
        batch.relu()
def jax_operations():
    import jax.numpy as jnp
    row, weight = jnp.ones(8), jnp.eye(8)
    for _ in range(2000):
        row = jnp.tanh(row @ weight)
def training():
    return train(12)
"""


def rounds(work, options=""):
    """For each round: the plain seconds, the traced seconds, and the reported overhead."""
    shell, results = shell_with_model(), []
    run(shell, PLAIN)
    timed = f"start = time.perf_counter(); {work}(); taken = time.perf_counter() - start"
    for _ in range(ROUNDS):
        before = run(shell, timed)["taken"]
        names = run(shell, f"%%gpuprofile p --quiet {options.replace(MEASURED, '')}\n{timed}")
        traced = names["taken"]
        if options == MEASURED:  # The same twelve steps again, and then untraced ones.
            run(shell, f"%%gpuprofile p --quiet {options}\ntrain(24);")
        added_ns = names["p"].to_dict()["overhead"]["added_ns"]
        results.append(((before + run(shell, timed)["taken"]) / 2, traced, added_ns / 1e9))
    return results


def main():
    card, most = Scorecard(), 1.5 if sys.version_info >= (3, 12) else 8
    for work in ("loop", "generator", "recursion", "apply"):
        results = in_fresh_process(MODULE, "rounds", work)
        card.add(
            f"{work}, slowdown",
            median(traced / plain for plain, traced, _ in results),
            at_most=most,
        )
    for work, options in (
        ("training", ""),
        ("training", MEASURED),
        ("training", "--shapes"),
        ("training", "--stack"),
        ("small_operators", ""),
        ("loops_between_operators", ""),
        ("jax_operations", "--framework jax"),
        *([("loop", "")] if sys.version_info < (3, 12) else []),  # Later, it is lost in the noise.
    ):
        results = in_fresh_process(MODULE, "rounds", work, options)
        truth = median(traced - plain for plain, traced, _ in results)
        reported = median(added for _, _, added in results)
        detail = f"{reported * 1000:.0f} ms for {truth * 1000:.0f} ms"
        card.add(
            f"{work} {options}, error of the overhead",
            abs(reported / truth - 1),
            detail,
            at_most=1 / 3,
        )
    card.finish()


if __name__ == "__main__":
    main()
