"""The table of a job's ranks, and the notes on which are missing and how well they are aligned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nbprof.analysis.core.coverage import Status
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.recording import Clock
from nbprof.units import duration, named_ranks


@dataclass(frozen=True)
class RankRow:
    rank: int
    traced_ns: int
    status: Status
    compute_ns: int | None
    comm_ns: int | None
    comm_exposed_ns: int | None
    """This and the two times above are None if the rank's work was not recorded."""
    clock_offset_ns: int | None
    clock_error_ns: int | None


def rank_row(process: ProcessAnalysis, clock: Clock) -> RankRow:
    def total_ns(spans: Intervals) -> int | None:
        return spans.total_ns if process.is_captured else None

    return RankRow(
        rank=process.trace.rank or 0,
        traced_ns=process.trace.traced.total_ns,
        status=process.coverage.status,
        compute_ns=total_ns(process.activity.computing),
        comm_ns=total_ns(process.activity.communicating),
        comm_exposed_ns=total_ns(process.activity.exposed),
        clock_offset_ns=clock.offset_ns,
        clock_error_ns=clock.error_ns,
    )


def rank_notes(ranks: Sequence[RankRow], world_size: int) -> Iterator[Note]:
    present = [row.rank for row in ranks]
    size = max(present[-1] + 1, world_size)
    if size > len(present):
        edges = zip([-1, *present], [*present, size], strict=True)
        absent = [range(low + 1, high) for low, high in edges if high > low + 1]
        text = f"There is no profile for {named_ranks(absent)} of this job's {size:,}."
        yield Note(
            "ranks-missing", f"{text} A rank leaves none if it is killed or not profiled.", True
        )
    if errors_ns := [row.clock_error_ns for row in ranks[1:] if row.clock_error_ns is not None]:
        yield Note(
            "clocks-aligned",
            "The clocks were aligned by the ends of matching collectives, to within "
            f"{duration(max(errors_ns))}.",
        )
    if loose := [row.rank for row in ranks if row.clock_offset_ns is None]:
        yield Note(
            "clocks-unaligned",
            f"Too few collectives match to align the clock of {named_ranks(loose)}, so it is "
            "taken as it is, with an unknown error.",
        )
