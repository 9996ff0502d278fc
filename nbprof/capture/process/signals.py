"""The signals that a recording handles: SIGINT, SIGTERM, and SIGURG to wake the main thread."""

from __future__ import annotations

import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from nbprof.capture.process.forks import after_each_fork

# It is ignored by default, so one that arrives late does no harm. Windows has none.
_WAKEUP_SIGNAL = getattr(signal, "SIGURG", None)
_SIGACTION_BYTES = 512
"""More than the struct has on any platform."""

_libc = ctypes.CDLL(None) if os.name == "posix" else None
# This sees a handler whoever installed it, where `signal` knows only its own.
_get_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Yield a list that gains an item for each interrupt. On exit, deliver one if any came."""
    held: list[int] = []
    try:
        with interrupts_handled_by(lambda number, _frame: held.append(number)):
            yield held
    finally:
        if held:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def interrupts_handled_by(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Off the main thread this does nothing, as no interrupt comes there."""
    if not is_main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    give_back = _take(signal.SIGINT, handler)
    try:
        yield
    finally:
        give_back()


class WakeupSignal:
    """Runs a callback on the main thread at `wake_main_thread`, even inside `join()` or `sleep()`.

    That is needed because only the thread that started PyTorch's profiler can stop it.
    """

    def __init__(self, callback: Callable[[FrameType], None]) -> None:
        """`callback` is given the frame that the signal interrupted."""
        self._callback = callback
        self._give_back: Callable[[], None] | None = None

    def __call__(self, _number: int, frame: FrameType) -> None:
        self._callback(frame)

    def install(self) -> None:
        """Take the signal, unless this is not the main thread or the signal is in use."""
        if _WAKEUP_SIGNAL and _can_take(_WAKEUP_SIGNAL):
            self._give_back = _take(_WAKEUP_SIGNAL, self)

    def uninstall(self) -> None:
        give_back, self._give_back = self._give_back, None
        if give_back:
            give_back()


def wake_main_thread() -> None:
    """Make it run its signal handlers, if a `WakeupSignal` is installed. Its wait then goes on."""
    if _WAKEUP_SIGNAL and isinstance(signal.getsignal(_WAKEUP_SIGNAL), WakeupSignal):
        signal.pthread_kill(threading.main_thread().ident or 0, _WAKEUP_SIGNAL)


class TerminationHandler:
    """Finishes a recording on SIGTERM, and then lets the signal end the process.

    A launcher sends that signal to every rank once one has died. A user's handler is left alone.
    A rank that is stuck in C runs no handler, and is ended by the launcher's SIGKILL.
    """

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._is_finishing = self._was_signalled = False
        self._give_back: Callable[[], None] | None = None

    def install(self) -> None:
        if _can_take(signal.SIGTERM):
            self._give_back = _take(signal.SIGTERM, self)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Hold the signal back for the block, and then uninstall."""
        self._is_finishing = True
        try:
            yield
        finally:
            self.uninstall()

    def uninstall(self) -> None:
        if self._give_back and is_main_thread():
            self._give_back()
        if self._was_signalled:
            signal.raise_signal(signal.SIGTERM)

    def __call__(self, _number: int, _frame: object) -> None:
        self._was_signalled = True
        if not self._is_finishing:
            try:
                self._finish()
            finally:
                self.uninstall()


def _free_sigterm_in_child() -> None:
    if isinstance(handler := signal.getsignal(signal.SIGTERM), TerminationHandler):
        handler.uninstall()


def _can_take(number: int) -> bool:
    is_free = signal.getsignal(number) == signal.SIG_DFL and not _get_c_handler(number)
    return is_free and is_main_thread()


def _take(number: int, handler: Callable[[int, Any], object]) -> Callable[[], None]:
    """Install a handler, and return the undo, which leaves any later handler in place."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    if _libc:  # Python restores only its own handlers, and not those that were installed from C.
        _libc.sigaction(number, None, action)
    previous = signal.signal(number, handler)
    pythons = _get_c_handler(number)

    def give_back() -> None:
        if signal.getsignal(number) == handler:
            if _libc and _get_c_handler(number) != pythons:
                _libc.sigaction(number, None, action)
            signal.signal(number, previous)
            if _libc:
                _libc.sigaction(number, action, None)

    return give_back


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


after_each_fork(in_parent=lambda: None, in_child=_free_sigterm_in_child)
