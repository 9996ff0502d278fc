"""What a comparison needs to know of one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbprof.analysis.comparison.run_tables import Omitted, RunTables
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.throughput import Item, counted_steps
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import StepRow, spans_of, spans_on_host, steady_paces_ns
from nbprof.errors import Faults
from nbprof.model.columns import Ints
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role

_FEWEST_REPEATS = 10
_LARGEST_WAIT_SHARE = 0.99


class TypicalTime(NamedTuple):
    """What a run would have taken if each repeated line had always taken its typical time."""

    share: float
    """Of the time that it did take."""
    repeated_share: float
    """How much of that is in the repeated lines."""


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
    tables: RunTables
    """Without first compiles."""
    tables_after_warmup: RunTables
    typical: TypicalTime | None
    busy_share: float
    """The GPU's share of the time after the warm-up. 0 unless all its work was recorded."""
    kernel_count: int
    core_wait_share: float
    peak_bytes: Mapping[str, int | None]
    """By device."""
    cells: Mapping[str, tuple[str, ...]]
    demangled_names: Mapping[str, str]
    labels: Mapping[str, str]
    """For each cause."""
    devices: tuple[str, ...]
    clock_mhz: float | None
    options: tuple[str, ...] | None
    """None for another tool's file."""
    faults: tuple[str, ...]

    @classmethod
    def of(cls, analysis: Analysis) -> RunFigures:
        processes, faults = analysis.processes, Faults()
        clocks = [row.mean_sm_clock_mhz for p in processes for row in p.device_usage]
        active = Intervals.joined(_compared_time(process) for process in processes)
        compiles, setups = list(map(_first_compiles, processes)), list(map(_setup, processes))
        warmups = list(map(_warmup, processes, setups, compiles))
        tables = RunTables.of(analysis, list(map(Omitted, compiles, compiles)), faults)
        has_warmup = any(step.warmup for process in processes for step in process.steps)
        first, waited_ns = processes[0], max(p.trace.facts.core_wait_ns for p in processes)
        warm = first.active.minus(warmups[0].elapsed)
        is_complete = analysis.coverage.status == "complete" and bool(first.devices)
        return cls(
            total_ns=active.total_ns,
            wall_ns=analysis.wall_ns,
            truncated=analysis.truncated,
            error=analysis.error,
            status=analysis.coverage.status,
            steps=_without_stub(analysis.steps),
            compiling=Intervals.joined(compiles).intersection(active),
            active=active,
            setup=Intervals.joined(setups).intersection(active),
            tables=tables,
            tables_after_warmup=RunTables.of(analysis, warmups, faults) if has_warmup else tables,
            typical=_typical_time(first, warm),
            busy_share=first.breakdown_of(warm).share(Cause.COMPUTE) if is_complete else 0,
            kernel_count=sum(device.kernel_count for device in analysis.devices),
            core_wait_share=min(waited_ns / (active.total_ns or 1), _LARGEST_WAIT_SHARE),
            peak_bytes={row.device: row.peak_allocated_bytes for row in analysis.fullest.memory},
            cells=analysis.cells,
            demangled_names=analysis.demangled_names,
            labels={cause.key: first.program.label(cause) for cause in Cause},
            devices=tuple(device.name or "an unnamed GPU" for device in analysis.devices),
            clock_mhz=max(filter(None, clocks), default=None),
            options=first.trace.provenance.options if first.trace.is_live else None,
            faults=faults.warnings,
        )

    @property
    def steady_ns(self) -> Ints:
        return steady_paces_ns(self.steps)

    def steady_after_ns(self, warmups: int) -> Ints:
        return steady_paces_ns(self.steps[warmups:])

    @property
    def warmups(self) -> int:
        return _warmup_count(self.steps)

    @property
    def input_elements(self) -> int:
        """Count the elements that the model was given, or give 0 if that is not known."""
        counts = [step.size.input_elements or 0 for step in self.steps]
        return sum(counts) if all(counts) else 0

    def count(self, item: Item, warmups: int = 0) -> int:
        """Count the samples or tokens after this many steps, or give 0 if that is not known."""
        return sum(getattr(step, item) for step in counted_steps(self.steps[warmups:], item))

    def time_after_ns(self, warmups: int) -> int:
        """Sum all the time but that of this many first steps, and of first compiles."""
        start_ns = self.steps[warmups - 1].done_ns if warmups else 0
        end_ns = self.steps[-1].done_ns if self.truncated and self.steps else self.wall_ns
        return (
            Intervals.joined([self.setup, self.active.within(start_ns, end_ns)])
            .minus(self.compiling)
            .total_ns
        )

    def time_in_ns(self, steps: Sequence[StepRow]) -> int:
        """Sum the time of these steps, less any set-up and first compiles in them."""
        spans = Intervals.joined([spans_of(steps, self.active)]).intersection(self.active)
        return spans.minus(self.setup).minus(self.compiling).total_ns


def _compared_time(process: ProcessAnalysis) -> Intervals:
    traced = process.trace.traced
    steps = spans_of([step for step in process.steps if step.steady or step.warmup], traced)
    return Intervals.joined([process.active, steps]).intersection(traced)


def _warmup_count(steps: Sequence[StepRow]) -> int:
    """Count the steps up to the last of the warm-up."""
    return max((number for number, step in enumerate(steps, 1) if step.warmup), default=0)


def _warmup(process: ProcessAnalysis, setup: Intervals, compiles: Intervals) -> Omitted:
    """Find the time up to the end of the warm-up, less the set-up, and that of first compiles."""
    last = process.steps[: _warmup_count(process.steps)][-1:]
    ends_ns = spans_on_host(last, process.trace.traced).end_ns, [step.done_ns for step in last]
    until = (Intervals.union([0] * len(last), end_ns) for end_ns in ends_ns)
    return Omitted(*(Intervals.joined([each.minus(setup), compiles]) for each in until))


def _typical_time(process: ProcessAnalysis, time: Intervals) -> TypicalTime | None:
    """Price each run of a repeated line, within this time, at the lower quartile of its runs."""
    log = process.trace.line_log
    if log is None or not process.trace.is_live:
        return None
    runs = log.runs.take(process.host.main_runs)
    runs = runs.take(time.holds(runs.start_ns))
    place = 2 * runs.stack.astype(np.int64) + runs.is_hit
    order = np.lexsort((runs.duration_ns, place))
    _, first, count = np.unique(place[order], return_index=True, return_counts=True)
    is_repeated, durations_ns = count >= _FEWEST_REPEATS, runs.duration_ns[order]
    typical_ns = int((durations_ns[first + count // 4] * count)[is_repeated].sum())
    rest_ns = max(0, time.total_ns - int(durations_ns[np.repeat(is_repeated, count)].sum()))
    whole_ns = typical_ns + rest_ns
    return TypicalTime(whole_ns / time.total_ns, typical_ns / whole_ns) if typical_ns else None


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


def _without_stub(steps: list[StepRow]) -> list[StepRow]:
    """Drop the empty last step that PyTorch's profiler can leave."""
    is_stub = steps[1:] and not (steps[-1].steady or steps[-1].extra_work or steps[-1].gpu_ns)
    return steps[:-1] if is_stub and steps[-1].kind == steps[-2].kind else steps
