"""Holding back the user's interrupt until nbprof has saved its work."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager

from nbprof.errors import warn

_POLL_SECONDS = 0.05


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Yield a list that gains an item for each interrupt. On exit, deliver one if any came."""
    held: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is None:
        yield held
        return
    previous = signal.signal(signal.SIGINT, lambda number, _frame: held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            signal.raise_signal(signal.SIGINT)


def wait_in_background(wait: Callable[[], bool], interrupts: Sized, patience: int) -> bool:
    """What `wait` returns, or False if it is still running after `patience` held interrupts."""
    results: list[bool] = []
    # A wait inside the driver cannot be interrupted, and a kernel may never end.
    waiter = threading.Thread(
        target=lambda: results.append(wait()), name="nbprof-device-wait", daemon=True
    )
    waiter.start()
    has_explained = False
    while waiter.is_alive() and len(interrupts) <= patience:
        if interrupts and not has_explained:
            warn("waiting for the GPU to finish its work; interrupt again to give up on that.")
            has_explained = True
        waiter.join(_POLL_SECONDS)
    return any(results)
