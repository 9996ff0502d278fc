"""Getting the main thread's attention while it waits for another thread.

Only the thread that started PyTorch's profiler can stop it. A signal reaches that thread even
inside `join()` or `sleep()`, which carry on afterwards.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable

# Ignored by default, so one that arrives late does no harm.
_SIGNAL = getattr(signal, "SIGURG", None)


class Doorbell:
    def __init__(self) -> None:
        self._connected: signal.Signals | None = None

    def connect(self, answer: Callable[[], None]) -> None:
        """Does nothing off the main thread, on Windows, or if the signal is in use."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if _SIGNAL and on_main_thread and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
            signal.signal(_SIGNAL, lambda _number, _frame: answer())
            self._connected = _SIGNAL

    def ring(self) -> None:
        main_thread = threading.main_thread().ident
        if self._connected and main_thread:
            signal.pthread_kill(main_thread, self._connected)

    def disconnect(self) -> None:
        connected, self._connected = self._connected, None
        if connected:
            signal.signal(connected, signal.SIG_DFL)
