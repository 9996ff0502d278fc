"""All the figures of a job, in one place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from nbprof.analysis.coverage import Coverage, Status
from nbprof.analysis.job.findings import job_diagnoses
from nbprof.analysis.job.straggler import find_straggler
from nbprof.analysis.job.tables import added_up, lines_across, slowest_steps
from nbprof.analysis.summary import Summary, Tables, summarise
from nbprof.model.intervals import Intervals
from nbprof.model.job import Clock, Job
from nbprof.model.notes import Note
from nbprof.model.plain import plain
from nbprof.units import duration, named_ranks

_BY_RANK = ("compiles", "signposts", "memory", "device_usage")


@dataclass(frozen=True)
class RankRow:
    rank: int
    traced_ns: int
    status: Status
    compute_ns: int | None
    """Kernels other than collectives, or with no GPU work the host's operators."""
    comm_ns: int | None
    comm_exposed_ns: int | None
    """The three are None if the rank's work was not recorded."""
    clock_offset_ns: int | None
    clock_error_ns: int | None


@dataclass(frozen=True, eq=False)
class JobSummary(Tables):
    """Its tables are sums over the ranks, and each step is the slowest rank's."""

    job: Job
    parts: list[Summary]
    ranks: list[RankRow]
    traced: Intervals
    """When any rank was traced."""
    straggler: int | None
    """An index into `parts`."""

    @property
    def notes(self) -> tuple[Note, ...]:
        """What only some ranks have to say is marked with their numbers."""
        ranks_by_note: dict[Note, list[int]] = defaultdict(list)
        for row, part in zip(self.ranks, self.parts, strict=True):
            for note in dict.fromkeys((*part.untraced_notes, *part.notes)):
                ranks_by_note[note].append(row.rank)
        shared = (
            note
            if len(ranks) == len(self.ranks)
            else replace(note, text=f"On {named_ranks(ranks)}: {note.text}")
            for note, ranks in ranks_by_note.items()
        )
        return (*self.job.notes, *self._job_notes(), *shared)

    def to_dict(self) -> dict[str, Any]:
        traces, traced_ns = self.job.ranks, self.traced.total_ns
        devices = []
        for part in self.parts:
            unwatched_ns = traced_ns - part.trace.traced.total_ns
            for device in part.device_dicts():
                device["idle_ns"] += unwatched_ns
                device["idle_by_cause"]["unknown"] += unwatched_ns
                devices.append(device)
        return {
            "wall_ns": traces[0].wall_ns,
            "traced_ns": traced_ns,
            "truncated": any(trace.truncated for trace in traces),
            "notes": [note.text for note in self.notes],
            "devices": devices,
            "ranks": plain(self.ranks),
            **self.tables_dict(),
            **{name: list(self._with_ranks(name)) for name in _BY_RANK},
            "state_before": None,
            "state_after": None,
        }

    def _with_ranks(self, name: str) -> Iterator[dict[str, Any]]:
        for part in self.parts:
            rows = getattr(part if hasattr(part, name) else part.trace, name)
            yield from ({"rank": part.trace.rank, **plain(row)} for row in rows)

    def _job_notes(self) -> Iterator[Note]:
        present = [row.rank for row in self.ranks]
        size = max(present[-1] + 1, *(trace.world_size or 0 for trace in self.job.ranks))
        if size > len(present):
            edges = zip([-1, *present], [*present, size], strict=True)
            absent = [range(low + 1, high) for low, high in edges if high > low + 1]
            text = f"There is no profile for {named_ranks(absent)} of this job's {size:,}."
            yield Note(f"{text} A rank leaves none if it is killed or not profiled.", True)
        errors_ns = [row.clock_error_ns for row in self.ranks[1:] if row.clock_error_ns is not None]
        if errors_ns:
            yield Note(
                "The clocks were aligned by the ends of matching collectives, to within "
                f"{duration(max(errors_ns))}."
            )
        if loose := [row.rank for row in self.ranks if row.clock_offset_ns is None]:
            yield Note(
                f"Too few collectives match to align the clock of {named_ranks(loose)}, so it is "
                "taken as it is, with an unknown error."
            )


AnySummary: TypeAlias = Summary | JobSummary


def summarise_job(job: Job) -> JobSummary:
    """The job must be aligned."""
    parts = [summarise(trace) for trace in job.ranks]
    straggler = find_straggler(parts)
    traced = Intervals.concatenate([trace.traced for trace in job.ranks])

    def table(name: str, *identity: str) -> list[Any]:
        tables = (getattr(part, name) for part in parts)
        rows = added_up(tables, lambda row: tuple(getattr(row, key) for key in identity))
        return sorted(rows, key=lambda row: row.order)

    return JobSummary(
        coverage=_coverage([part.coverage for part in parts]),
        devices=[device for part in parts for device in part.devices],
        kernels=table("kernels", "name"),
        operators=table("operators", "name"),
        operators_by_shape=table("operators_by_shape", "name", "shapes"),
        modules=table("modules", "name"),
        lines=lines_across([part.lines for part in parts]),
        steps=slowest_steps(part.steps for part in parts),
        diagnoses=job_diagnoses(parts, straggler),
        cells={name: text for part in parts[::-1] for name, text in part.cells.items()},
        job=job,
        parts=parts,
        ranks=[_rank_row(part, clock) for part, clock in zip(parts, job.clocks, strict=True)],
        traced=Intervals.union(traced.start_ns, traced.end_ns),
        straggler=straggler.index if straggler else None,
    )


def _rank_row(part: Summary, clock: Clock) -> RankRow:
    trace, spans = part.trace, part.communication
    is_known = not trace.untraced_reason and part.coverage.status != "missing"
    compute_ns, comm_ns, exposed_ns = (
        each.total_ns if is_known else None for each in (spans.computing, spans.busy, spans.exposed)
    )
    return RankRow(
        *(trace.rank or 0, trace.traced.total_ns, part.coverage.status),
        *(compute_ns, comm_ns, exposed_ns, clock.offset_ns, clock.error_ns),
    )


def _coverage(parts: Sequence[Coverage]) -> Coverage:
    statuses = {part.status for part in parts} - {"none"} or {"none"}
    counts = [(p.launches, p.launches_without_activity, p.activities_without_launch) for p in parts]
    status: Status = statuses.pop() if len(statuses) == 1 else "partial"
    return Coverage(status, *np.sum(counts, axis=0).tolist())
