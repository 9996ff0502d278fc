"""Batches are copied through pageable memory, which blocks the host and overlaps nothing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import PAGEABLE_COPIES
from nbprof.units import duration, size

_LEAST_SHARE = 0.05
_FEWEST_BURSTS = 3


@dataclass(frozen=True)
class PageableCopy(Rule):
    name = "pageable-copy"

    copies: int
    moved_bytes: int | None
    copy_ns: int
    is_pageable: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, host = process.events, process.host
        copies = events.take(host.bulk_copies & process.in_window)
        # Loading a model is one burst of copies. Batches come between the kernels.
        kernels = Intervals.of(events, events.is_a(Kind.KERNEL))
        if len(np.unique(np.searchsorted(kernels.start_ns, copies.start_ns))) < _FEWEST_BURSTS:
            return None
        account = process.account
        waiting = np.isin(account.wait, host.waits_for_bulk_copies)
        cost = cost_to_host(process, waiting | account.running(host.bulk_copies))
        if not cost.reaches(_LEAST_SHARE):
            return None
        moved = None if (copies.size_bytes == NONE).any() else int(copies.size_bytes.sum())
        is_pageable = bool(events.has(*PAGEABLE_COPIES).any())
        return cls(cost, len(copies), moved, int(copies.duration_ns.sum()), is_pageable)

    def describe(self, program: Program) -> Wording:
        how = "through pageable memory" if self.is_pageable else "while the host waited"
        moved = "data" if self.moved_bytes is None else size(self.moved_bytes)
        advice = "Copy asynchronously from pinned host memory, or keep the data on the GPU."
        hint = "Try pinned memory"
        if program.framework == "PyTorch":
            advice = (
                "Pin the host memory (`DataLoader(pin_memory=True)` or `.pin_memory()`) and "
                "copy with `non_blocking=True`, or keep the data on the GPU."
            )
            hint = "Try `pin_memory` with `non_blocking`"
        return Wording(
            f"{self.copies:,} copies moved {moved} {how} in {duration(self.copy_ns)}. With the "
            f"waits that they force, they kept kernels from running for "
            f"{self.cost.share_in_words}.",
            advice,
            hint,
        )
