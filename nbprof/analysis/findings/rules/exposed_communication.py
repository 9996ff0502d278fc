"""Collectives run while no compute overlaps with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.collectives import KINDS
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, sum_by
from nbprof.model.intervals import Intervals
from nbprof.units import counted, percent

_LEAST_SHARE = 0.10
_SMALL_BYTES, _LONGEST_LATENCY_NS = 64 << 10, 1_000_000
"""No link needs this long for a message so small."""


@dataclass(frozen=True)
class ExposedCommunication(Rule):
    name = "exposed-communication"

    collectives: int
    kind: str | None
    """The kind that has most of the cost."""
    overlapped_share: float
    are_small: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, rows, account = process.events, process.collectives, process.account
        if not len(rows):
            return None
        is_collective = np.isin(np.arange(len(events)), rows)
        gloo = Intervals.of(events, is_collective & ~events.on_device)
        pieces = account.has(Cause.COMMUNICATION)
        pieces |= account.has(Cause.QUEUED) & gloo.holds(account.start_ns)
        if not (cost := cost_of(process, pieces)).reaches(_LEAST_SHARE):
            return None
        window = process.window.spans
        each_ns = window.covered_within(events.start_ns[rows], events.end_ns[rows])
        by_kind = sum_by(process.collective_calls.kind, process.exposed_ns(window), len(KINDS))
        kind = KINDS[by_kind.argmax()] if 2 * by_kind[:-1].max() > by_kind.sum() else None
        activity = process.activity
        exposed, all_ = (s.intersection(window) for s in (activity.exposed, activity.communicating))
        sizes = process.collective_calls.size_bytes
        is_small = (sizes != NONE) & (sizes < _SMALL_BYTES) & (each_ns > _LONGEST_LATENCY_NS)
        are_small = bool(2 * each_ns[is_small].sum() > each_ns.sum())
        overlapped_share = 1 - exposed.total_ns / all_.total_ns
        return cls(cost, int((each_ns > 0).sum()), kind, overlapped_share, are_small)

    def describe(self, program: Program) -> Wording:
        mostly = f", mostly {self.kind}" if self.kind else ""
        message = (
            f"Compute overlapped with {percent(self.overlapped_share, 1)} of the time of "
            f"{counted(self.collectives, 'collective')}{mostly}."
        )
        return Wording(
            "Communication does not overlap with compute", message, self._advice(program)
        )

    def _advice(self, program: Program) -> str:
        if self.are_small:
            return (
                "They move so little that this is a wait for another rank. Compare the ranks' "
                "traces, to find the one that arrives late."
            )
        if self.kind == "send_recv":
            return (
                "If these are the stages of a pipeline, balance them, and keep more micro-batches "
                "in flight."
            )
        if self.kind == "all_to_all":
            return (
                "Send the ranks equal amounts, and split the batch so that one part computes "
                "while another is exchanged."
            )
        if not program.trains:
            return (
                "Exchange less: keep results sharded and gather only the part that is needed, or "
                "split the model over fewer GPUs."
            )
        advice = "Compute more for each exchange, with larger batches"
        if self.kind == "all_reduce" and program.framework == "PyTorch":
            return f"{advice} or, under DDP, by accumulating gradients in `no_sync()`."
        if self.kind in ("all_gather", "reduce_scatter"):
            return f"{advice}. If the weights are sharded, prefetch them or shard them less."
        return f"{advice}."
