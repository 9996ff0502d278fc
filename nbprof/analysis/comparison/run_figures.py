"""What a comparison needs to know of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import StepRow, spans_of, steady_paces_ns
from nbprof.errors import Faults
from nbprof.model.columns import Ints
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.model.roles import Role


@dataclass(frozen=True)
class LineTimes:
    line: SourceLine
    cpu_ns: int
    """Without first compiles."""
    gpu_ns: int


@dataclass(frozen=True, eq=False)
class RunFigures:
    """One run's figures, small enough to be kept after its profile is dropped."""

    total_ns: int
    """The traced time, less a file's ends."""
    wall_ns: int
    truncated: bool
    error: str | None
    status: str
    steps: Sequence[StepRow]
    compiling: Intervals
    """When functions were first compiled. Recompiles are part of the code's cost."""
    active: Intervals
    setup: Intervals
    """The lines before the loop, less their cold start. They are not warm-up."""
    lines: Sequence[LineTimes] | None
    """This and the other two tables are None if nbprof failed to make them."""
    kernels_ns: Mapping[str, int] | None
    idle_ns: Mapping[str, int] | None
    cells: Mapping[str, tuple[str, ...]]
    demangled_names: Mapping[str, str]
    labels: Mapping[str, str]
    """For each cause."""
    devices: tuple[str, ...]
    clock_mhz: float | None
    options: tuple[str, ...] | None
    faults: tuple[str, ...]

    @classmethod
    def of(cls, analysis: Analysis) -> RunFigures:
        processes, faults = analysis.processes, Faults()
        clocks = [row.mean_sm_clock_mhz for p in processes for row in p.device_usage]
        active = Intervals.joined(_compared_time(process) for process in processes)
        return cls(
            total_ns=active.total_ns,
            wall_ns=analysis.wall_ns,
            truncated=analysis.truncated,
            error=analysis.error,
            status=analysis.coverage.status,
            steps=_without_stub(analysis.steps),
            compiling=Intervals.joined(map(_first_compiles, processes)).intersection(active),
            active=active,
            setup=Intervals.joined(map(_setup, processes)).intersection(active),
            lines=faults.attempt("sum up the lines", lambda: _line_times(analysis), None),
            cells=analysis.cells,
            demangled_names=analysis.demangled_names,
            kernels_ns=faults.attempt("sum up the kernels", lambda: _kernel_times(analysis), None),
            idle_ns=faults.attempt("sum up the idle time", lambda: _idle_times(analysis), None),
            labels={cause.key: processes[0].program.label(cause) for cause in Cause},
            devices=tuple(device.name or "an unnamed GPU" for device in analysis.devices),
            clock_mhz=max(filter(None, clocks), default=None),
            options=processes[0].trace.provenance.options if processes[0].trace.is_live else None,
            faults=faults.warnings,
        )

    @property
    def steady_ns(self) -> Ints:
        return steady_paces_ns(self.steps)

    @property
    def warmups(self) -> int:
        """Count the steps up to the last of the warm-up."""
        return max((number for number, s in enumerate(self.steps, 1) if s.warmup), default=0)

    def time_after_ns(self, warmups: int) -> int:
        """Sum all the time but that of this many first steps, and of first compiles."""
        start_ns = self.steps[warmups - 1].done_ns if warmups else 0
        end_ns = self.steps[-1].done_ns if self.truncated and self.steps else self.wall_ns
        return (
            Intervals.joined([self.setup, self.active.within(start_ns, end_ns)])
            .minus(self.compiling)
            .total_ns
        )


def _compared_time(process: ProcessAnalysis) -> Intervals:
    traced = process.trace.traced
    steps = spans_of([step for step in process.steps if step.steady or step.warmup], traced)
    return Intervals.joined([process.active, steps]).intersection(traced)


def _setup(process: ProcessAnalysis) -> Intervals:
    """Find the time before the first line that later steps run too."""
    log, steps = process.trace.line_log, process.steps
    if log is None or len(steps) < 2 or not process.trace.is_live:
        return Intervals.union([], [])
    runs = log.runs.take(process.host.main_runs)
    is_later = (runs.end_ns > steps[1].start_ns) & (
        runs.start_ns < steps[-1].start_ns + steps[-1].wall_ns
    )
    loop_ns = runs.start_ns[np.isin(runs.stack, runs.stack[is_later])].min(
        initial=steps[1].start_ns
    )
    return Intervals.union([0], [loop_ns]).minus(process.host.starting_cold)


def _first_compiles(process: ProcessAnalysis) -> Intervals:
    again = [each for each in process.trace.compiles if each.recompile]
    recompiling = Intervals.union(
        [each.start_ns for each in again], [each.start_ns + each.duration_ns for each in again]
    )
    return Intervals.of(process.events, process.host.driving(Role.COMPILE)).minus(recompiling)


def _kernel_times(analysis: Analysis) -> Mapping[str, int]:
    return {kernel.name: kernel.total_ns for kernel in analysis.kernels}


def _idle_times(analysis: Analysis) -> Mapping[str, int]:
    idle = [p.breakdown_of(p.active) for p in analysis.accounted if p.devices]
    return Breakdown.mean(idle).idle_by_cause if idle else {}


def _line_times(analysis: Analysis) -> list[LineTimes]:
    places: dict[Hashable, SourceLine] = {}
    compiling_ns = Counter[Hashable]()
    for process in analysis.processes[::-1]:
        places |= {line_identity(e.line): e.line for w in process.trace.workers for e in w.lines}
        if log := process.trace.line_log:
            times_ns = process.attribution.host_time_within(_first_compiles(process))
            for line, time_ns in zip(log.lines, times_ns, strict=True):
                places[line_identity(line)] = line
                compiling_ns[line_identity(line)] += time_ns
    return [
        LineTimes(
            replace(places[key], file=row.file),
            max(0, row.cpu_ns - compiling_ns[key]),
            row.gpu_ns,
        )
        for row in analysis.lines
        for key in [line_identity(row)]
    ]


def _without_stub(steps: list[StepRow]) -> list[StepRow]:
    """Drop the empty last step that PyTorch's profiler can leave."""
    is_stub = steps[1:] and not (steps[-1].steady or steps[-1].extra_work or steps[-1].gpu_ns)
    return steps[:-1] if is_stub and steps[-1].kind == steps[-2].kind else steps
