"""The GPU, or on a CPU the whole loop, waits for batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import Cost, cost_of, cost_to_host, costliest_name, time_by_line
from nbprof.analysis.findings.fixes import keras, settings
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.findings.rules.python_bound import LOAD
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.loader import Loader, transform_rows, worker_lines
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.workers import Worker
from nbprof.source.module_names import class_of
from nbprof.units import counted, duration, elided, percent

_LEAST_SHARE = 0.10
_LONGEST_HANDOVER_NS = 5_000_000
_QUICKEST_WORTH_A_WORKER_NS = 500_000
_LONGEST_INDEXING_NS = 50_000
_LONGEST_ONE_IN = 50
_LEAST_PART_NAMED = 0.25
_INDEXING = aten("select")


@dataclass(frozen=True)
class Dataloader(Rule):
    name = "dataloader"

    loader: Loader
    restarts: int
    """How often workers were started, if that is most of the cost."""
    on_gpu: bool
    is_in_memory: bool
    """Whether a sample is only an index into a tensor, or is on the GPU. Workers cannot help."""
    cores: int | None
    slowest_part: str
    is_in_validation: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account, loader = process.account, process.loader
        calls = Intervals.of(process.events, process.host.fetching)
        if len(calls) < 2 or loader is None:
            return None
        waiting = account.has(Cause.DATALOADER)
        # The first batch also pays for starting the workers.
        is_usual = account.start_ns >= calls.end_ns[0]
        if not process.program.has_dataloaders:  # Keras stops its threads inside a request.
            longest = np.sort(np.argsort(calls.duration_ns)[-1 - len(calls) // _LONGEST_ONE_IN :])
            is_usual &= ~calls.take(longest).holds(account.start_ns)
        later = cost_to_host(process, waiting & is_usual)
        if not later.reaches(_LEAST_SHARE):
            return None
        cost = cost_to_host(process, waiting)
        restarts = _costly_restarts(process, calls, cost)
        keeps_up = loader.workers_needed and (loader.workers or 0) >= loader.workers_needed
        if keeps_up and loader.wait_ns < _LONGEST_HANDOVER_NS and not restarts:
            return None  # Receiving a batch that is ready takes that long.
        validations = Intervals.of(process.events, process.events.has(Role.EVALUATION))
        judged = calls.intersection(process.window.spans)
        return cls(
            cost,
            loader,
            restarts,
            process.on_gpu,
            process.program.library in (None, "Lightning") and _is_in_memory(process, calls),
            process.program.settings.cpu_count,
            _slowest_in_workers(process.trace.workers) or _slowest_in_process(process, judged),
            2 * cost_of(process, waiting, validations).ns > cost.ns,
        )

    def describe(self, program: Program) -> Wording:
        title = f"The {'GPU' if self.on_gpu else 'loop'} waits for batches"
        if self.restarts:
            change = settings.of_the_loader(program, self.cost.line, persistent_workers=True)
            message = (
                f"Most of that wait is for workers to start, as they did {self.restarts:,} times."
            )
            return Wording(
                title, message, f"To keep them between epochs, {change.words}.", change.fix
            )
        if not program.has_dataloaders:
            message = "The input is slower than the model."
            run, workers = program.facts.keras, self.loader.workers_needed or 2
            if self.is_in_validation:
                title, run = "Validation waits for batches", program.facts.keras_validation
            advice, fix = keras.FASTER_PIPELINE, Fix()
            if run:
                advice, fix = keras.faster_input(program, self.cost.line, run, workers)
            return Wording(title, message + self.slowest_part, advice, fix)
        message = f"{self._batch_time()}{self.slowest_part}"
        if self.loader.workers == 0 and self.is_in_memory:
            advice = (
                "The data is already in tensors, so workers would not help. Index whole batches, "
                "as `data[indices]`, instead of one sample at a time."
            )
            return Wording(title, message, advice)
        if self.loader.workers == 0 and self.loader.wait_ns < _QUICKEST_WORTH_A_WORKER_NS:
            advice = "Workers would hardly help with batches this quick. Use larger batches."
            return Wording(title, message, advice)
        advice, fix, try_with = self._about_workers(program)
        if LOAD.search(self.slowest_part):
            advice = (
                f"If that line reads the same file each time, first make it do so once. {advice}"
            )
        return Wording(title, message, advice, fix, try_with=try_with)

    def _batch_time(self) -> str:
        loader = self.loader
        if loader.workers == 0:
            return "They are made between steps, with no worker processes."
        if loader.batch_ns is None or loader.workers is None:
            return "The worker processes do not keep up."
        workers, batch = counted(loader.workers, "worker"), duration(loader.batch_ns)
        if loader.is_estimate:
            return (
                f"With {workers}, a batch takes about {batch} to make, as estimated from the waits."
            )
        return f"With {workers}, a batch takes {batch} to make."

    def _about_workers(self, program: Program) -> tuple[str, Fix, str]:
        """Give the advice, its code, and the options that test it."""
        needed, workers, cores = self.loader.workers_needed, self.loader.workers, self.cores
        cheaper = "do less for each sample, as by preparing the data ahead of time"
        if needed is None or workers is None or needed <= workers:
            return f"Use more workers if there are CPU cores to spare, or {cheaper}.", (), ""
        cores_needed = needed if self.loader.cores_needed is None else self.loader.cores_needed
        count, shortage = needed, ""
        if cores and cores_needed > cores:
            count = max(cores, int(needed * cores / cores_needed))
            shortage = (
                f"To keep up would take about {counted(needed, 'worker')}, and this machine has "
                f"{counted(cores, 'core')}, so {cheaper}."
            )
        if not workers and cores != 1:
            count = max(count, 2)  # One that only just keeps up stalls at each slow batch.
        if count <= workers:
            return shortage, (), ""
        line, loader = self.cost.line, settings.main_loader(program, self.cost.line)
        change = settings.of_the_loader(program, line, num_workers=count, persistent_workers=True)
        if loader and loader.is_iterable and not workers and program.library != "pipeline":
            warning = (
                "Each gets the whole `IterableDataset`, so first divide its data between them."
            )
            return f"{change.sentence} {warning} {shortage}".strip(), (), ""
        return f"{change.sentence} {shortage}".strip(), change.fix, change.try_with


def _costly_restarts(process: ProcessAnalysis, calls: Intervals, cost: Cost) -> int:
    events, host, waiting = process.events, process.host, process.account.has(Cause.DATALOADER)
    first = np.searchsorted(calls.start_ns, events.end_ns[host.driving(Role.START_WORKERS)])
    first = np.unique(first.clip(max=len(calls) - 1))
    if len(first) < 2 or not host.driving(Role.BATCH_FROM_WORKERS).any():
        return 0
    # An epoch's first batch would take its time even with the workers running.
    changes = Intervals.of(events, host.driving(Role.START_WORKERS, Role.STOP_WORKERS))
    is_most = 2 * cost_of(process, waiting, changes).ns > cost.ns
    is_most |= (
        4 * cost_of(process, waiting, Intervals.joined([changes, calls.take(first)])).ns
        > 3 * cost.ns
    )
    return len(first) * is_most


def _is_in_memory(process: ProcessAnalysis, calls: Intervals) -> bool:
    events = process.events
    if calls.holds(process.host.time_ns[events.is_a(Kind.KERNEL)]).any():
        return True
    indexing = operators_named(process.trace, _INDEXING) & calls.holds(events.start_ns)
    return bool(calls.total_ns < _LONGEST_INDEXING_NS * indexing.sum())


def _slowest_in_workers(workers: Sequence[Worker]) -> str:
    whole_ns = sum(worker.batches.total_ns for worker in workers)
    parts = [
        f"{percent(row.total_ns, whole_ns)} was in the transform {row.name}"
        for row in transform_rows(workers)[:1]
    ]
    if line := max(worker_lines(workers), key=lambda row: row.self_cpu_ns, default=None):
        parts.append(
            f"{percent(line.self_cpu_ns, whole_ns)} was at {line.file} line {line.line} "
            f"({elided(line.source.strip(), 60)})"
        )
    return f" Of the workers' time, {', and '.join(parts)}." if parts else ""


def _slowest_in_process(process: ProcessAnalysis, calls: Intervals) -> str:
    """Name the module, such as a transform, and the line that took the most of making batches."""
    modules, log, parts = process.links.modules, process.trace.line_log, []
    inside = calls.holds(modules.start_ns)
    name, time_ns = costliest_name(process, modules.name[inside], modules.self_ns()[inside])
    if time_ns >= _LEAST_PART_NAMED * calls.total_ns:
        parts.append(f"{percent(time_ns, calls.total_ns)} was in {class_of(name)}")
    if log and process.trace.is_live:
        runs = log.runs.take(process.host.main_runs)
        runs = runs.take(calls.holds(runs.start_ns) & calls.holds(runs.end_ns))
        runs = runs.take(
            runs.stack != process.host.stack_at(calls.start_ns[calls.index_at(runs.start_ns)])
        )
        for line, time_ns in list(time_by_line(process, runs.stack, runs.duration_ns).items())[:1]:
            if time_ns >= _LEAST_PART_NAMED * calls.total_ns:
                place = f"{line.place} ({elided(line.source.strip(), 60)})"
                parts.append(f"{percent(time_ns, calls.total_ns)} was at {place}")
    return f" Of a batch's time, {', and '.join(parts)}." if parts else ""
