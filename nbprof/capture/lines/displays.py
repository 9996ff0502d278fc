"""Keeping IPython's display of a cell's last value out of the user's lines."""

from __future__ import annotations

import threading
from types import FrameType

from nbprof import clock
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.lines.line_recorder import LineRecorder
from nbprof.capture.lines.muting import Muter

_DISPLAY_HOOK = "/IPython/core/displayhook.py", "__call__"


class Displays:
    def __init__(
        self, recorder: LineRecorder, muter: Muter, spans_ns: list[tuple[int, int]]
    ) -> None:
        """`spans_ns` gains the start and the end of each display."""
        self.spans_ns = spans_ns
        self._recorder, self._muter = recorder, muter
        self._began: tuple[int, int] | None = None

    @property
    def watches(self) -> Watches:
        return {_DISPLAY_HOOK: Watch(self._enter, self._leave)}

    def end_of_work_ns(self, now_ns: int) -> int:
        """Give the start of the display that has just ended, or failing that the present."""
        has_just_ended = self.spans_ns and self.spans_ns[-1][0] in self._recorder.log[-2:-1]
        return self.spans_ns[-1][0] if has_just_ended else now_ns

    def _enter(self, frame: FrameType) -> None:
        variables = frame.f_locals
        is_quiet = getattr(variables["self"], "quiet", bool)  # %%capture's hook has none.
        has_a_value = variables.get("result") is not None and not is_quiet()
        if has_a_value and threading.get_native_id() == self._recorder.thread_id:
            self._muter.wake(frame)
            self._began = clock.now_ns(), len(self._recorder.log)

    def _leave(self, frame: FrameType) -> None:
        if self._began and threading.get_native_id() == self._recorder.thread_id:
            (start_ns, position), self._began = self._began, None
            self._muter.wake(frame)
            del self._recorder.log[position:]  # A `__repr__` of the user's may have run.
            self._recorder.pause(start_ns)
            self.spans_ns.append((start_ns, clock.now_ns()))
