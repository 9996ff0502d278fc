"""Collectives run while no compute overlaps with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Found, Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.collectives import KINDS
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import sum_by
from nbprof.model.intervals import Intervals
from nbprof.units import counted, percent

_LEAST_SHARE = 0.10


@dataclass(frozen=True)
class ExposedCommunication(Rule):
    name = "exposed-communication"

    collectives: int
    kind: str | None
    """The kind that has most of the cost."""
    overlapped_share: float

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
        return cls(cost, int((each_ns > 0).sum()), kind, 1 - exposed.total_ns / all_.total_ns)

    def without_overlap(self, found: Found, index: int) -> Self | None:
        waiting = sum(late.cost.share for i, late in found["straggler"].items() if i != index)
        return self if self.cost.share - waiting >= _LEAST_SHARE else None

    def describe(self, program: Program) -> Wording:
        mostly = f", mostly {self.kind}" if self.kind else ""
        message = (
            f"Only communication ran for {self.cost.share_in_words}: "
            f"{counted(self.collectives, 'collective')}{mostly}. Compute overlapped with "
            f"{percent(self.overlapped_share, 1)} of their time, which includes any wait for "
            "other ranks."
        )
        if self.kind == "send_recv":
            advice = (
                "If these are the stages of a pipeline, balance them, and keep more micro-batches "
                "in flight."
            )
            return Wording(message, advice)
        if self.kind == "all_to_all":
            advice = (
                "Send the ranks equal amounts, and split the batch so that one part computes "
                "while another is exchanged."
            )
            return Wording(message, advice, "Try overlapping the exchange with compute")
        if not program.trains:
            advice = (
                "Exchange less: keep results sharded and gather only the part that is needed, or "
                "split the model over fewer GPUs."
            )
            return Wording(message, advice, "Try exchanging less between the ranks")
        advice = "Compute more for each exchange, with larger batches."
        if self.kind == "all_reduce" and program.framework == "PyTorch":
            advice = (
                "Compute more for each exchange, with larger batches or, under DDP, by "
                "accumulating gradients in `no_sync()`."
            )
        elif self.kind in ("all_gather", "reduce_scatter"):
            advice += " If the weights are sharded, prefetch them or shard them over fewer GPUs."
        return Wording(message, advice, "Try larger batches")
