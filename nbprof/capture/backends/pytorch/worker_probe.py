"""The part of nbprof that runs in a DataLoader's worker. It touches neither CUDA nor a profiler.

It times each batch, and samples the stack meanwhile. Each batch is one line of JSON in a file, so a
worker that dies loses only the batch that it was making. It uses raw files, because
training scripts replace `print`, `open` and the standard streams.
"""

from __future__ import annotations

import io
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from traceback import walk_stack
from typing import Any, NamedTuple

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.errors import logged, write
from nbprof.source.user_code import is_user_file

BATCHES_FOLDER = "batches"
"""Exists while tracing. The folder around it lasts while the probe may be needed."""
FAULT_SUFFIX = ".fault"

_SAMPLE_SECONDS = 0.001
_SWITCH_SECONDS = 0.00002
"""At the usual 5 ms, a sample would wait until the worker next released the GIL in C."""
_APPLYING = ("__call__", "forward", "transform", "_transform")
_CONTAINERS = ("Module", "Compose", "Sequential", "Transform", "RandomApply", "RandomChoice")


class SampledStack(NamedTuple):
    transform: str | None
    """The outermost one."""
    places: tuple[tuple[str, int, str], ...]
    """The file, line and function of each of the user's frames, from the innermost out."""


class LoggedBatch(NamedTuple):
    start_ns: int
    end_ns: int
    cpu_ns: int
    samples: list[tuple[int, int]]
    """Pairs of a stack's number and its time."""
    new_stacks: list[SampledStack]
    """Those that no earlier batch has. They are numbered in the order in which they are logged."""


@dataclass(frozen=True)
class WorkerProbe:
    """Takes the place of a loader's `worker_init_fn`, and calls the user's."""

    folder: str
    included_paths: tuple[str, ...]
    users_function: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        _BatchLog(self, worker).install()
        if self.users_function:
            self.users_function(worker)


class _BatchLog:
    def __init__(self, probe: WorkerProbe, worker: int) -> None:
        self._folder, self._name = probe.folder, f"{worker}-{os.getpid()}"
        self._is_user_file = cache(
            lambda file, module: is_user_file(file, probe.included_paths, module)
        )
        self._thread, self._is_fetching = threading.get_ident(), threading.Event()
        self._originals: dict[Any, Callable[..., Any]] = {}
        self._switch_seconds = sys.getswitchinterval()
        self._samples = Counter[SampledStack]()
        self._numbers: dict[SampledStack, int] = {}
        self._sampled_ns = 0

    def install(self) -> None:
        with self._contained():
            self._originals = {each: each.fetch for each in private.batch_fetchers()}
            sys.setswitchinterval(_SWITCH_SECONDS)
            for fetcher, original in self._originals.items():
                fetcher.fetch = self._timed(original)
            threading.Thread(target=self._keep_sampling, name="nbprof", daemon=True).start()

    def _uninstall(self) -> None:
        sys.setswitchinterval(self._switch_seconds)
        for fetcher, original in self._originals.items():
            fetcher.fetch = original

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """On a fault, leave the worker alone from then on, and tell the recording."""
        try:
            yield
        except Exception as fault:
            self._uninstall()
            warning = logged("time every batch of the DataLoader's workers", fault)
            try:
                _append(os.path.join(self._folder, self._name + FAULT_SUFFIX), warning)
            except OSError:
                write(sys.stderr, f"{warning}\n")

    def _timed(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        def timed_fetch(*arguments: Any, **keywords: Any) -> Any:
            self._samples, cpu_ns = Counter(), _runnable_ns()
            start_ns = self._sampled_ns = clock.now_ns()
            self._is_fetching.set()
            try:
                batch = fetch(*arguments, **keywords)
            finally:
                self._is_fetching.clear()
            end_ns = clock.now_ns()
            with self._contained():
                self._write(start_ns, end_ns, _runnable_ns() - cpu_ns)
            return batch

        return timed_fetch

    def _write(self, start_ns: int, end_ns: int, cpu_ns: int) -> None:
        samples, known = dict(self._samples), self._numbers
        unseen = [stack for stack in samples if stack not in known]
        new = {stack: number for number, stack in enumerate(unseen, start=len(known))}
        pairs = [(new[s] if s in new else known[s], time_ns) for s, time_ns in samples.items()]
        line = json.dumps(LoggedBatch(start_ns, end_ns, cpu_ns, pairs, unseen))
        try:
            _append(os.path.join(self._folder, BATCHES_FOLDER, self._name), line)
        except FileNotFoundError:  # Tracing has yet to begin, or is over.
            if not os.path.isdir(self._folder):
                self._uninstall()
        else:
            known |= new

    def _keep_sampling(self) -> None:
        with self._contained():
            while self._is_fetching.wait():
                time.sleep(_SAMPLE_SECONDS)
                stack, now_ns = self._stack(), clock.now_ns()
                if self._is_fetching.is_set():
                    self._samples[stack] += now_ns - self._sampled_ns
                    self._sampled_ns = now_ns

    def _stack(self) -> SampledStack:
        transform, places = None, list[tuple[str, int, str]]()
        for frame, number in walk_stack(sys._current_frames().get(self._thread)):
            code = frame.f_code
            if code.co_name == "timed_fetch":
                return SampledStack(transform, tuple(places))
            if self._is_user_file(code.co_filename, frame.f_globals.get("__name__")) and number:
                places.append((code.co_filename, number, code.co_qualname))
            owner = code.co_qualname.rpartition(".")[0].rpartition(".")[2]
            if code.co_name in _APPLYING and owner.isidentifier() and owner not in _CONTAINERS:
                transform = owner
        return SampledStack(None, ())


def _append(path: str, line: str) -> None:
    with io.BufferedWriter(io.FileIO(path, "a")) as log:
        log.write(f"{line}\n".encode(errors="replace"))


def _runnable_ns() -> int:
    """Read the CPU time, with the time spent waiting for a core where Linux tells it."""
    with suppress(OSError, IndexError), io.FileIO("/proc/self/schedstat") as figures:
        return time.process_time_ns() + int(figures.readall().split()[1])
    return time.process_time_ns()
