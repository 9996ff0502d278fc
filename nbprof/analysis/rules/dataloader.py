"""The GPU, or on a CPU the whole loop, waits for batches."""

import re
from dataclasses import dataclass
from typing import Self

from nbprof.analysis.core.names import annotated
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.analysis.rules.cost import cost_of_idle
from nbprof.analysis.time.causes import Cause
from nbprof.model.intervals import Intervals
from nbprof.units import duration

_LEAST_SHARE = 0.10
_WITH_WORKERS = re.compile(r"^enumerate\(DataLoader\)#_MultiProcessing")


@dataclass(frozen=True)
class Dataloader(Rule):
    name = "dataloader"

    mean_wait_ns: int
    has_workers: bool
    on_gpu: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        idle, calls = process.idle, Intervals.of(process.events, process.host.loading)
        if len(calls) < 2:
            return None
        waiting = idle.cause == Cause.DATALOADER
        # The first batch also pays for starting the workers.
        later = cost_of_idle(process, waiting & (idle.start_ns >= calls.end_ns[0]))
        if not later.reaches(_LEAST_SHARE):
            return None
        has_workers = bool(annotated(process.trace, _WITH_WORKERS).any())
        cost = later if has_workers else cost_of_idle(process, waiting)
        return cls(cost, int(calls.duration_ns[1:].mean()), has_workers, process.on_gpu)

    def describe(self) -> Wording:
        message = (
            f"The {'GPU' if self.on_gpu else 'loop'} waited for the DataLoader for "
            f"{self.cost.share_in_words}. A batch took {duration(self.mean_wait_ns)} on average, "
            f"with {'' if self.has_workers else 'no '}worker processes."
        )
        if self.has_workers:
            hint = "try more workers or cheaper samples"
            advice = (
                "Raise num_workers, set persistent_workers=True, or do less for each sample "
                "(decode and resize ahead of time)."
            )
        else:
            hint = "try num_workers"
            advice = (
                "Load in parallel with DataLoader(num_workers=4). If the data is already in "
                "memory, index whole batches instead of single samples."
            )
        return Wording(message, advice, Cause.DATALOADER.phrase, hint)
