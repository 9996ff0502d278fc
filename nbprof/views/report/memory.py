"""The memory of a recording, for its report."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.kernel_names import LONGEST
from nbprof.analysis.memory import MemoryRow, bytes_by, gpus_or_host
from nbprof.analysis.process import ProcessAnalysis
from nbprof.units import elided, size
from nbprof.views.report.table import Table, TableRow

_MOST_ROWS = 15


def memory_sentences(process: ProcessAnalysis) -> tuple[str, ...]:
    rows = [row for row in process.memory if row.device != "cpu"] or process.memory
    return tuple(map(_sentence, rows))


def peak_table(process: ProcessAnalysis) -> Table | None:
    """Tabulate what was live at the peak, by the line or else the operator that allocated it."""
    histories = gpus_or_host(process.memory_histories)
    if not histories:
        return None
    if any(line.allocated_bytes for line in process.lines):
        parts = [
            (
                f"{line.file}:{line.line}  {line.source.strip()}",
                line.live_at_peak_bytes or 0,
                line.allocated_bytes or 0,
            )
            for line in process.lines
        ]
    else:
        names = process.trace.strings
        allocated, at_peak = bytes_by(histories, [h.operator for h in histories], len(names))
        parts = [(names[i], int(at_peak[i]), int(allocated[i])) for i in np.flatnonzero(allocated)]
    labels = {history.label for history in histories}
    rows = [row for row in process.memory if row.device in labels]
    parts.append(("(from before the trace)", sum(r.from_before_trace_bytes or 0 for r in rows), 0))
    parts = sorted((part for part in parts if any(part[1:])), key=lambda p: (-p[1], -p[2]))
    peak_bytes = sum(row.peak_allocated_bytes or 0 for row in rows) or 1
    shown = tuple(
        TableRow(elided(label, LONGEST + 16), (_cell(live), _cell(allocated)), live / peak_bytes)
        for label, live, allocated in parts[:_MOST_ROWS]
    )
    columns, on_gpu = ("live at peak", "allocated"), labels != {"cpu"}
    left_out = f"{len(parts) - _MOST_ROWS:,} smaller" if len(parts) > _MOST_ROWS else ""
    return Table("Memory at the peak", columns, shown, on_gpu, left_out)


def _sentence(row: MemoryRow) -> str:
    peak = "unknown (below an earlier one; --memory finds it)"
    if row.peak_allocated_bytes is not None:
        peak = size(row.peak_allocated_bytes)
    if row.allocated_before_bytes is None:
        return f"Tensors made on {row.device} while tracing peaked at {peak}."
    reserved = ""
    if row.reserved_after_bytes is not None:
        reserved = f", reserved {_change(row.reserved_before_bytes, row.reserved_after_bytes)}"
    allocated = _change(row.allocated_before_bytes, row.allocated_after_bytes)
    return f"Memory on {row.device}: allocated {allocated}{reserved}, peak {peak}."


def _change(before: int | None, after: int | None) -> str:
    return f"{size(before or 0)} → {size(after or 0)}"


def _cell(size_bytes: int) -> str:
    return size(size_bytes) if size_bytes else ""
