"""One run's time by line, kernel and cause of idle time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbprof.analysis.core.figures import sum_by_key
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.tables.loader import worker_lines
from nbprof.analysis.time.account import Breakdown
from nbprof.errors import Faults
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine


class Omitted(NamedTuple):
    """The time of one process that the tables leave out."""

    on_host: Intervals
    """The GPU's work is left out if it was launched in this time."""
    elapsed: Intervals
    """The same, but lasting until that work was done."""


@dataclass(frozen=True)
class LineTimes:
    line: SourceLine
    cpu_ns: int
    gpu_ns: int
    cost_ns: int = 0
    """The line's own part of the elapsed time. One that only waits for the GPU has none."""
    is_compiled: bool = False
    """Whether the work of a compiled graph was placed on it."""


@dataclass(frozen=True)
class RunTables:
    """A table is None if nbprof failed to make it."""

    lines: Sequence[LineTimes] | None
    kernels_ns: Mapping[str, int] | None
    idle_ns: Mapping[str, int] | None

    @classmethod
    def of(cls, analysis: Analysis, omitted: Sequence[Omitted], faults: Faults) -> RunTables:
        parts = list(zip(analysis.processes, omitted, strict=True))
        return cls(
            faults.attempt("sum up the lines", lambda: _line_times(analysis, parts), None),
            faults.attempt("sum up the kernels", lambda: _kernel_times(parts), None),
            faults.attempt("sum up the idle time", lambda: _idle_times(analysis, parts), None),
        )


_Parts = Sequence[tuple[ProcessAnalysis, Omitted]]


def _kernel_times(parts: _Parts) -> Mapping[str, int]:
    def by_name(process: ProcessAnalysis, omitted: Omitted) -> dict[str, int]:
        events, names = process.events, process.trace.strings
        kept = events.is_a(Kind.KERNEL) & ~_launched_in(process, omitted.on_host)
        sums = sum_by(events.name[kept], events.duration_ns[kept], len(names))
        return {names[index]: int(sums[index]) for index in np.flatnonzero(sums)}

    return sum_by_key(by_name(*part) for part in parts)


def _idle_times(analysis: Analysis, parts: _Parts) -> Mapping[str, int]:
    idle = [
        process.breakdown_of(process.active.minus(omitted.elapsed))
        for process, omitted in parts
        if process.devices and process in analysis.accounted
    ]
    return Breakdown.mean(idle).idle_by_cause if idle else {}


def _line_times(analysis: Analysis, parts: _Parts) -> list[LineTimes]:
    places: dict[Hashable, SourceLine] = {}
    omitted_ns: dict[Hashable, Ints] = defaultdict(lambda: np.zeros(3, np.int64))
    compiled: set[Hashable] = set()
    for process, omitted in parts[::-1]:
        places |= {line_identity(e.line): e.line for w in process.trace.workers for e in w.lines}
        # A worker's time cannot be placed in a step, so each step has an equal part of it.
        last_ns = np.array([each.start_ns + each.wall_ns - 1 for each in process.steps], np.int64)
        share = omitted.on_host.holds(last_ns).sum() / (len(last_ns) or 1)
        for each in worker_lines(process.trace.workers):
            omitted_ns[line_identity(each)] += (
                share * np.array([each.cpu_ns, 0, each.self_charged_ns])
            ).astype(np.int64)
        if log := process.trace.line_log:
            for line, times_ns in zip(log.lines, _omitted_by_line(process, omitted), strict=True):
                places[line_identity(line)] = line
                omitted_ns[line_identity(line)] += times_ns
            placed = [
                each.stack for each in process.trace.compiled.placements if each.stack != NONE
            ]
            compiled |= {line_identity(log.lines[each]) for each in log.stacks.line[placed]}
    lines = []
    for row in analysis.lines:
        key = line_identity(row)
        cost_ns = row.self_gpu_ns + row.idle_ns if analysis.devices else row.self_charged_ns
        times_ns = (np.array([row.cpu_ns, row.gpu_ns, cost_ns]) - omitted_ns[key]).clip(0)
        cpu_ns, gpu_ns, cost_ns = times_ns.tolist()
        if not analysis.devices:  # XLA works for a line on threads of its own.
            cpu_ns = max(cpu_ns, cost_ns)
        line = replace(places[key], file=row.file)
        lines.append(LineTimes(line, cpu_ns, gpu_ns, cost_ns, key in compiled))
    return lines


def _omitted_by_line(process: ProcessAnalysis, omitted: Omitted) -> Ints:
    """Give a row for each line, with the omitted part of each of `LineTimes`' times."""
    log, account, attribution = process.trace.line_log, process.account, process.attribution
    assert log
    cost_ns = sum_by(
        lookup(log.stacks.line, account.stack),
        omitted.elapsed.covered_within(account.start_ns, account.end_ns),
        len(log.lines),
    )
    cpu_ns = attribution.host_time_within(omitted.on_host)
    gpu_ns = attribution.gpu_time_of(_launched_in(process, omitted.on_host))
    return np.column_stack([cpu_ns, gpu_ns, cost_ns])


def _launched_in(process: ProcessAnalysis, spans: Intervals) -> Mask:
    return spans.holds(process.host.time_or_start_ns)
