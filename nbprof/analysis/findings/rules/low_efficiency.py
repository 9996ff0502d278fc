"""Costly products, convolutions or attention run far below the roof of their own precision."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.efficiency.calls import Calls
from nbprof.analysis.efficiency.peaks import PRECISIONS
from nbprof.analysis.efficiency.work import Workload, work_by
from nbprof.analysis.findings.busy_gpu import blocks_of_the_longest
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.units import byte_rate, counted, elided, flop_rate, percent

_LOW_SHARE_OF_ROOF = 0.3
"""The best large products reach 50% to 85%."""
_LEAST_SHARE_OF_ONE_SHAPE = 0.02
_SHAPES_NAMED = 3
_LARGE_BYTES = 4 << 20
_LEAST_BYTES_PER_SECOND, _LEAST_FLOPS_PER_SECOND = 15e9, 30e9
"""The slowest GPUs that frameworks support do several times as much."""
_ALIGNMENTS = {"TF32": 4, "16-bit": 8, "fp8": 16}
"""The elements in 16 bytes, for the precisions that the tensor cores have."""


@dataclass(frozen=True)
class LowEfficiency(KernelRule):
    name = "low-efficiency"
    label = "slow operators"
    least_share = 0.10

    shapes: tuple[tuple[str, str], ...] = ()
    """For the costliest shapes, a sentence and its advice."""

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        slow = _slow_shapes(process)
        return _launched_by(process, np.concatenate([each.node for each in slow])) if slow else None

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        if (found := super().measure(process)) is None:
            return None
        shapes = (_explain(process, each) for each in _slow_shapes(process)[:_SHAPES_NAMED])
        return replace(found, shapes=tuple(shapes))

    def describe(self, program: Program) -> Wording:
        sentences, advice = zip(*self.shapes, strict=True)
        return Wording(
            "Costly operators run far below the GPU's limit",
            " ".join(sentences) + self.caveat,
            " ".join(dict.fromkeys(filter(None, advice)))
            or (
                "The trace shows no reason. Try other sizes or a newer library, or examine the "
                "kernels with the GPU vendor's kernel profiler."
            ),
            brief="in operators far below the GPU's limit",
        )


def _slow_shapes(process: ProcessAnalysis) -> list[Calls]:
    """Group the window's calls by their arguments, and list the slow ones, longest first."""
    modelled = process.modelled
    calls = modelled.calls
    if not len(calls):
        return []
    calls = calls.take(np.isin(calls.node, _ancestry_of_window(process)))
    sums = [
        Workload(*row) for row in work_by(calls.demand, calls.work, len(modelled.demands)).tolist()
    ]
    least_ns = _LEAST_SHARE_OF_ONE_SHAPE * process.window.total_ns
    slow = [
        index
        for index, work in enumerate(sums)
        if work.ns >= least_ns
        and (
            (work.flops and work.bound and (work.peak_share or 1) < _LOW_SHARE_OF_ROOF)
            or _is_below_any_gpu(work, int((calls.demand == index).sum()))
        )
    ]
    return [calls.take(calls.demand == i) for i in sorted(slow, key=lambda i: -sums[i].ns)]


def _is_below_any_gpu(work: Workload, calls: int) -> bool:
    """Judge large calls with no need to know the card."""
    moves_much = work.bytes >= _LARGE_BYTES * calls > 0
    is_slow = (work.bytes_per_second or 0) < _LEAST_BYTES_PER_SECOND
    return moves_much and is_slow and (work.flops_per_second or 0) < _LEAST_FLOPS_PER_SECOND


def _ancestry_of_window(process: ProcessAnalysis) -> Ints:
    """List the operators that launched work in the window, themselves or through others."""
    operators = process.links.operators
    launched = process.links.operator[process.events.on_device & process.in_window]
    return np.flatnonzero(operators.subtree_sums(sum_by(launched, 1, len(operators))))


def _launched_by(process: ProcessAnalysis, nodes: Ints) -> Mask:
    operators = process.links.operators
    is_inside = operators.inherit(np.where(np.isin(np.arange(len(operators)), nodes), 1, NONE))
    kernels: Mask = (lookup(is_inside, process.links.operator) == 1) & process.events.is_a(
        Kind.KERNEL
    )
    return kernels


def _explain(process: ProcessAnalysis, calls: Calls) -> tuple[str, str]:
    trace, operators, node = process.trace, process.links.operators, calls.node[0]
    work, demand = (
        Workload(*calls.work.sum(axis=0).tolist()),
        process.modelled.demands[calls.demand[0]],
    )
    assert demand
    name = trace.strings[operators.name[node]]
    shapes = "" if operators.shapes[node] == NONE else trace.strings[operators.shapes[node]]
    if _is_below_any_gpu(work, len(calls)):
        return (
            f"{name} on {elided(shapes, 90)} moved {byte_rate(work.bytes_per_second or 0)}, far "
            "less than any GPU's own memory can.",
            "Check whether its tensors have spilled into host memory, as Windows lets them when "
            "the GPU is full, or whether another process shares the GPU.",
        )
    precision = PRECISIONS[calls.precision[0]] if calls.precision[0] != NONE else ""
    sentence = (
        f"{name} on {elided(shapes, 90)} reached "
        f"{percent(work.peak_share or 0, 1)} of it "
        f"({flop_rate(work.flops_per_second or 0)}{precision and ' in '}{precision})"
    )
    alignment = _ALIGNMENTS.get(precision, 1)
    if odd := [size for size in demand.sizes if size % alignment]:
        return (
            f"{sentence}: its size of {odd[0]:,} is not a multiple of {alignment}, which slows the "
            "tensor cores.",
            f"Pad such sizes to a multiple of {alignment}, or better of 64.",
        )
    blocks, processors = (
        blocks_of_the_longest(trace, process.events.take(_launched_by(process, calls.node))),
        trace.devices.info_of(process.accounted_devices[0]).sm_count,
    )
    # Libraries often leave a few multiprocessors unused, which costs too little to be the reason.
    if blocks and processors and 2 * blocks < processors:
        return (
            f"{sentence}: it has {counted(blocks, 'block')} for the GPU's {processors} "
            "multiprocessors.",
            "Give each call more work: use larger batches, or join several small calls into one.",
        )
    if work.bound == "memory":
        is_thin = name in ("aten::mm", "aten::addmm")
        return (
            f"{sentence}. It is bound by memory rather than arithmetic, and moved "
            f"{byte_rate(work.bytes_per_second or 0)}.",
            "Use larger batches, so that each weight that is read serves more rows." * is_thin,
        )
    return f"{sentence}.", ""
