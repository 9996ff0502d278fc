"""Collectives run while no compute overlaps with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Found, Rule, Wording
from nbprof.analysis.rules.cost import cost_of_spans
from nbprof.model.columns import lookup
from nbprof.units import counted, percent

_LEAST_SHARE = 0.10


@dataclass(frozen=True)
class ExposedCommunication(Rule):
    name = "exposed-communication"

    collectives: int
    overlapped_share: float
    is_on_device: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, rows, exposed = process.events, process.collectives, process.activity.exposed
        latest = lookup(rows, np.searchsorted(events.start_ns[rows], exposed.start_ns, "right") - 1)
        cost = cost_of_spans(process, exposed.start_ns, exposed.end_ns, process.links.stack[latest])
        if not cost.reaches(_LEAST_SHARE):
            return None
        overlapped_share = 1 - exposed.total_ns / process.activity.communicating.total_ns
        return cls(cost, len(rows), overlapped_share, bool(events.on_device[rows].any()))

    def beside(self, found: Found, index: int) -> Self | None:
        waiting = sum(late.cost.share for i, late in found["straggler"].items() if i != index)
        return self if self.cost.share - waiting >= _LEAST_SHARE else None

    def describe(self) -> Wording:
        return Wording(
            f"Nothing but communication ran for {self.cost.share_in_words}: compute overlapped "
            f"with {percent(self.overlapped_share, 1)} of "
            f"{counted(self.collectives, 'collective')}. This includes waiting for other ranks.",
            "Compute more for each exchange (larger batches, or accumulation under no_sync()), "
            "send less (16-bit gradients), or overlap the two with async_op=True or smaller "
            "buckets.",
            brief="communication that does not overlap with compute",
            hint="compute more for each exchange",
            is_device_work=self.is_on_device,
        )
