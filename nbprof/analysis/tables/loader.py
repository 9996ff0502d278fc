"""How long a batch takes to make, and how many workers would keep up with the loop."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbprof.analysis.core.figures import Name, Total, combined_by, sum_by_key
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.efficiency.work import Workload
from nbprof.analysis.tables.attribution import LineRow, line_identity
from nbprof.analysis.time.step_bounds import gave_a_batch
from nbprof.model.columns import sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace
from nbprof.model.workers import Worker

_MARGIN = 1.15
"""Batches vary, so workers that only just keep up on average still make the loop wait."""
_STARVED_SHARE = 0.1


@dataclass(frozen=True)
class Loader:
    workers: int | None
    batch_ns: int | None
    """The mean time to make a batch."""
    wait_ns: int
    """The mean time that the loop waited for a batch."""
    workers_needed: int | None
    is_estimate: bool
    """Whether the workers were not seen, so that `batch_ns` comes from the waits."""
    cores_needed: float | None


def loader_of(trace: Trace, host: HostEvents) -> Loader | None:
    events = trace.events
    calls = Intervals.of(events, host.fetching)
    if not (is_batch := gave_a_batch(trace, host, calls)).any():
        return None
    # An epoch's first batch also waits for the workers to start.
    first = np.searchsorted(
        calls.start_ns, np.append(0, events.end_ns[host.driving(Role.START_WORKERS)])
    )
    is_usual = is_batch & ~np.isin(np.arange(len(calls)), first)
    wait_ns = float(calls.duration_ns[is_usual if is_usual.any() else is_batch].mean())
    # The loop can take a batch no faster than its host, or its GPU, finishes with one.
    after = Intervals(calls.end_ns, np.append(calls.start_ns[1:], calls.end_ns[-1]))
    work = np.flatnonzero(events.on_device)
    gpu_ns = sum_by(after.index_at(host.time_ns[work]), events.duration_ns[work], len(calls))
    use_ns = np.maximum(after.duration_ns, gpu_ns)[:-1][is_batch[:-1]]
    # Leave out the longest tenth, which may hold evaluations.
    use_ns = use_ns[use_ns <= np.quantile(use_ns, 0.9)] if len(use_ns) else use_ns
    pace_ns = float(use_ns.mean()) if len(use_ns) else 0

    workers, batch_ns, cpu_share = trace.settings.worker_count, None, None
    if trace.workers:
        made = Intervals.concatenate([each.batches for each in trace.workers])
        batch_ns = float(made.duration_ns.mean())
        cpu_share = sum(w.cpu_share * w.batches.total_ns for w in trace.workers) / (
            made.total_ns or 1
        )
    elif not _has_workers(trace, host):
        workers, batch_ns = 0, wait_ns
    elif workers and wait_ns > _STARVED_SHARE * pace_ns:  # Then the workers never rested.
        batch_ns = workers * (wait_ns + pace_ns)
    needed = math.ceil(_MARGIN * batch_ns / pace_ns) if batch_ns and pace_ns else None
    return Loader(
        workers=workers,
        batch_ns=None if batch_ns is None else round(batch_ns),
        wait_ns=round(wait_ns),
        workers_needed=needed,
        is_estimate=bool(workers and batch_ns and not trace.workers),
        cores_needed=cpu_share * batch_ns / pace_ns if cpu_share and batch_ns and pace_ns else None,
    )


def _has_workers(trace: Trace, host: HostEvents) -> bool:
    """Trust the count that was read, unless it was of a loader outside the traced time."""
    may_have_some = host.driving(Role.BATCH)
    return bool(
        host.driving(Role.BATCH_FROM_WORKERS).any()
        or (trace.settings.worker_count and may_have_some.any())
    )


@dataclass(frozen=True)
class TransformRow:
    name: Name
    total_ns: Total

    @property
    def order(self) -> int:
        return -self.total_ns


def transform_rows(workers: Sequence[Worker]) -> list[TransformRow]:
    sums = Counter(sum_by_key(worker.transforms_ns for worker in workers))
    return [TransformRow(name, time_ns) for name, time_ns in sums.most_common()]


def worker_lines(workers: Sequence[Worker]) -> list[LineRow]:
    """Make rows of the sampled lines. Sampling does not count how often a line ran."""
    none: dict[str, Any] = dict.fromkeys(
        ("hits", "gpu_ns", "self_gpu_ns", "backward_cpu_ns", "backward_gpu_ns", "idle_ns"), 0
    )
    tables = (
        [
            LineRow(
                file=each.line.file,
                line=each.line.line,
                source=each.line.source,
                cpu_ns=each.total_ns,
                self_cpu_ns=each.self_ns,
                charged_ns=each.total_ns,
                self_charged_ns=each.self_ns,
                worker_ns=each.total_ns,
                allocated_bytes=None,
                live_at_peak_bytes=None,
                idle_by_cause={},
                hits_are_lower_bound=True,
                work=Workload(),
                **none,
            )
            for each in worker.lines
        ]
        for worker in workers
    )
    return combined_by(tables, line_identity)
