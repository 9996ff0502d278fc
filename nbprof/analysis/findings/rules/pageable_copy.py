"""Batches are copied through pageable memory, which blocks the host and overlaps nothing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_to_host, line_at
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Fix, not_blocking
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.model.roles import PAGEABLE_COPIES, UPLOADS
from nbprof.units import size

_LEAST_SHARE = 0.05
_FEWEST_BURSTS = 3


@dataclass(frozen=True)
class PageableCopy(Rule):
    name, label = "pageable-copy", "blocking copies"

    copies: int
    moved_bytes: int | None
    is_pageable: bool
    are_uploads: bool
    loop_line: SourceLine | None
    """The line that fetches the batches."""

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
        are_uploads = 2 * copies.duration_ns[copies.has(*UPLOADS)].sum() > copies.duration_ns.sum()
        loop_line = line_at(process, events.start_ns[host.fetching])
        return cls(cost, len(copies), moved, is_pageable, bool(are_uploads), loop_line)

    def describe(self, program: Program) -> Wording:
        how = "through pageable memory" if self.is_pageable else "while the host waited"
        moved = "data" if self.moved_bytes is None else size(self.moved_bytes)
        advice = "Copy asynchronously from pinned host memory, or keep the data on the GPU."
        fix = Fix()
        if program.framework == "PyTorch" and self.are_uploads:
            advice = (
                "Copy from pinned memory with `non_blocking=True`, or keep the data on the GPU."
            )
            if program.facts.loaders:
                pinning = settings.of_the_loader(program, self.loop_line, pin_memory=True)
                copying = not_blocking(program.code.at(self.cost.line))
                advice = f"{pinning.sentence.rstrip('.')}, and copy with `non_blocking=True`."
                if program.library:
                    advice = pinning.sentence
                fix = pinning.fix + copying if pinning.fix and (copying or program.library) else ()
        elif not self.are_uploads:
            advice = "Keep the results on the GPU, or reduce them there before copying them."
        return Wording(
            "Copies between the host and the GPU block both",
            f"{self.copies:,} copies moved {moved} {how}.",
            advice,
            fix,
            brief="on copies that block the host",
        )
