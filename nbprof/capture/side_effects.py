"""Everything that changes the user's process: signal handlers, fork handlers and patches.

Each change is undone when its recording ends, except the fork handlers, which Python cannot remove.
"""

from __future__ import annotations

import functools
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

_STDERR = 2
# It is ignored by default, so one that arrives late does no harm. Windows has none.
_WAKEUP_SIGNAL = getattr(signal, "SIGURG", None)


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Yield a list that gains an item for each interrupt. On exit, deliver one if any came."""
    held: list[int] = []
    if not _is_main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield held
        return
    previous = signal.signal(signal.SIGINT, lambda number, _frame: held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            signal.raise_signal(signal.SIGINT)


class WakeupSignal:
    """Lets another thread run a callback on the main thread, even inside `join()` or `sleep()`.

    That is needed because only the thread that started PyTorch's profiler can stop it.
    """

    def __init__(self) -> None:
        self._signal: signal.Signals | None = None

    def install(self, callback: Callable[[], object]) -> None:
        """Take the signal, unless this is not the main thread or the signal is in use."""
        is_free = _WAKEUP_SIGNAL and signal.getsignal(_WAKEUP_SIGNAL) == signal.SIG_DFL
        if _WAKEUP_SIGNAL and is_free and _is_main_thread():
            signal.signal(_WAKEUP_SIGNAL, lambda _number, _frame: callback())
            self._signal = _WAKEUP_SIGNAL

    def send(self) -> None:
        main_thread = threading.main_thread().ident
        if self._signal and main_thread:
            signal.pthread_kill(main_thread, self._signal)

    def uninstall(self) -> None:
        installed, self._signal = self._signal, None
        if installed:
            signal.signal(installed, signal.SIG_DFL)


class TerminationHandler:
    """Finishes a recording on SIGTERM, and then lets the signal end the process.

    A launcher sends that signal to every rank once one has died. A user's handler is left alone.
    """

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._process = os.getpid()
        self._is_finishing = self._was_signalled = False

    def install(self) -> None:
        if _is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_signal)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Hold the signal back for the block, and then uninstall."""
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
        if _is_main_thread() and signal.getsignal(signal.SIGTERM) == self._on_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._was_signalled:
            signal.raise_signal(signal.SIGTERM)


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

    vars(module).update({name: patched(original) for name, original in originals.items()})
    return lambda: vars(module).update(originals)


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
            log = cleanup.enter_context(tempfile.TemporaryFile())
            stderr = os.dup(_STDERR)
        except OSError:  # With no temporary folder or no stderr, let the noise through.
            yield
            return
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
            log.seek(0)
            if kept := keep(log.read()):
                with suppress(OSError):
                    os.write(_STDERR, kept)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
