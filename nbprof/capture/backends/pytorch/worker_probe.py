"""The part of nbprof that runs in a DataLoader's worker. It touches neither CUDA nor a profiler.

It times each batch, and samples the stack meanwhile. Each batch is one line of JSON in a file, so a
worker that dies loses only the batch that it was making.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from traceback import walk_stack
from typing import Any

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.capture.python.user_code import is_user_file

MOST_BATCHES = 2000
_SAMPLE_SECONDS = 0.001
_SWITCH_SECONDS = 0.00002
"""At the usual 5 ms, a sample would wait until the worker next released the GIL in C."""
_APPLYING = ("__call__", "forward", "transform", "_transform")
_CONTAINERS = ("Module", "Compose", "Sequential", "Transform", "RandomApply", "RandomChoice")


@dataclass(frozen=True)
class WorkerProbe:
    """Takes the place of a loader's `worker_init_fn`, and calls the user's."""

    folder: str
    included_paths: tuple[str, ...]
    users_function: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        with suppress(Exception):  # The worker must run, whatever becomes of the probe.
            _BatchLog(self, worker).install()
        if self.users_function:
            self.users_function(worker)


class _BatchLog:
    def __init__(self, probe: WorkerProbe, worker: int) -> None:
        self._path = os.path.join(probe.folder, f"{worker}-{os.getpid()}")
        self._is_user_file = cache(lambda name: is_user_file(name, probe.included_paths))
        self._thread, self._is_fetching = threading.get_ident(), threading.Event()
        self._originals = {each: each.fetch for each in private.batch_fetchers()}
        self._switch_seconds = sys.getswitchinterval()
        self._samples = Counter[str]()
        self._sampled_ns = self._batches = 0

    def install(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self._keep_sampling, name="nbprof", daemon=True).start()
        for fetcher, original in self._originals.items():
            fetcher.fetch = self._timed(original)

    def _timed(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        def timed_fetch(*arguments: Any) -> Any:
            self._samples, cpu_ns = Counter(), _runnable_ns()
            start_ns = self._sampled_ns = clock.now_ns()
            self._is_fetching.set()
            try:
                batch = fetch(*arguments)
            finally:
                self._is_fetching.clear()
            self._write(start_ns, clock.now_ns(), _runnable_ns() - cpu_ns)
            return batch

        return timed_fetch

    def _write(self, *times_ns: int) -> None:
        """Log a batch. The folder goes when the recording ends, and the probe goes with it."""
        try:
            with open(self._path, "a") as log:
                print(json.dumps([*times_ns, dict(self._samples)]), file=log)
            self._batches += 1
        except OSError:
            self._batches = MOST_BATCHES
        if self._batches >= MOST_BATCHES:
            sys.setswitchinterval(self._switch_seconds)
            for fetcher, original in self._originals.items():
                fetcher.fetch = original

    def _keep_sampling(self) -> None:
        while self._is_fetching.wait():
            time.sleep(_SAMPLE_SECONDS)
            stack, now_ns = self._stack(), clock.now_ns()
            if self._is_fetching.is_set():
                self._samples[stack] += now_ns - self._sampled_ns
                self._sampled_ns = now_ns

    def _stack(self) -> str:
        """Describe the outermost transform, and the user's lines from the innermost out."""
        transform, lines = None, list[tuple[str, int, str]]()
        for frame, number in walk_stack(sys._current_frames().get(self._thread)):
            code = frame.f_code
            if code.co_name == "timed_fetch":
                return json.dumps([transform, lines])
            if self._is_user_file(code.co_filename) and number:
                lines.append((code.co_filename, number, code.co_qualname))
            owner = code.co_qualname.rpartition(".")[0].rpartition(".")[2]
            if code.co_name in _APPLYING and owner.isidentifier() and owner not in _CONTAINERS:
                transform = owner
        return json.dumps([None, []])


def _runnable_ns() -> int:
    """Read the CPU time, with the time spent waiting for a core where Linux tells it."""
    with suppress(OSError, IndexError), open("/proc/self/schedstat") as figures:
        return time.process_time_ns() + int(figures.read().split()[1])
    return time.process_time_ns()
