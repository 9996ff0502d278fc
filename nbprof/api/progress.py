"""A progress bar that appears only once a load has turned out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbprof.shell import can_display, current_shell

_PATIENCE_SECONDS = 1.0
_FORMAT = "{desc} {percentage:3.0f}%|{bar:30}| {remaining} left"


class _NotebookLine:
    """A file for tqdm that redraws one output. A notebook would keep stderr as a pink band."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self._handle.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that updates the bar, given the work done and the total work."""
    in_notebook = can_display() and hasattr(current_shell(), "kernel")
    is_watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    due = time.monotonic() + _PATIENCE_SECONDS
    bar = None

    def report(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if is_watched and time.monotonic() >= due:
                bar = _new_bar(label, done, total, _NotebookLine() if in_notebook else sys.stderr)
        elif total != bar.total or done < bar.n:  # A second stage.
            bar.initial = 0
            bar.reset(total)
        else:
            bar.update(done - bar.n)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


def _new_bar(label: str, done: int, total: int, file: object) -> Any:
    from tqdm import tqdm

    # By default tqdm leaves a thread behind, and its lock fixes multiprocessing's start method.
    unobtrusive: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    unobtrusive.set_lock(threading.RLock())
    return unobtrusive(
        desc=label,
        file=file,
        initial=done,
        total=total,
        leave=False,
        mininterval=0.25,
        bar_format=_FORMAT,
    )
