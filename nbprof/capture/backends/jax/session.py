"""Starting and stopping JAX's profiler."""

from __future__ import annotations

from collections.abc import Sized
from contextlib import AbstractContextManager
from typing import Any

from nbprof.capture.backends.jax import private
from nbprof.capture.backends.jax.compiles import CompileListener
from nbprof.capture.backends.jax.waiting import wait_for_work
from nbprof.capture.backends.xla_session import XlaSession
from nbprof.capture.logs import Logs
from nbprof.errors import RecordingError
from nbprof.model.notes import Note
from nbprof.options import Options

_ASYNCHRONOUS = (
    "JAX dispatches asynchronously. Work counts for the line that asked for it, whenever it ran, "
    "and a line that reads a result also waits for what came before."
)


class JaxSession(XlaSession):
    def __init__(self, jax: Any, options: Options, logs: Logs) -> None:
        self._jax, self._listener = jax, CompileListener(logs)
        super().__init__("JAX", options, lambda: self._listener.stage_count)

    def start(self, interrupts: Sized) -> None:
        jax = self._jax
        if jax.__version_info__ < (0, 7):
            raise RecordingError(f"JAX {jax.__version__} is too old; install 0.7 or later")
        self.on_gpu = jax.default_backend() == "gpu"
        self.notes.append(Note("asynchronous", _ASYNCHRONOUS))
        super().start(interrupts)
        jax.monitoring.register_event_duration_secs_listener(self._listener)

    def stop(self, interrupts: Sized) -> None:
        private.remove_listener(self._jax, self._listener)
        super().stop(interrupts)

    def abandon(self, in_forked_child: bool) -> None:
        if in_forked_child:
            private.remove_listener(self._jax, self._listener)
        super().abandon(in_forked_child)

    def _start_profiler(self, folder: str) -> bool:
        settings = self._jax.profiler.ProfileOptions()
        settings.python_tracer_level = 0  # It is slow, fills the trace, and displaces other hooks.
        settings.enable_hlo_proto = False
        try:
            with private.tensorflow_kept_out(self._jax):
                self._jax.profiler.start_trace(folder, profiler_options=settings)
        except RuntimeError as error:
            if "already been started" not in str(error):
                raise
            return False
        return True

    def _stop_profiler(self) -> None:
        try:
            with private.tensorflow_kept_out(self._jax):
                self._jax.profiler.stop_trace()
        except Exception:
            private.forget_profiler()
            raise

    def _span(self, name: str) -> AbstractContextManager[Any]:
        span: AbstractContextManager[Any] = self._jax.profiler.TraceAnnotation(name)
        return span

    def _wait_for_work(self) -> bool:
        return wait_for_work(self._jax)
