"""How long `%gpumemory` takes in a crowded namespace: python -m benchmarks.holders"""

import gc
import time

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import new_shell, run

NAMESPACE = """
%load_ext nbprof
import nbprof, torch
class Sample:
    def __init__(self, index): self.index = index
samples = [Sample(index) for index in range(1_000_000)]
tensors = {index: torch.ones(16) for index in range(10_000)}
"""


def seconds():
    """For the report, and for a full garbage collection of the same heap."""
    shell = new_shell()
    names = run(shell, NAMESPACE)
    start = time.perf_counter()
    gc.collect()
    collected = time.perf_counter()
    run(shell, "memory = nbprof.memory(cpu=True)\ndisplay(memory)")
    assert [len(holder.storages) for holder in names["memory"].holders] == [10_000]
    return time.perf_counter() - collected, collected - start


def main():
    card = Scorecard()
    ours, collection = sorted(in_fresh_process("benchmarks.holders", "seconds") for _ in "123")[1]
    detail = f"{ours / collection:.1f}x gc.collect()"
    card.add("1M objects and 10k tensors, seconds", ours, detail, at_most=2)
    card.finish()


if __name__ == "__main__":
    main()
