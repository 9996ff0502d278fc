"""A progress bar that appears only once a task has turned out to be long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbprof.shell import can_display, is_kernel

_FORMAT = "{desc} {percentage:3.0f}%|{bar:30}| {remaining} left"


class _NotebookLine:
    """A file for tqdm that redraws one output. A notebook would keep stderr as a pink band."""

    encoding = "utf-8"

    _handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        self._handle = self._handle or display({"text/plain": ""}, raw=True, display_id=True)
        self._handle.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


@contextmanager
def progress_bar(label: str, patience_seconds: float) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that updates the bar, given the work done and the total work."""
    in_notebook = can_display() and is_kernel()
    if not (in_notebook or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda done, total: None
        return
    from tqdm import tqdm

    # By default tqdm leaves a thread behind, and its lock fixes multiprocessing's start method.
    unobtrusive: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    unobtrusive.set_lock(threading.RLock())
    with unobtrusive(
        desc=label,
        file=_NotebookLine() if in_notebook else sys.stderr,
        total=1,
        delay=patience_seconds,
        leave=False,
        mininterval=0.25,
        miniters=0,
        bar_format=_FORMAT,
    ) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total  # A second stage has its own.
            bar.update(done - bar.n)

        yield report
