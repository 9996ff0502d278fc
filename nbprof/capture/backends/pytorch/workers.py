"""Putting a probe into the DataLoader workers that start, and reading what it logged."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbprof.capture.backends.pytorch.worker_probe import (
    BATCHES_FOLDER,
    FAULT_SUFFIX,
    LoggedBatch,
    SampledStack,
    WorkerProbe,
)
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.source.sources import Sources

if TYPE_CHECKING:
    from nbprof.model.workers import Worker


class WorkerLogs:
    """Batches are logged only while tracing, so the limit on the trace bounds the logs too."""

    def __init__(self, sources: Sources, notes: list[Note]) -> None:
        """`notes` gains a warning for any fault of the probe."""
        self.count: int | None = None
        """The most workers that a loader has had."""
        self._sources, self._notes, self._process = sources, notes, os.getpid()
        self._folder: Path | None = None
        self._is_tracing = False
        self._loader: Any = None
        self._logs: dict[str, list[str]] = {}

    def before_start(self, loader: Any) -> None:
        """Lend the loader a probe, which it hands to its workers whether it forks or spawns."""
        if self._loader is not None:
            return
        with suppress(OSError):  # With no temporary folder there is no trace, and a note says so.
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="nbprof-"))
            paths = self._sources.included_paths
            loader.worker_init_fn = WorkerProbe(str(self._folder), paths, loader.worker_init_fn)
            self._loader = loader
        self._let_workers_log()

    def after_start(self) -> None:
        loader, self._loader = self._loader, None
        if loader is not None:
            loader.worker_init_fn = loader.worker_init_fn.users_function

    def begin_tracing(self) -> None:
        self._is_tracing = True
        self._let_workers_log()

    def close(self) -> None:
        """Read the logs and remove their folder, after which each probe removes itself."""
        if os.getpid() != self._process:  # A forked worker is about to use the probe.
            return
        self.after_start()
        folder, self._folder = self._folder, None
        if folder:
            with suppress(OSError):
                self._logs = {p.name: _lines_of(p) for p in folder.glob(f"{BATCHES_FOLDER}/*")}
                faults = {line for p in folder.glob(f"*{FAULT_SUFFIX}") for line in _lines_of(p)}
                self._notes += [Note("fault", text, warning=True) for text in sorted(faults)]
            shutil.rmtree(folder, ignore_errors=True)

    def workers(self, start_ns: int, end_ns: int) -> tuple[Worker, ...]:
        """Build the workers from the batches that they finished between these times."""
        workers = []
        for name, log in sorted(self._logs.items()):
            logged = list(filter(None, map(_parsed, log)))
            stacks = [stack for batch in logged for stack in batch.new_stacks]
            if batches := [batch for batch in logged if start_ns <= batch.end_ns <= end_ns]:
                workers.append(self._worker(int(name.partition("-")[0]), batches, stacks))
        return tuple(workers)

    def _let_workers_log(self) -> None:
        if self._folder and self._is_tracing:
            with suppress(OSError):
                (self._folder / BATCHES_FOLDER).mkdir(exist_ok=True)

    def _worker(
        self, number: int, batches: list[LoggedBatch], stacks: list[SampledStack]
    ) -> Worker:
        import numpy as np

        from nbprof.model.intervals import Intervals
        from nbprof.model.workers import Worker, WorkerLine

        start_ns, end_ns, cpu_ns = np.array([batch[:3] for batch in batches], np.int64).T
        transforms_ns = Counter[str]()
        total_ns, self_ns = Counter[SourceLine](), Counter[SourceLine]()
        for stack, time_ns in time_by_stack(batches).items():
            transform, places = stacks[stack]
            lines = [self._sources.line_in_file(*place) for place in places]
            total_ns.update(dict.fromkeys(lines, time_ns))
            self_ns.update(dict.fromkeys(lines[:1], time_ns))
            transforms_ns.update({transform: time_ns} if transform else {})
        return Worker(
            number,
            Intervals(start_ns, end_ns),
            cpu_share=min(1, float(cpu_ns.sum() / max((end_ns - start_ns).sum(), 1))),
            lines=tuple(WorkerLine(line, ns, self_ns[line]) for line, ns in total_ns.items()),
            transforms_ns=dict(transforms_ns),
        )


def time_by_stack(batches: list[LoggedBatch]) -> Counter[int]:
    """Divide each batch between its samples. On a busy machine, they stop well short of its end."""
    times_ns = Counter[int]()
    for batch in batches:
        sampled_ns = sum(ns for _, ns in batch.samples) or 1
        for stack, ns in batch.samples:
            times_ns[stack] += ns * (batch.end_ns - batch.start_ns) // sampled_ns
    return times_ns


def _lines_of(path: Path) -> list[str]:
    return path.read_text("utf-8", errors="replace").splitlines()


def _parsed(line: str) -> LoggedBatch | None:
    with suppress(ValueError):  # A worker may have died while it wrote.
        return LoggedBatch(*json.loads(line))
    return None
