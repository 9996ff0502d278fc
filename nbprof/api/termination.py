"""Saving a rank's profile when its launcher ends it, as happens once another rank has died."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class LastWords:
    """Stands in for SIGTERM's default action, which still follows. A user's handler is left be."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._process = os.getpid()
        self._is_finishing = self._was_signalled = False

    def install(self) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_signal)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Holds the signal back for the block, and then uninstalls."""
        self._is_finishing = True
        try:
            yield
        finally:
            self._uninstall()

    def _on_signal(self, _number: int, _frame: object) -> None:
        self._was_signalled = True
        if os.getpid() != self._process:
            self._uninstall()
        elif not self._is_finishing:
            try:
                self._finish()
            finally:
                self._uninstall()

    def _uninstall(self) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == self._on_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._was_signalled:
            signal.raise_signal(signal.SIGTERM)
