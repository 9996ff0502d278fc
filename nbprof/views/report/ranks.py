"""The table of a job's ranks."""

from __future__ import annotations

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.ranks import RankRow
from nbprof.units import duration, known
from nbprof.views.report.table import Table, TableRow

_MOST_RANKS = 16


def ranks_to_show(job: Analysis) -> list[int]:
    """Choose all of a small job, or else the straggler and those that waited least and most."""
    by_waiting = sorted(range(len(job.ranks)), key=lambda i: job.ranks[i].comm_exposed_ns or 0)
    extremes = {*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]}
    return sorted(extremes if job.straggler is None else {*extremes, job.straggler})


def rank_table(job: Analysis) -> Table:
    shown = ranks_to_show(job)
    rows = tuple(_rank_row(job.ranks[i], job.processes[i], i == job.straggler) for i in shown)
    hidden = len(job.ranks) - len(rows)
    columns = ("compute", "communication", "exposed", "traced")
    left_out = f"{hidden:,} more in .ranks" if hidden else ""
    return Table("Ranks", columns, rows, bool(job.devices), left_out)


def _rank_row(row: RankRow, process: ProcessAnalysis, is_straggler: bool) -> TableRow:
    devices = ", ".join(
        f"GPU {i} {process.trace.device(i).name or ''}".strip() for i in process.devices
    )
    times_ns = (row.compute_ns, row.comm_ns, row.comm_exposed_ns, row.traced_ns)
    return TableRow(
        label=f"Rank {row.rank}{' (straggler)' if is_straggler else ''}  {devices}".strip(),
        figures=tuple(known(time_ns, duration) for time_ns in times_ns),
        share=(row.compute_ns or 0) / (row.traced_ns or 1),
        nested_share=(row.comm_exposed_ns or 0) / (row.traced_ns or 1),
    )
