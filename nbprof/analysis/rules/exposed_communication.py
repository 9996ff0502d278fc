"""Collectives run while no compute overlaps with them."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import matching
from nbprof.analysis.cost import cost_of
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.program import Program
from nbprof.analysis.rules.base import Found, Rule, Wording
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.intervals import Intervals
from nbprof.units import counted, percent

_LEAST_SHARE = 0.10
_KINDS = {
    "reduce-scatter": re.compile("reduce_?scatter", re.IGNORECASE),
    "all-reduce": re.compile("all_?reduce|cross_device_reduce", re.IGNORECASE),
    "all-gather": re.compile("all_?gather", re.IGNORECASE),
    "broadcast": re.compile("broadcast", re.IGNORECASE),
    "all-to-all": re.compile("all_?to_?all|deep_ep", re.IGNORECASE),
    "send and receive": re.compile("send|recv", re.IGNORECASE),
}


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
        by_kind = {
            kind: each_ns[_are_of_kind(process, rows, pattern)].sum()
            for kind, pattern in _KINDS.items()
        }
        kind = next((kind for kind, ns in by_kind.items() if 2 * ns > each_ns.sum()), None)
        activity = process.activity
        exposed, all_ = (s.intersection(window) for s in (activity.exposed, activity.communicating))
        return cls(cost, int((each_ns > 0).sum()), kind, 1 - exposed.total_ns / all_.total_ns)

    def beside(self, found: Found, index: int) -> Self | None:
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
        link = " Check too that the ranks are connected by the fastest link they have."
        if not program.trains:
            advice = (
                "Exchange less: keep results sharded and gather only the part that is needed, or "
                "split the model over fewer GPUs."
            )
            return Wording(message, advice + link, "Try exchanging less between the ranks")
        advice = "Compute more for each exchange, with larger batches."
        if self.kind == "all-reduce" and program.framework == "PyTorch":
            advice = (
                "Compute more for each exchange, with larger batches or, under DDP, by "
                "accumulating gradients in no_sync()."
            )
        elif self.kind in ("all-gather", "reduce-scatter"):
            advice += " If the weights are sharded, prefetch them or shard them over fewer GPUs."
        return Wording(message, advice + link, "Try larger batches")


def _are_of_kind(process: ProcessAnalysis, rows: Ints, pattern: re.Pattern[str]) -> Mask:
    """Go by the recorded name of each collective if there is one: NCCL's kernels can be generic."""
    trace, events = process.trace, process.events
    names = [each.collective.name if each.collective else None for each in trace.details]
    by_details = np.array(
        [NONE if not name else bool(pattern.search(name)) for name in names], np.int8
    )
    told = lookup(by_details, events.details[rows])
    return np.where(told == NONE, matching(trace, events.name[rows], pattern), told == 1)
