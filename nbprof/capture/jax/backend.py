"""When JAX's profiler may start and stop."""

from __future__ import annotations

import sys

from nbprof.capture.backend import Obstacle, Session
from nbprof.capture.jax import private
from nbprof.capture.jax.session import JaxSession
from nbprof.capture.span_recorder import SpanRecorder
from nbprof.options import Options


class JaxBackend:
    name, module, starts_with_contexts = "JAX", "jax", True

    @property
    def is_imported(self) -> bool:
        jax = sys.modules.get("jax")
        is_importing = getattr(getattr(jax, "__spec__", None), "_initializing", False)
        return not is_importing and hasattr(jax, "profiler")

    def find_obstacle(self) -> Obstacle | None:
        if private.backends_are_started():
            return None
        return Obstacle(
            "the code did not start JAX's back ends, which nbprof leaves to you (--force starts "
            "at once)",
            "when the code started JAX's back ends",
        )

    def can_switch_now(self) -> bool:
        return not private.is_finding_a_backend()

    def new_session(self, options: Options, spans: SpanRecorder) -> Session:
        return JaxSession(sys.modules["jax"], options, spans)
