"""Sentences and cells on how close the run came to the GPU's limit."""

from __future__ import annotations

from nbprof.analysis.efficiency.work import Workload
from nbprof.analysis.recording import Analysis
from nbprof.units import percent
from nbprof.views.report.table import Figure

_LEAST_COVERED_SHARE = 0.2
_BOUNDS = {"compute": "arithmetic", "memory": "memory bandwidth"}


def limit_sentence(analysis: Analysis) -> str | None:
    """Say what limits the computing, or how to find out."""
    work, first = analysis.work, analysis.accounted[0]
    if (work.covered_share or 0) < _LEAST_COVERED_SHARE:
        is_eager = first.program.framework == "PyTorch" and not first.program.uses_graphs
        if analysis.operators_by_shape or not (first.devices and is_eager and analysis.operators):
            return None
        option = "--shapes" if first.program.takes_our_options else "record_shapes=True"
        return f"Record with `{option}` to see how close it came to the GPU's limit"
    covered = percent(work.covered_share or 0, 1)
    whole, device = ("GPU time", "GPU") if first.devices else ("operator time", "machine")
    subject = f"The operators whose work can be counted ({covered} of {whole})"
    if work.peak_share is None:
        return f"{subject} ran at {work.rate_in_words}"
    mostly = f", which for them is mostly set by {_BOUNDS[work.bound]}" if work.bound else ""
    return f"{subject} reached {percent(work.peak_share, 1)} of the {device}'s limit{mostly}"


def efficiency_cell(work: Workload) -> Figure:
    """Rate a row, unless most of its time has no formula."""
    if 2 * (work.covered_share or 0) <= 1:
        return Figure("", None)
    if work.peak_share is None:
        return Figure(work.rate_in_words, work.flops_per_second)
    return Figure(f"{percent(work.peak_share, 1)} {work.bound or ''}".rstrip(), work.peak_share)


def rate_cell(work: Workload, column: str | None) -> tuple[str, ...]:
    return (efficiency_cell(work),) if column else ()


def efficiency_column(analysis: Analysis) -> str | None:
    if not analysis.work.ns:
        return None
    return "rate" if analysis.work.peak_share is None else "of peak"
