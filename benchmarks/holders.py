"""How long `%gpumemory` takes among many objects or a long graph: python -m benchmarks.holders"""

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


def seconds_with_a_graph():
    """For the report, and for building a graph of a million nodes."""
    shell = new_shell()
    run(shell, "%load_ext nbprof\nimport nbprof, torch\ndisplay(nbprof.memory())")
    start = time.perf_counter()
    run(shell, "x = torch.ones(4, requires_grad=True)\nfor _ in range(500_000): x = (x + x).relu()")
    built = time.perf_counter()
    names = run(shell, "memory = nbprof.memory(cpu=True)\ndisplay(memory)")
    assert names["memory"].holders[0].graph_bytes
    return time.perf_counter() - built, built - start


def main():
    card = Scorecard()
    ours, collection = sorted(in_fresh_process("benchmarks.holders", "seconds") for _ in "123")[1]
    detail = f"{ours / collection:.1f}x gc.collect()"
    card.add("1M objects and 10k tensors, seconds", ours, detail, at_most=2)
    ours, building = in_fresh_process("benchmarks.holders", "seconds_with_a_graph")
    card.add("A graph of 1M nodes, seconds", ours, f"{ours / building:.1f}x building it", at_most=4)
    card.finish()


if __name__ == "__main__":
    main()
