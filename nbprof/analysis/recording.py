"""The analysis of a whole recording. Each table is computed when it is first asked for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import Any

import numpy as np

from nbprof.analysis.core.compiled_lines import with_compiled_lines
from nbprof.analysis.core.coverage import Coverage
from nbprof.analysis.core.figures import combined, combined_by
from nbprof.analysis.efficiency.peaks import Roof
from nbprof.analysis.efficiency.work import Workload, total_work
from nbprof.analysis.findings.cost import Cost, cost_of
from nbprof.analysis.findings.diagnosis import Diagnosis, Finding, diagnose
from nbprof.analysis.findings.rules.straggler import Straggler
from nbprof.analysis.findings.shares import Share, shares_of
from nbprof.analysis.memory.fragmentation import holders_shown
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.ranges import RangeAnalysis
from nbprof.analysis.tables.annotations import AnnotationRow, annotation_rows
from nbprof.analysis.tables.attribution import (
    LineRow,
    ModuleRow,
    OperatorRow,
    ShapeRow,
    line_identity,
)
from nbprof.analysis.tables.collectives import CollectiveRow, collective_table
from nbprof.analysis.tables.devices import DeviceRow, FamilyRow, KernelRow, device_row, kernel_rows
from nbprof.analysis.tables.functions import FunctionRow
from nbprof.analysis.tables.inference import Inference
from nbprof.analysis.tables.layers import has_layers, layer_rows
from nbprof.analysis.tables.loader import Loader, TransformRow, transform_rows, worker_lines
from nbprof.analysis.tables.ranks import RankRow, rank_notes, rank_row
from nbprof.analysis.tables.step_lines import lines_of_a_step
from nbprof.analysis.tables.throughput import Throughput, throughput_of
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.overhead import OverheadRow
from nbprof.analysis.time.phases import PhaseRow
from nbprof.analysis.time.steps import StepRow
from nbprof.analysis.trace import TraceAnalysis
from nbprof.errors import logged
from nbprof.model.columns import NONE
from nbprof.model.facts import Statement
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.recording import Process, Recording
from nbprof.model.trace import Trace
from nbprof.model.withholding import (
    without_unshown_code,
    without_unshown_facts,
    without_unshown_holders,
)
from nbprof.source.kernel_names import short_kernel_names
from nbprof.units import duration, named_ranks, percent


class Analysis:
    """Combines the processes' figures. Times and counts are sums over them."""

    def __init__(self, recording: Recording, wholes: Sequence[TraceAnalysis] = ()) -> None:
        """Set up the analysis. Pass the full traces' analyses as `wholes` to reuse their links."""
        if any(t.compiled.calls for each in recording.processes for t in (each.trace, *each.later)):
            recording = recording.with_each_trace(_with_compiled_lines)
        self.recording, self.is_job = recording, recording.is_job
        self._wholes = wholes or [
            TraceAnalysis(each.trace, each.later) for each in recording.processes
        ]

    def between(self, start_ns: float, end_ns: float) -> Analysis:
        return Analysis(self.recording.between(start_ns, end_ns), self._wholes)

    def of_each_process(self) -> Iterator[Analysis]:
        """Analyse each process as a recording of its own."""
        for process, whole in zip(self.recording.processes, self._wholes, strict=True):
            yield Analysis(Recording((replace(process, clock=None),)), [whole])

    def for_saving(self) -> Recording:
        """Leave out the text that no view shows. Until then, comparisons use whole cells."""

        def shown_part(index: int, process: Process) -> Trace:
            part = process.trace if process.shown is None else self.processes[index].trace
            holders = holders_shown(part.memory.failed_allocation, part.memory.segments)
            trace = without_unshown_holders(process.trace, holders)
            trace = without_unshown_facts(trace, self._quoted_statements(index))
            if (shown := process.shown) is None:
                return without_unshown_code(trace)
            places = ((row.file, row.line) for row in self.processes[index].lines)
            signposts = tuple(each for each in process.trace.signposts if each.during(shown))
            return replace(without_unshown_code(trace, places), signposts=signposts, run=None)

        def later(process: Process) -> tuple[Trace, ...]:
            kept = () if process.shown else process.later
            return tuple(without_unshown_code(without_unshown_facts(each, ())) for each in kept)

        processes = enumerate(self.recording.processes)
        trimmed = tuple(replace(p, trace=shown_part(i, p), later=later(p)) for i, p in processes)
        return replace(self.recording, processes=trimmed)

    def _quoted_statements(self, process: int) -> list[Statement]:
        """List the statements that the findings' fixes show, in their edited form."""
        if not self.recording.processes[process].trace.facts.statements:
            return []
        problems = (each for each in self.diagnosis.problems if each.process == process)
        return [edit.replaces for each in problems for edit in each.wording.fix if edit.replaces]

    @cached_property
    def processes(self) -> list[ProcessAnalysis]:
        recording = self.recording
        each = zip(recording.processes, recording.shown_traces(), self._wholes, strict=True)
        processes = [
            ProcessAnalysis(RangeAnalysis(part, whole, p.shown) if p.shown else whole)
            for p, part, whole in each
        ]
        if not self.is_job:
            return processes
        all_began_ns = max(int(p.trace.traced.start_ns[:1].sum()) for p in processes)
        return [p.with_window(p.window.after(all_began_ns)) for p in processes]

    @property
    def wall_ns(self) -> int:
        return self.processes[0].trace.wall_ns

    @property
    def truncated(self) -> bool:
        return any(process.trace.gaps.truncated for process in self.processes)

    @property
    def error(self) -> str | None:
        return next(filter(None, (process.trace.error for process in self.processes)), None)

    @cached_property
    def traced(self) -> Intervals:
        """Find the time in which any process was traced."""
        return Intervals.joined(process.trace.traced for process in self.processes)

    @cached_property
    def coverage(self) -> Coverage:
        return combined([process.coverage for process in self.processes])

    @cached_property
    def accounted(self) -> list[ProcessAnalysis]:
        """List the processes in the account: those with GPU work, or else those recorded."""
        captured = [p for p in self.processes if p.is_captured and p.window.total_ns]
        return [process for process in captured if process.devices] or captured

    @cached_property
    def breakdown(self) -> Breakdown | None:
        """Divide the window by cause, as the mean over the ranks. None if there are no records."""
        return Breakdown.mean([p.breakdown for p in self.accounted]) if self.accounted else None

    def cost_of(self, cause: Cause) -> Cost:
        return Cost.mean([cost_of(p, p.account.has(cause)) for p in self.accounted])

    @cached_property
    def overhead(self) -> OverheadRow | None:
        known = filter(None, (process.overhead for process in self.processes))
        rows = [OverheadRow(each.added_ns, each.method) for each in known]
        return combined(rows) if rows else None

    @cached_property
    def devices(self) -> list[DeviceRow]:
        return [
            device_row(p.trace, i, activity, p.accounts[i].breakdown(self.traced))
            for p in self.processes
            for i, activity in p.devices.items()
        ]

    @property
    def gpu_ns(self) -> int:
        """Sum all device work. This exceeds busy time where work overlaps."""
        return sum(d.kernel_ns + d.memcpy_ns + d.memset_ns for d in self.devices)

    @cached_property
    def ranks(self) -> list[RankRow]:
        pairs = zip(self.processes, self.recording.processes, strict=True)
        return [rank_row(analysis, process.clock) for analysis, process in pairs if process.clock]

    @cached_property
    def demangled_names(self) -> dict[str, str]:
        return {k: v for each in self.processes for k, v in each.trace.demangled_names().items()}

    @cached_property
    def kernels(self) -> list[KernelRow]:
        rows = _ranked(kernel_rows(process.trace) for process in self.processes)
        short = short_kernel_names(self.demangled_names)
        return [replace(row, short_name=short[row.name]) for row in rows]

    @cached_property
    def kernel_families(self) -> list[FamilyRow]:
        rows = ([FamilyRow(each.family, each.count, each.total_ns)] for each in self.kernels)
        return _ranked(rows)

    @cached_property
    def collectives(self) -> list[CollectiveRow]:
        return _ranked(
            collective_table(p.events, p.collective_calls, p.exposed_ns(p.trace.traced))
            for p in self.processes
            if len(p.collectives)
        )

    @cached_property
    def work(self) -> Workload:
        return total_work([process.work for process in self.processes])

    @property
    def roof(self) -> Roof:
        return (self.accounted or self.processes)[0].modelled.roof

    @cached_property
    def operators(self) -> list[OperatorRow]:
        return _ranked(process.attribution.operators() for process in self.processes)

    @cached_property
    def operators_by_shape(self) -> list[ShapeRow]:
        tables = (process.attribution.operators_by_shape() for process in self.processes)
        return _ranked(tables, "shapes")

    @cached_property
    def modules(self) -> list[ModuleRow]:
        return _ranked(
            layer_rows(each.trace, each.links)
            if has_layers(each.trace)
            else each.attribution.modules()
            for each in self.processes
        )

    @cached_property
    def lines(self) -> list[LineRow]:
        tables = (each for p in self.processes for each in (p.lines, worker_lines(p.trace.workers)))
        return _in_reading_order(combined_by(tables, line_identity))

    @cached_property
    def step_lines(self) -> list[LineRow]:
        """Give `lines` for one steady step, if the window is made of those."""
        return _in_reading_order(lines_of_a_step(self.accounted)) if self.steady_steps else []

    @property
    def steady_steps(self) -> float:
        """Count the window's steps, as the mean of the ranks. It is 0 if any has none."""
        counts = [each.window.steps for each in self.accounted]
        return sum(counts) / len(counts) if counts and all(counts) else 0

    @cached_property
    def cells(self) -> dict[str, tuple[str, ...]]:
        """Collect the text of each cell in `lines`."""
        logs = filter(None, (process.trace.line_log for process in reversed(self.processes)))
        return {name: text for log in logs for name, text in log.cells.items()}

    @cached_property
    def steps(self) -> list[StepRow]:
        """List the steps, taking each from the process on which it was slowest."""
        each_step = zip_longest(*(process.steps for process in self.processes))
        return [max(filter(None, rows), key=lambda step: step.elapsed_ns) for rows in each_step]

    @cached_property
    def throughput(self) -> Throughput:
        """In a job, that of one rank. Ranks may or may not share their samples."""
        return throughput_of(self.steps, self.truncated)

    @cached_property
    def phases(self) -> list[PhaseRow]:
        return _ranked(p.phases.rows(p.account, p.device_count) for p in self.processes)

    @cached_property
    def annotations(self) -> list[AnnotationRow]:
        return _ranked(annotation_rows(p.trace, p.host, p.annotations) for p in self.processes)

    @cached_property
    def functions(self) -> list[FunctionRow]:
        return _ranked((process.functions.rows() for process in self.processes), "file", "line")

    @cached_property
    def module_classes(self) -> list[ModuleRow]:
        return _ranked(process.attribution.module_classes() for process in self.processes)

    @cached_property
    def transforms(self) -> list[TransformRow]:
        return _ranked(transform_rows(process.trace.workers) for process in self.processes)

    @property
    def inference(self) -> Inference | None:
        """In a job, this and `loader` are the slowest rank's."""
        known = filter(None, (process.inference for process in self.processes))
        return max(known, key=lambda each: each.token_ns or 0, default=None)

    @property
    def loader(self) -> Loader | None:
        known = filter(None, (process.loader for process in self.processes))
        return max(known, key=lambda each: each.wait_ns, default=None)

    @property
    def fullest(self) -> ProcessAnalysis:
        """Find the process whose memory peaked highest."""
        return max(
            self.processes,
            key=lambda p: max((row.peak_allocated_bytes or 0 for row in p.memory), default=0),
        )

    @cached_property
    def diagnosis(self) -> Diagnosis:
        accounted = [i for i, process in enumerate(self.processes) if process in self.accounted]
        return diagnose(self.processes, accounted, self.is_job)

    @cached_property
    def shares(self) -> list[Share]:
        return shares_of(self.breakdown, self.diagnosis.problems) if self.breakdown else []

    @property
    def findings(self) -> list[Finding]:
        return [problem.finding for problem in self.diagnosis.problems]

    @property
    def straggler(self) -> int | None:
        """Find the index of the process that the others keep waiting for, if any."""
        problem = self.diagnosis.of(Straggler)
        return problem.process if problem else None

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """Collect all the notes. One that only some ranks have is prefixed with their numbers."""
        ranks_by_note: dict[Note, list[int]] = defaultdict(list)
        for process in self.processes:
            for note in dict.fromkeys(process.notes):
                ranks_by_note[note].append(process.trace.rank or 0)
        of_processes = (
            note
            if len(ranks) == len(self.processes)
            else replace(note, text=f"On {named_ranks(ranks)}: {note.text}")
            for note, ranks in ranks_by_note.items()
        )
        world_size = max(process.trace.world_size or 0 for process in self.processes)
        of_job = rank_notes(self.ranks, world_size) if self.ranks else ()
        return (
            *self.recording.notes,
            *of_job,
            *of_processes,
            *self._overhead_notes,
            *(Note("fault", text, warning=True) for text in self.diagnosis.failures),
        )

    @property
    def _overhead_notes(self) -> Iterator[Note]:
        if overhead := self.overhead:
            share = percent(overhead.added_ns, sum(p.trace.traced.total_ns for p in self.processes))
            how = (
                "measured against untraced steps" if overhead.method == "measured" else "estimated"
            )
            yield Note(
                "overhead",
                f"Tracing slows the host: it added about {duration(overhead.added_ns)} of work, "
                f"which is {share} of the traced time ({how}).",
            )


def _in_reading_order(lines: Sequence[LineRow]) -> list[LineRow]:
    files = {file: n for n, file in enumerate(dict.fromkeys(line.file for line in lines))}
    return sorted(lines, key=lambda line: (files[line.file], line.line))


def _ranked(tables: Iterable[Iterable[Any]], *more_keys: str) -> list[Any]:
    """Combine the rows that have the same name, and put the costliest first."""
    return sorted(combined_by(tables, attrgetter("name", *more_keys)), key=attrgetter("order"))


def _with_compiled_lines(trace: Trace) -> Trace:
    try:
        return with_compiled_lines(trace)
    except Exception as fault:
        note = Note("fault", logged("place the work inside compiled code", fault), warning=True)
        events = replace(trace.events, place=np.full(len(trace.events), NONE, np.int32))
        compiled = replace(trace.compiled, calls=())
        return replace(trace, events=events, compiled=compiled, notes=(note, *trace.notes))
