"""`--stop`: ending the user's code at a point from which its loop can run again."""

from __future__ import annotations

import sys
import threading
from typing import Any

from nbprof.capture.run_length import run_length
from nbprof.capture.run_log import RunLog
from nbprof.errors import Faults
from nbprof.model.run import RunLength
from nbprof.source.sources import Sources

_MOST_ATTEMPTS = 3
"""Code that catches everything is left to run on after this many."""


class Stopped(BaseException):
    """Whatever started the recording catches this."""


class Stop:
    """Waits for the next batch. At the end of an update, a GradScaler is still in mid-step."""

    def __init__(self, run: RunLog, sources: Sources, faults: Faults) -> None:
        self.is_due = self.has_a_loader = False
        self.length: RunLength | None = None
        """Keras states it beforehand."""
        self._run, self._sources, self._faults = run, sources, faults
        self._thread = threading.get_ident()
        self._attempts = self._updates = 0

    @property
    def has_stopped(self) -> bool:
        return self._attempts > 0

    def before_a_batch(self, iterator: Any) -> None:
        self.has_a_loader = True
        if self.is_due:
            self._raise(iterator)

    def before_a_model(self) -> None:
        """With no DataLoader, this and a call of `nbprof.step()` are what begin a step."""
        if self.is_due and not self.has_a_loader:
            self._raise(None)

    def after_an_update(self) -> None:
        """A loop that has come to neither in the time of several updates has neither."""
        self._updates += self.is_due
        if self._updates > _MOST_ATTEMPTS:
            self._raise(None)

    def _raise(self, iterator: Any) -> None:
        if threading.get_ident() != self._thread or self._attempts >= _MOST_ATTEMPTS:
            return
        if not (self._attempts or self.length):
            with self._faults.contained("find the length of the run"):
                self.length = run_length(sys._getframe(), self._sources, iterator, self._run.steps)
        self._attempts += 1
        raise Stopped
