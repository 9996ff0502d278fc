"""The table of a job's ranks."""

from __future__ import annotations

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.ranks import RankRow
from nbprof.units import duration
from nbprof.views.report.palette import GPU_COLOUR
from nbprof.views.report.table import Table, TableRow, known_cell
from nbprof.views.report.targets import Target

_MOST_RANKS = 16


def ranks_to_show(job: Analysis) -> list[int]:
    """Choose all of a small job, or else the straggler and those that waited least and most."""
    by_waiting = sorted(range(len(job.ranks)), key=lambda i: job.ranks[i].comm_exposed_ns or 0)
    extremes = {*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]}
    return sorted(extremes if job.straggler is None else {*extremes, job.straggler})


def rank_table(job: Analysis) -> Table:
    shown = ranks_to_show(job)
    rows = [_rank_row(row, job.processes[i], i == job.straggler) for i, row in enumerate(job.ranks)]
    others = tuple(row for index, row in enumerate(rows) if index not in shown)
    columns = ("compute", "communication", "not overlapped", "traced")
    left_out = f"{len(others):,} more in .ranks" if others else ""
    first = tuple(rows[index] for index in shown)
    return Table("Ranks", columns, first, GPU_COLOUR, left_out, reserve=others)


def _rank_row(row: RankRow, process: ProcessAnalysis, is_straggler: bool) -> TableRow:
    devices = ", ".join(
        f"GPU {i} {process.trace.devices.info_of(i).name or ''}".strip() for i in process.devices
    )
    times_ns = (row.compute_ns, row.comm_ns, row.comm_exposed_ns, row.traced_ns)
    return TableRow(
        label=f"Rank {row.rank}{' (straggler)' if is_straggler else ''}  {devices}".strip(),
        figures=tuple(known_cell(time_ns, duration) for time_ns in times_ns),
        share=(row.compute_ns or 0) / (row.traced_ns or 1),
        nested_share=(row.comm_exposed_ns or 0) / (row.traced_ns or 1),
        target=Target.of("rank", str(row.rank), f"Rank {row.rank}"),
    )
