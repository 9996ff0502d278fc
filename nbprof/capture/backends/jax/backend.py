"""When JAX's profiler may start and stop, and what the calls that are watched mean."""

from __future__ import annotations

import sys
from collections.abc import Sized
from typing import TYPE_CHECKING

from nbprof.capture.backends.base import Backend, Session, WaitReason, has_been_imported
from nbprof.capture.backends.jax import private
from nbprof.capture.backends.jax.session import JaxSession
from nbprof.capture.lines.hook import Watch, Watches

if TYPE_CHECKING:
    from nbprof.model.trace import Trace


class JaxBackend(Backend):
    name, module, starts_with_contexts = "JAX", "jax", True

    @property
    def is_imported(self) -> bool:
        return has_been_imported("jax", "profiler")

    @property
    def priority(self) -> int:
        return 2  # It is ready only once the code has put it to work.

    def watches(self) -> Watches:
        return {
            **dict.fromkeys(private.BACKEND_USERS, Watch(leave=self._after_starting)),
            **dict.fromkeys(private.TRACE_STARTS, Watch(enter=self._make_way)),
        }

    def reason_to_wait(self) -> WaitReason | None:
        if private.backends_are_started():
            return None
        return WaitReason(
            "the code did not start JAX's back ends, which nbprof leaves to you (--force starts "
            "at once)",
            "when the code started JAX's back ends",
        )

    def can_switch_now(self) -> bool:
        return not private.is_finding_a_backend()

    def start_session(self, interrupts: Sized) -> Session:
        session = JaxSession(sys.modules["jax"], self.options, self.logs)
        session.start(interrupts)
        return session

    def completed(self, trace: Trace, start_ns: int, end_ns: int) -> Trace:
        from nbprof.capture.backends.jax.lines import with_lines

        with self.logs.faults.contained("find the lines inside compiled code"):
            return with_lines(trace, self.logs.sources if self.logs.has_lines else None)
        return trace

    def place_in_job(self) -> tuple[int, int] | None:
        jax = sys.modules.get("jax")
        if jax and private.backends_are_started() and jax.process_count() > 1:
            return jax.process_index(), jax.process_count()
        return None


BACKEND = JaxBackend
