"""The signal handlers, fork handlers and patches that nbprof puts into the user's process.

Each change is undone when its recording ends, except the fork handlers, which Python cannot remove.
"""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType, ModuleType
from typing import Any

_STDERR = 2
# It is ignored by default, so one that arrives late does no harm. Windows has none.
_WAKEUP_SIGNAL = getattr(signal, "SIGURG", None)
_SIGACTION_BYTES = 512
"""More than the struct has on any platform."""
_RESPONSE_SECONDS, _FINISHING_SECONDS = 5, 60

_libc = ctypes.CDLL(None) if os.name == "posix" else None
# These two see a handler whoever installed it, where `signal` knows only its own.
_get_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_borrowing_the_signal = threading.Lock()


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Yield a list that gains an item for each interrupt. On exit, deliver one if any came."""
    held: list[int] = []
    if not _is_main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield held
        return
    give_back = _take(signal.SIGINT, lambda number, _frame: held.append(number))
    try:
        yield held
    finally:
        give_back()
        if held:
            signal.raise_signal(signal.SIGINT)


def break_blocking_call() -> None:
    """Make the main thread look for signals and pending calls, if it is waiting in a system call.

    That takes a signal with a handler, so one is borrowed for a moment, if it is free.
    """
    if not (_libc and _WAKEUP_SIGNAL):
        return
    with _borrowing_the_signal:
        if _is_free(_WAKEUP_SIGNAL):
            harmless = ctypes.cast(_libc.getpid, ctypes.c_void_p).value
            _set_c_handler(_WAKEUP_SIGNAL, harmless)
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKEUP_SIGNAL)
            time.sleep(0.01)
            if _get_c_handler(_WAKEUP_SIGNAL) == harmless:
                _set_c_handler(_WAKEUP_SIGNAL, None)


class WakeupSignal:
    """Lets another thread run a callback on the main thread, even inside `join()` or `sleep()`.

    That is needed because only the thread that started PyTorch's profiler can stop it.
    """

    def __init__(self) -> None:
        self._give_back: Callable[[], None] | None = None

    def install(self, callback: Callable[[FrameType], None]) -> None:
        """Take the signal, unless this is not the main thread or the signal is in use.

        `callback` is given the frame that the signal interrupted.
        """
        if _WAKEUP_SIGNAL and _is_main_thread() and _is_free(_WAKEUP_SIGNAL):
            self._handler = lambda _number, frame: callback(frame)
            self._give_back = _take(_WAKEUP_SIGNAL, self._handler)

    def send(self) -> None:
        if _WAKEUP_SIGNAL and self._give_back and signal.getsignal(_WAKEUP_SIGNAL) is self._handler:
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKEUP_SIGNAL)

    def uninstall(self) -> None:
        give_back, self._give_back = self._give_back, None
        if give_back:
            give_back()


class TerminationHandler:
    """Finishes a recording on SIGTERM, and then lets the signal end the process.

    A launcher sends that signal to every rank once one has died. A user's handler is left alone.
    The main thread may be stuck in a collective, so another thread ends the process if need be.
    """

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._process = os.getpid()
        self._is_finishing = self._was_signalled = False
        self._undo = ExitStack()

    def install(self) -> None:
        if not (_libc and _is_main_thread() and _is_free(signal.SIGTERM)):
            return
        with suppress(OSError, RuntimeError), ExitStack() as undo:
            signals, sender = socket.socketpair()
            undo.callback(sender.close)
            sender.setblocking(False)
            threading.Thread(
                target=self._enforce, args=[signals], name="nbprof-sigterm", daemon=True
            ).start()
            previous = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
            undo.callback(_restore_wakeup_fd, sender.fileno(), previous)
            if previous == -1:  # Otherwise an event loop needs it, and the end cannot be ensured.
                undo.callback(_take(signal.SIGTERM, self._on_signal))
                self._undo = undo.pop_all()
                _installed.add(self)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Hold the signal back for the block, and then uninstall."""
        self._is_finishing = True
        try:
            yield
        finally:
            self.uninstall()

    def uninstall(self) -> None:
        if _is_main_thread():
            _installed.discard(self)
            self._undo.close()
        if self._was_signalled:
            signal.raise_signal(signal.SIGTERM)

    def _on_signal(self, _number: int, _frame: object) -> None:
        self._was_signalled = True
        if not self._is_finishing:
            try:
                self._finish()
            finally:
                self.uninstall()

    def _enforce(self, signals: socket.socket) -> None:
        with signals:
            while (numbers := signals.recv(64)) and signal.SIGTERM not in numbers:
                pass
        if numbers and signal.getsignal(signal.SIGTERM) == self._on_signal:
            time.sleep(_RESPONSE_SECONDS)
            if self._was_signalled:
                time.sleep(_FINISHING_SECONDS)
            _set_c_handler(signal.SIGTERM, None)
            os.kill(self._process, signal.SIGTERM)


_installed: set[TerminationHandler] = set()


def _uninstall_in_child() -> None:
    for handler in list(_installed):
        handler.uninstall()


def _restore_wakeup_fd(ours: int, previous: int) -> None:
    current = signal.set_wakeup_fd(previous)
    if current != ours:
        signal.set_wakeup_fd(current)


def _is_free(number: int) -> bool:
    return signal.getsignal(number) == signal.SIG_DFL and not _get_c_handler(number)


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


def after_each_fork(in_parent: Callable[[], None], in_child: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=in_parent, after_in_child=in_child)


def call_before(
    callback: Callable[[], None], module: ModuleType, names: Iterable[str]
) -> Callable[[], None]:
    """Patch those of these functions that exist to run `callback` first, and return the undo."""
    originals = {name: getattr(module, name) for name in names if hasattr(module, name)}

    def patched(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            callback()
            return original(*args, **kwargs)

        return call

    patches = {name: patched(original) for name, original in originals.items()}
    vars(module).update(patches)
    return lambda: vars(module).update(
        {name: originals[name] for name in patches if vars(module).get(name) is patches[name]}
    )


@contextmanager
def modules_stubbed(*names: str) -> Iterator[None]:
    """Make an import of any of these, none of which is imported yet, give an empty module."""
    sys.modules.update({name: ModuleType(name) for name in names})
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


@contextmanager
def stderr_filtered(keep: Callable[[bytes], bytes]) -> Iterator[None]:
    """Hold back all that is written to file descriptor 2, and then write what `keep` returns."""
    with ExitStack() as cleanup:
        try:
            cleanup.callback(os.close, stderr := os.dup(_STDERR))
            log = cleanup.enter_context(tempfile.TemporaryFile())
            os.close(os.dup(_STDERR))  # The block may need a descriptor more than we do.
        except OSError:  # With no stderr, temporary folder or descriptors, let the noise through.
            cleanup.close()
            log = None
        if log is None:
            yield
            return
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            log.seek(0)
            if kept := keep(log.read()):
                with suppress(OSError):
                    os.write(_STDERR, kept)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


after_each_fork(in_parent=lambda: None, in_child=_uninstall_in_child)
