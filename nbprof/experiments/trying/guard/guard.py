"""All the guards of a run together."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from nbprof.experiments.trying.ending import Ending
from nbprof.experiments.trying.guard.audit import Audit
from nbprof.experiments.trying.guard.callers import Callers
from nbprof.experiments.trying.guard.output import discard_output
from nbprof.experiments.trying.guard.trainers import Trainers
from nbprof.experiments.trying.guard.writers import Writers

_THREAD_PATIENCE_SECONDS, _POLL_SECONDS = 3, 0.01


class Guard:
    def __init__(self, shell: Any, ending: Ending) -> None:
        self.skipped: dict[str, None] = {}
        """The writes of all runs so far, in words."""
        self._shell, self._ending = shell, ending

    @contextmanager
    def on(self) -> Iterator[None]:
        """The block must include the restore, since what that frees may print or write."""
        callers = self._callers = Callers(self._ending.sources)
        writers, trainers = Writers(self._ending, callers), Trainers()
        self.has_skipped = writers.has_skipped
        with ExitStack() as undo:
            discard_output(undo.enter_context(ExitStack()), self._shell, callers)
            for each in (writers, trainers, Audit(self._ending, callers, writers)):
                each.install(undo)
            yield
        self.skipped |= trainers.skipped | {f"`{p}`": None for p in writers.skipped.values()}

    def wait_for_threads(self) -> None:
        """One that the cell began could still write a file, or change what is restored."""
        end = time.monotonic() + _THREAD_PATIENCE_SECONDS
        while self._a_thread_runs_the_users_code():
            if time.monotonic() > end:
                self._ending.refusal = self._ending.refusal or (
                    "The cell starts a thread that goes on after its steps. That thread is still "
                    "running. Try the cell without it."
                )
                return
            time.sleep(_POLL_SECONDS)

    def _a_thread_runs_the_users_code(self) -> bool:
        known = {*self._callers.earlier_threads, threading.current_thread()}
        new = [each.ident for each in threading.enumerate() if each not in known]
        frames = sys._current_frames()
        return any(self._ending.sources.running(frames.get(each or 0)) for each in new)
