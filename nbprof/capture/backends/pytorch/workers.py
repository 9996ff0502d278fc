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

from nbprof.capture.backends.pytorch.worker_probe import WorkerProbe
from nbprof.capture.python.sources import Sources
from nbprof.model.origin import SourceLine

if TYPE_CHECKING:
    from nbprof.model.workers import Worker

_MOST_WORKERS = 256


class WorkerLogs:
    def __init__(self, sources: Sources) -> None:
        self.count: int | None = None
        """The most workers that a loader has had."""
        self._sources, self._process = sources, os.getpid()
        self._folder: str | None = None
        self._probed = 0
        self._loader: Any = None
        self._logs: dict[str, list[str]] = {}

    def before_start(self, loader: Any) -> None:
        """Lend the loader a probe, which it hands to its workers whether it forks or spawns."""
        if self._probed >= _MOST_WORKERS or self._loader is not None:
            return
        with suppress(OSError):
            self._folder = self._folder or tempfile.mkdtemp(prefix="nbprof-")
            paths = self._sources.included_paths
            loader.worker_init_fn = WorkerProbe(self._folder, paths, loader.worker_init_fn)
            self._loader, self._probed = loader, self._probed + loader.num_workers

    def after_start(self) -> None:
        loader, self._loader = self._loader, None
        if loader is not None:
            loader.worker_init_fn = loader.worker_init_fn.users_function

    def close(self) -> None:
        if os.getpid() != self._process:  # A forked worker is about to use the probe.
            return
        self.after_start()
        folder, self._folder = self._folder, None
        if folder:
            with suppress(OSError):
                self._logs = {p.name: p.read_text().splitlines() for p in Path(folder).iterdir()}
            shutil.rmtree(folder, ignore_errors=True)

    def workers(self, start_ns: int, end_ns: int) -> tuple[Worker, ...]:
        """Build the workers from the batches that they finished between these times."""
        workers = []
        for name, log in sorted(self._logs.items()):
            batches = [b for b in map(_parsed, log) if b and start_ns <= b[1] <= end_ns]
            if batches:
                workers.append(self._worker(int(name.partition("-")[0]), batches))
        return tuple(workers)

    def _worker(self, number: int, batches: list[Any]) -> Worker:
        import numpy as np

        from nbprof.model.intervals import Intervals
        from nbprof.model.workers import Worker, WorkerLine

        start_ns, end_ns, cpu_ns = np.array([batch[:3] for batch in batches], np.int64).T
        samples, transforms_ns = Counter[str](), Counter[str]()
        total_ns, self_ns = Counter[SourceLine](), Counter[SourceLine]()
        for batch in batches:
            samples.update(batch[3])
        for stack, time_ns in samples.items():
            transform, places = json.loads(stack)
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


def _parsed(line: str) -> Any:
    with suppress(ValueError):  # A worker may have died while it wrote.
        return json.loads(line)
