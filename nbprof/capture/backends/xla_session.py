"""One run of XLA's profiler, which JAX and TensorFlow share, from its start to its XPlane."""

from __future__ import annotations

import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.backends.base import Session, wait_in_background
from nbprof.capture.backends.budget import EVENT_BYTES, Budget, UncountedEvents
from nbprof.capture.backends.growth import Heap
from nbprof.capture.lines.clock_marks import ClockMarks
from nbprof.errors import RecordingError
from nbprof.model.markers import THREAD_MARK_PREFIX
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_SPANS_PER_ENTRY = 10_000


class _XlaBudget(Budget):
    def __init__(self, limit_mb: float, compile_count: Callable[[], int]) -> None:
        super().__init__(limit_mb)
        self._heap, self._compile_count, self._compiles = Heap(), compile_count, compile_count()
        self._events = UncountedEvents(self._heap.read(), _MOST_SPANS_PER_ENTRY)

    def profiler_bytes(self, entries: int, calls: int) -> float:
        earlier, self._compiles = self._compiles, self._compile_count()
        if self._compiles != earlier:  # A compile keeps memory of its own.
            self._events.add_reading(self._heap.read(), entries, is_explained=True)
        elif heap_bytes := self._heap.read_if_due():
            self._events.add_reading(heap_bytes, entries)
        return self._events.count * EVENT_BYTES


class XlaSession(Session):
    def __init__(self, name: str, options: Options, compile_count: Callable[[], int]) -> None:
        """`compile_count` changes between two calls if the framework has compiled meanwhile."""
        super().__init__(options)
        self._name, self._compile_count = name, compile_count
        self._xspace: bytes | None = None

    @abstractmethod
    def _start_profiler(self, folder: str) -> bool:
        """Return False if another is running."""

    @abstractmethod
    def _stop_profiler(self) -> None: ...

    @abstractmethod
    def _span(self, name: str) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _wait_for_work(self) -> bool:
        """Say whether it all finished."""

    def start(self, interrupts: Sized) -> None:
        wait_in_background(self._wait_for_work, interrupts, patience=0)
        self._folder = tempfile.TemporaryDirectory(prefix="nbprof-", ignore_cleanup_errors=True)
        if not self._start_profiler(self._folder.name):
            self._folder.cleanup()
            raise RecordingError(
                f"another {self._name} trace was running, and there can be only one"
            )
        try:
            with self._span(f"{THREAD_MARK_PREFIX}{threading.get_native_id()}"):
                pass
            self.clock_marks = ClockMarks(self._span, stretches=False)
            self.clock_marks.add()
        except Exception:
            with self._folder:  # The caller gets no session, so nothing else could stop it.
                self._stop_profiler()
            raise
        self.start_ns = clock.now_ns()
        for option in ("memory", "shapes", "stack"):
            if getattr(self.options, option):
                self.warn("option-ignored", f"--{option} works only with PyTorch, and was ignored.")
        self.budget = _XlaBudget(self.options.limit, self._compile_count)

    def stop(self, interrupts: Sized) -> None:
        if not wait_in_background(self._wait_for_work, interrupts, patience=1):
            self.warn(
                "work-unfinished",
                f"{self._name} was still working when tracing ended, so its last work is missing.",
            )
        self.stop_ns = clock.now_ns()
        if self.clock_marks:
            self.clock_marks.add()
        with self._folder as folder:
            try:
                self._stop_profiler()
            except Exception as error:
                raise RecordingError(f"{self._name} could not stop its trace ({error})") from None
            self._xspace = b"".join(path.read_bytes() for path in Path(folder).rglob("*.xplane.pb"))

    def abandon(self, in_forked_child: bool) -> None:
        """A child must not touch the profiler, whose threads stayed with the parent."""
        if not in_forked_child:
            self.stop(())

    def read(self) -> Trace | None:
        from nbprof.formats.xla.xplane import read_xspace, with_its_hlo
        from nbprof.formats.xla.xspace import Space

        xspace, self._xspace = self._xspace, None
        return None if xspace is None else with_its_hlo(read_xspace(space := Space(xspace)), space)
