"""The table of lines for one steady step, which is what the findings' figures are of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from nbprof.analysis.core.figures import combined_by
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import LineRow, line_identity
from nbprof.analysis.tables.loader import worker_lines
from nbprof.analysis.time.steps import spans_on_host
from nbprof.model.intervals import Intervals

_TIMES = [each.name for each in fields(LineRow) if each.name.endswith("_ns")]


def lines_of_a_step(processes: Sequence[ProcessAnalysis]) -> list[LineRow]:
    """Give the mean over the steady steps, and in a job over the ranks. `hits` is not whole."""
    tables = []
    for process in processes:
        trace, steady = process.trace, [each for each in process.steps if each.steady]
        on_host = Intervals.joined([spans_on_host(steady, trace.traced)])
        totals = {line_identity(each): each for each in process.lines}
        rows = process.lines_within(on_host, process.window.spans)
        rows = [
            _as_in_every_step(
                each, totals.get(line_identity(each), each), len(steady), len(process.steps)
            )
            for each in rows
        ]
        tables.append([_divided(each, len(steady) * len(processes)) for each in rows])
        in_workers = worker_lines(trace.workers)
        tables.append([_divided(each, len(process.steps) * len(processes)) for each in in_workers])
    return combined_by(tables, line_identity)


def _as_in_every_step(row: LineRow, total: LineRow, steady: int, steps: int) -> LineRow:
    """Keep the rates, and a run that lies just before the first step or just after the last."""
    each, odd = divmod(total.hits, steps)
    misses_one = not odd and row.hits == each * steady - 1
    return replace(row, work=total.work, hits=row.hits + misses_one)


def _divided(row: LineRow, count: int) -> LineRow:
    parts: dict[str, Any] = {name: getattr(row, name) // count for name in _TIMES}
    parts["idle_by_cause"] = {cause: ns // count for cause, ns in row.idle_by_cause.items()}
    parts["hits"] = row.hits / count
    return replace(row, **parts)
