"""When TensorFlow's profiler may start and stop, and what the calls that are watched mean."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sized
from types import FrameType

from nbprof.capture.backends.base import Backend, Requests, Session, WaitReason, has_been_imported
from nbprof.capture.backends.tensorflow import private
from nbprof.capture.backends.tensorflow.session import TensorFlowSession
from nbprof.capture.keras import private as keras
from nbprof.capture.lines.frames import variable_of
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.logs import Logs
from nbprof.options import Options
from nbprof.steps import Sign


class TensorFlowBackend(Backend):
    name, module, starts_with_contexts = "TensorFlow", "tensorflow", True

    def __init__(self, options: Options, logs: Logs, requests: Requests):
        super().__init__(options, logs, requests)
        self._compile_count, self._is_compiling = 0, False
        self._outer_call: tuple[int, int] | None = None
        """The frame of the outermost `tf.function` that is running, and that function."""

    @property
    def is_imported(self) -> bool:
        return has_been_imported("tensorflow", "profiler")

    @property
    def priority(self) -> int:
        return 1  # It is ready only once the code has put it to work, if only to load data.

    def watches(self) -> Watches:
        return {
            private.INITIALISED: Watch(leave=self._after_starting),
            private.TRACE_START: Watch(enter=self._make_way),
            private.FUNCTION_CALL: Watch(self._enter_function, self._leave_function),
            private.UPDATE: Watch(leave=self._after_update),
            private.NEW_GRAPH: Watch(self._before_new_graph, self._after_new_graph),
        }

    def reason_to_wait(self) -> WaitReason | None:
        if private.devices() is not None:
            return None
        return WaitReason(
            "the code did not initialise TensorFlow, which nbprof leaves to you (--force starts "
            "at once)",
            "when the code initialised TensorFlow",
        )

    def can_switch_now(self) -> bool:
        return True

    def start_session(self, interrupts: Sized) -> Session:
        session = TensorFlowSession(sys.modules["tensorflow"], self.options, self._count_compiles)
        session.start(interrupts)
        return session

    def place_in_job(self) -> None:
        return None

    def _count_compiles(self) -> int:
        """A new graph is optimised and compiled until the end of the call that traced it."""
        self._compile_count += self._is_compiling
        return self._compile_count

    def _enter_function(self, frame: FrameType) -> None:
        if self._outer_call is None and threading.get_ident() == self.logs.thread:
            self._outer_call = id(frame), id(variable_of(frame, "self"))
            self.requests.boundary(at_once=self.logs.steps.add(Sign.CALL, self._outer_call[1]))
            self.logs.stop.before_a_model()

    def _leave_function(self, frame: FrameType) -> None:
        if self._outer_call and self._outer_call[0] == id(frame):
            self.logs.steps.add(Sign.RETURN, self._outer_call[1])
            self._count_compiles()
            self._outer_call, self._is_compiling = None, False

    def _after_update(self, frame: FrameType) -> None:
        """One inside a function is only being traced."""
        is_eager = keras.back_end() == self.module and self._outer_call is None
        if is_eager and threading.get_ident() == self.logs.thread:
            optimizer = id(variable_of(frame, "self"))
            self.requests.boundary(at_once=self.logs.steps.add(Sign.UPDATE, optimizer))
            self.logs.stop.before_a_model()

    def _before_new_graph(self, _frame: FrameType) -> None:
        self._is_compiling = True

    def _after_new_graph(self, _frame: FrameType) -> None:
        self._count_compiles()
        self._is_compiling = self._outer_call is not None


BACKEND = TensorFlowBackend
