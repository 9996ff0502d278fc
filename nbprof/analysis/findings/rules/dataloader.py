"""The GPU, or on a CPU the whole loop, waits for batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import Cost, cost_of, cost_to_host
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.loader import Loader, transform_rows, worker_lines
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.workers import Worker
from nbprof.units import counted, duration, elided, known, percent

_LEAST_SHARE = 0.10
_LONGEST_HANDOVER_NS = 5_000_000
_LONGEST_INDEXING_NS = 50_000
_INDEXING = aten("select")


@dataclass(frozen=True)
class Dataloader(Rule):
    name = "dataloader"

    omits_first_batch: bool
    loader: Loader
    restarts: int
    """How often workers were started, if that is most of the cost."""
    on_gpu: bool
    is_in_memory: bool
    """Whether a sample is only an index into a tensor, or is on the GPU. Workers cannot help."""
    cores: int | None
    slowest_part: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account, loader = process.account, process.loader
        calls = Intervals.of(process.events, process.host.fetching)
        if len(calls) < 2 or loader is None:
            return None
        waiting = account.has(Cause.DATALOADER)
        # The first batch also pays for starting the workers.
        later = cost_to_host(process, waiting & (account.start_ns >= calls.end_ns[0]))
        if not later.reaches(_LEAST_SHARE):
            return None
        whole = cost_to_host(process, waiting)
        # Steady steps leave out the warm-up already.
        cost = whole if loader.workers == 0 or process.window.steps else later
        restarts = _costly_restarts(process, calls, cost)
        keeps_up = loader.workers_needed and (loader.workers or 0) >= loader.workers_needed
        if keeps_up and loader.wait_ns < _LONGEST_HANDOVER_NS and not restarts:
            return None  # Receiving a batch that is ready takes that long.
        return cls(
            cost,
            cost.ns < whole.ns,
            loader,
            restarts,
            process.on_gpu,
            _is_in_memory(process, calls),
            process.program.settings.cpu_count,
            _slowest_part(process.trace.workers),
        )

    def describe(self, program: Program) -> Wording:
        loader = self.loader
        waited = (
            f"The {'GPU' if self.on_gpu else 'loop'} waited for the DataLoader for "
            f"{self.cost.share_in_words}{', not counting the first batch' * self.omits_first_batch}"
        )
        if self.restarts:
            return Wording(
                f"{waited}, mostly while its workers were started, {self.restarts:,} times, and "
                "made their first batch.",
                "Keep the workers between epochs with `DataLoader(persistent_workers=True)`.",
                hint="Try `persistent_workers=True`",
            )
        message = f"{waited}. {self._batch_time()}{self.slowest_part}"
        if loader.workers == 0 and self.is_in_memory:
            return Wording(
                message,
                "The data is already in tensors, so workers would not help. Index whole batches, "
                "as `data[indices]`, instead of one sample at a time.",
                hint="Try indexing whole batches",
            )
        return Wording(message, *self._about_workers())

    def _batch_time(self) -> str:
        loader = self.loader
        wait, batch = duration(loader.wait_ns), known(loader.batch_ns, duration)
        if loader.workers == 0:
            return f"A batch took {batch} on average, with no worker processes."
        if loader.batch_ns is None or loader.workers is None:
            return f"The wait for a batch took {wait} on average, with worker processes."
        workers = counted(loader.workers, "worker")
        if loader.is_estimate:
            return (
                f"With {workers}, the mean wait was {wait}. They were already running, so the "
                f"time to make a batch, about {batch}, is estimated from that."
            )
        return f"A batch took {batch} to make, and with {workers} the mean wait was {wait}."

    def _about_workers(self) -> tuple[str, str]:
        needed, workers, cores = self.loader.workers_needed, self.loader.workers, self.cores
        cheaper = "do less for each sample, as by preparing the data ahead of time"
        if needed is None or workers is None or needed <= workers:
            return (
                "Raise `num_workers` or `prefetch_factor` if there are CPU cores to spare, or "
                f"{cheaper}.",
                "Try more workers or cheaper samples",
            )
        cores_needed = (
            needed if self.loader.cores_needed is None else math.ceil(self.loader.cores_needed)
        )
        advice = f"To keep up, the loop needs about {counted(needed, 'worker')}"
        iterable = " An `IterableDataset` must divide its data between them." * (workers == 0)
        if cores is None or cores_needed <= cores:
            return f"{advice}: set `num_workers={needed}`.{iterable}", f"Try `num_workers={needed}`"
        if self.loader.cores_needed is None:
            advice += (
                f", and this machine has only {counted(cores, 'core')}. Raise `num_workers` as far "
                "as it helps, and"
            )
        else:
            advice += f", which would take {cores_needed} cores. This machine has only {cores}, so"
        hint = (
            "Try `num_workers`, and cheaper samples" if workers < cores else "Try cheaper samples"
        )
        return f"{advice} {cheaper}.{iterable}", hint


def _costly_restarts(process: ProcessAnalysis, calls: Intervals, cost: Cost) -> int:
    events, host, waiting = process.events, process.host, process.account.has(Cause.DATALOADER)
    first = np.searchsorted(calls.start_ns, events.end_ns[host.driving(Role.START_WORKERS)])
    first = np.unique(first.clip(max=len(calls) - 1))
    if len(first) < 2 or not host.driving(Role.BATCH_FROM_WORKERS).any():
        return 0
    # An epoch's first batch would take its time even with the workers running.
    changes = Intervals.of(events, host.driving(Role.START_WORKERS, Role.STOP_WORKERS))
    is_most = 2 * cost_of(process, waiting, changes).ns > cost.ns
    is_most |= (
        4 * cost_of(process, waiting, Intervals.joined([changes, calls.take(first)])).ns
        > 3 * cost.ns
    )
    return len(first) * is_most


def _is_in_memory(process: ProcessAnalysis, calls: Intervals) -> bool:
    events = process.events
    if calls.holds(process.host.time_ns[events.is_a(Kind.KERNEL)]).any():
        return True
    indexing = operators_named(process.trace, _INDEXING) & calls.holds(events.start_ns)
    return bool(calls.total_ns < _LONGEST_INDEXING_NS * indexing.sum())


def _slowest_part(workers: Sequence[Worker]) -> str:
    whole_ns = sum(worker.batches.total_ns for worker in workers)
    parts = [
        f"{percent(row.total_ns, whole_ns)} was in the transform {row.name}"
        for row in transform_rows(workers)[:1]
    ]
    if line := max(worker_lines(workers), key=lambda row: row.self_cpu_ns, default=None):
        parts.append(
            f"{percent(line.self_cpu_ns, whole_ns)} was at {line.file} line {line.line} "
            f"({elided(line.source.strip(), 60)})"
        )
    return f" Of the workers' time, {', and '.join(parts)}." if parts else ""
