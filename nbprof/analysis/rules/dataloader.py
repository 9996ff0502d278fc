"""The GPU, or on a CPU the whole loop, waits for batches."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import named
from nbprof.analysis.cost import cost_of, cost_to_host
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.program import Program
from nbprof.analysis.rules.base import Remedy, Rule, Wording, without
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.step_bounds import gave_a_batch
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.units import duration

_LEAST_SHARE = 0.10
_LONGEST_INDEXING_NS = 50_000
_INDEXING = re.compile("^aten::select$")


@dataclass(frozen=True)
class Dataloader(Rule):
    name = "dataloader"

    mean_wait_ns: int
    has_workers: bool
    restarts: int
    """How often workers were started, if that is most of the cost."""
    on_gpu: bool
    is_in_memory: bool
    """Whether a sample is only an index into a tensor, or is on the GPU. Workers cannot help."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, host, account = process.events, process.host, process.account
        calls = Intervals.of(events, host.fetching)
        if len(calls) < 2:
            return None
        waiting = account.has(Cause.DATALOADER)
        # The first batch also pays for starting the workers.
        later = cost_to_host(process, waiting & (account.start_ns >= calls.end_ns[0]))
        if not later.reaches(_LEAST_SHARE):
            return None
        has_workers = bool(host.fetching_from_workers.any())
        cost = later if has_workers else cost_to_host(process, waiting)

        changes = Intervals.of(events, host.changing_workers)
        starts = Intervals.of(events, host.starting_workers)
        first_calls = np.unique(
            np.searchsorted(calls.start_ns, starts.end_ns).clip(max=len(calls) - 1)
        )
        restarting = Intervals.joined([changes, calls.take(first_calls)])
        is_batch = gave_a_batch(process.trace, host, calls)
        is_usual = is_batch & ~np.isin(np.arange(len(calls)), [0, *first_calls])
        mean_ns = int(
            calls.take(is_usual).duration_ns.mean() if is_usual.any() else calls.duration_ns.max()
        )
        # An epoch's first batch would take its time even with the workers running.
        is_restarting = 2 * cost_of(process, waiting, changes).ns > cost.ns or (
            4 * cost_of(process, waiting, restarting).ns > 3 * cost.ns
        )
        restarts = len(first_calls) if has_workers and is_restarting and len(first_calls) > 1 else 0
        return cls(
            cost, mean_ns, has_workers, restarts, process.on_gpu, _is_in_memory(process, calls)
        )

    def remedy(self) -> Remedy:
        return without("in the DataLoader", Cause.DATALOADER)

    def describe(self, program: Program) -> Wording:
        waited = (
            f"The {'GPU' if self.on_gpu else 'loop'} waited for the DataLoader for "
            f"{self.cost.share_in_words}"
        )
        if self.restarts:
            return Wording(
                f"{waited}, mostly while its workers were started, {self.restarts:,} times, and "
                "made their first batch.",
                "Keep the workers between epochs with DataLoader(persistent_workers=True).",
                hint="Try persistent_workers=True",
            )
        batch = duration(self.mean_wait_ns)
        if self.has_workers:
            return Wording(
                f"{waited}. The wait for a batch took {batch} on average, with worker processes.",
                "Raise num_workers if there are CPU cores to spare. If there are none, do less for "
                "each sample, as by preparing the data ahead of time.",
                hint="Try more workers or cheaper samples",
            )
        message = f"{waited}. A batch took {batch} on average, with no worker processes."
        if self.is_in_memory:
            return Wording(
                message,
                "The data is already in tensors, so workers would not help. Index whole batches, "
                "as "
                "data[indices], instead of one sample at a time.",
                hint="Try indexing whole batches",
            )
        return Wording(
            message,
            "Load in parallel: set the DataLoader's num_workers, up to the number of CPU cores. An "
            "IterableDataset must then divide its data between them.",
            hint="Try num_workers",
        )


def _is_in_memory(process: ProcessAnalysis, calls: Intervals) -> bool:
    events = process.events
    if calls.holds(process.host.time_ns[events.is_a(Kind.KERNEL)]).any():
        return True
    indexing = named(process.trace, Kind.OPERATOR, _INDEXING) & calls.holds(events.start_ns)
    return bool(calls.total_ns < _LONGEST_INDEXING_NS * indexing.sum())
