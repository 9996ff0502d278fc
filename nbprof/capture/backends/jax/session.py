"""One run of JAX's profiler, from its start to its XPlane."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.backends.base import Session, wait_in_background
from nbprof.capture.backends.budget import EVENT_BYTES, Budget, UncountedEvents
from nbprof.capture.backends.growth import Heap
from nbprof.capture.backends.jax import private
from nbprof.capture.backends.jax.compiles import CompileListener
from nbprof.capture.backends.jax.waiting import wait_for_work
from nbprof.capture.lines.clock_marks import ClockMarks
from nbprof.capture.logs import Logs
from nbprof.errors import RecordingError
from nbprof.model.markers import THREAD_MARK_PREFIX
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_SPANS_PER_ENTRY = 10_000
_ASYNCHRONOUS = (
    "JAX dispatches asynchronously. A jitted function's work counts for the line that called "
    "it, whenever it ran, and a line that reads a result also waits for what came before."
)


class _JaxBudget(Budget):
    def __init__(self, limit_mb: float, compiles: CompileListener) -> None:
        super().__init__(limit_mb)
        self._heap, self._compiles, self._stages = Heap(), compiles, compiles.stage_count
        self._events = UncountedEvents(self._heap.read(), _MOST_SPANS_PER_ENTRY)

    def profiler_bytes(self, entries: int, calls: int) -> float:
        earlier, self._stages = self._stages, self._compiles.stage_count
        if self._stages != earlier:  # A compile keeps memory of its own.
            self._events.add_reading(self._heap.read(), entries, is_explained=True)
        elif heap_bytes := self._heap.read_if_due():
            self._events.add_reading(heap_bytes, entries)
        return self._events.count * EVENT_BYTES


class JaxSession(Session):
    def __init__(self, jax: Any, options: Options, logs: Logs) -> None:
        super().__init__(options)
        self._jax = jax
        self._listener = CompileListener(logs)
        self._thread_id = threading.get_native_id()
        self._xspace: bytes | None = None

    def start(self, interrupts: Sized) -> None:
        jax = self._jax
        if jax.__version_info__ < (0, 7):
            raise RecordingError(f"JAX {jax.__version__} is too old; install 0.7 or later")
        self.on_gpu = jax.default_backend() == "gpu"
        settings = jax.profiler.ProfileOptions()
        settings.python_tracer_level = 0  # It is slow, fills the trace, and displaces other hooks.
        settings.enable_hlo_proto = False
        wait_in_background(lambda: wait_for_work(jax), interrupts, patience=0)
        self._folder = tempfile.TemporaryDirectory(prefix="nbprof-", ignore_cleanup_errors=True)
        try:
            with private.tensorflow_kept_out(jax):
                jax.profiler.start_trace(self._folder.name, profiler_options=settings)
        except RuntimeError as error:
            self._folder.cleanup()
            if "already been started" not in str(error):
                raise
            raise RecordingError(
                "another JAX trace was running, and there can be only one"
            ) from None
        jax.monitoring.register_event_duration_secs_listener(self._listener)
        self._mark_this_thread()
        self.clock_marks = ClockMarks(jax.profiler.TraceAnnotation, stretches=False)
        self.clock_marks.add()
        self.start_ns = clock.now_ns()
        self._explain()
        self.budget = _JaxBudget(self.options.limit, self._listener)

    def stop(self, interrupts: Sized) -> None:
        private.remove_listener(self._jax, self._listener)
        if not wait_in_background(lambda: wait_for_work(self._jax), interrupts, patience=1):
            self.warn(
                "work-unfinished",
                "JAX was still working when tracing stopped, so its last work is missing.",
            )
        self.stop_ns = clock.now_ns()
        if self.clock_marks:
            self.clock_marks.add()
        with self._folder as folder:
            try:
                with private.tensorflow_kept_out(self._jax):
                    self._jax.profiler.stop_trace()
            except Exception as error:
                private.forget_profiler()
                raise RecordingError(f"JAX could not stop its trace ({error})") from None
            self._xspace = b"".join(path.read_bytes() for path in Path(folder).rglob("*.xplane.pb"))

    def abandon(self, in_forked_child: bool) -> None:
        """A child must not touch the profiler, whose threads stayed with the parent."""
        if in_forked_child:
            private.remove_listener(self._jax, self._listener)
        else:
            self.stop(())

    def read(self) -> Trace | None:
        from nbprof.formats.xla.xplane import read_xspace
        from nbprof.formats.xla.xspace import Space

        xspace, self._xspace = self._xspace, None
        return None if xspace is None else read_xspace(Space(xspace))

    def _mark_this_thread(self) -> None:
        with self._jax.profiler.TraceAnnotation(f"{THREAD_MARK_PREFIX}{self._thread_id}"):
            pass

    def _explain(self) -> None:
        self.notes.append(Note("asynchronous", _ASYNCHRONOUS))
        for option in ("memory", "shapes", "stack"):
            if getattr(self.options, option):
                self.warn("option-ignored", f"--{option} works only with PyTorch, and was ignored.")
