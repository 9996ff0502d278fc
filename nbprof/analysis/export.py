"""The analysis as plain data, which is the public form of every figure.

A table is an attribute that lists dataclasses: of `Analysis` if the ranks' rows combine, and
otherwise of `TraceAnalysis`. `Profile` says which are public.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, get_args, get_type_hints

from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.plain import plain

_GPU_COLUMNS = ("gpu_ns", "self_gpu_ns", "backward_gpu_ns", "idle_ns")
PRIVATE_COLUMNS = ("work", "bus_bytes", "sized_ns", "size")


def to_dict(analysis: Analysis, tables: Iterable[str]) -> dict[str, Any]:
    first, breakdown = analysis.processes[0].trace, analysis.breakdown
    return {
        "wall_ns": analysis.wall_ns,
        "traced_ns": analysis.traced.total_ns,
        "truncated": analysis.truncated,
        "error": analysis.error,
        "breakdown": breakdown and _breakdown(breakdown),
        "bottleneck": breakdown and breakdown.bottleneck.key,
        "efficiency": _efficiency(analysis),
        "throughput": plain(analysis.throughput),
        "run": plain(analysis.processes[0].course.figures),
        "inference": plain(analysis.inference),
        "loader": plain(analysis.loader),
        "notes": plain(analysis.notes),
        "gpu_trace": plain(analysis.coverage),
        "overhead": plain(analysis.overhead),
        **{name: table(analysis, name) for name in (*tables, "findings")},
        "state_before": None if analysis.is_job else plain(first.devices.state_before),
        "state_after": None if analysis.is_job else plain(first.devices.state_after),
    }


def table(analysis: Analysis, name: str) -> list[dict[str, Any]]:
    if not hasattr(Analysis, name):
        return [
            ({"rank": process.trace.rank} if analysis.is_job else {}) | plain(row)
            for process in analysis.processes
            for row in getattr(process, name)
        ]
    unknown = unknown_columns(analysis)
    # Steps that keep growing are still the window, but are not called steady.
    growing = {"steady": False} if name == "steps" and analysis.processes[0].course.in_trace else {}
    return [
        {
            column: None if column in unknown else plain(getattr(row, column))
            for column in (each.name for each in fields(row))
            if column not in PRIVATE_COLUMNS
        }
        | growing
        | (row.work.rates() if hasattr(row, "work") else {})
        for row in getattr(analysis, name)
    ]


def column_types(name: str) -> dict[str, Any]:
    """Read a table's columns from its attribute's annotation, so that an empty one has them too."""
    attribute = getattr(Analysis if hasattr(Analysis, name) else TraceAnalysis, name)
    getter = attribute.fget if isinstance(attribute, property) else attribute.func
    (row_type,) = get_args(get_type_hints(getter)["return"])
    return get_type_hints(row_type)


def unknown_columns(analysis: Analysis) -> tuple[str, ...]:
    """Name the columns that are null in every table, since the GPU's work left no record."""
    return _GPU_COLUMNS if analysis.coverage.status == "missing" and not analysis.devices else ()


def _breakdown(breakdown: Breakdown) -> dict[str, Any]:
    by_cause = {cause.key: ns for cause, ns in breakdown.ns_by_cause.items()}
    return {"window_ns": breakdown.window_ns, "ns_by_cause": by_cause}


def _efficiency(analysis: Analysis) -> dict[str, Any] | None:
    work = analysis.work
    if not work.ns:
        return None
    return work.rates() | {"peak_source": None if work.peak_share is None else analysis.roof.source}
