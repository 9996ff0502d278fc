"""The one sentence that a report opens with."""

from __future__ import annotations

from nbprof.analysis.summary import Summary
from nbprof.views.units import counted, duration, percent


def headline(summary: Summary) -> str:
    trace, coverage = summary.trace, summary.coverage
    traced = duration(trace.traced.total_ns)
    if trace.untraced_reason:
        return f"Nothing was traced in {duration(trace.wall_ns)}, because {trace.untraced_reason}."
    if coverage.status == "missing":
        if coverage.launches:
            launches = counted(coverage.launches, "launch", "launches")
            return f"GPU activity was not captured: {launches} in {traced} left no record."
        return f"GPU activity was not captured, though a GPU was in use during these {traced}."
    if coverage.status == "none":
        return f"No GPU work ran in {traced}{_most_host_time(summary)}."

    busiest = max(summary.devices, key=lambda device: device.busy_ns)
    several = len(summary.devices) > 1
    subject = (
        f"GPU {busiest.index}, the busiest of {len(summary.devices)}," if several else "The GPU"
    )
    busy = f"{percent(busiest.busy_ns, trace.traced.total_ns)} of {traced}"
    if coverage.status == "partial":
        lost = f"{coverage.launches_without_activity:,} of {coverage.launches:,} launches"
        return f"{subject} was busy for at least {busy}, but {lost} left no record."
    return f"{subject} was busy for {busy}{_most_gpu_time(summary)}."


def _most_gpu_time(summary: Summary) -> str:
    line = max(summary.lines, key=lambda line: line.self_gpu_ns, default=None)
    if line and line.self_gpu_ns:
        share = percent(line.self_gpu_ns, summary.gpu_ns)
        return f", and {share} of the GPU work came from {line.file} line {line.line}"
    if summary.operators and (operator := summary.operators[0]).self_gpu_ns:
        share = percent(operator.self_gpu_ns, summary.gpu_ns)
        return f", and {share} of the GPU work came from {operator.name}"
    return ""


def _most_host_time(summary: Summary) -> str:
    if summary.lines:
        line = max(summary.lines, key=lambda line: line.self_cpu_ns)
        return f"; {line.file} line {line.line} took the longest, {duration(line.self_cpu_ns)}"
    if summary.operators:
        operator = summary.operators[0]
        return f"; {operator.name} took the longest, {duration(operator.self_cpu_ns)}"
    return ""
