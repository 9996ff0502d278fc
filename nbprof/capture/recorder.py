"""A recording's life cycle, and the rule that only one runs at a time."""

from __future__ import annotations

import atexit
import dataclasses
import os
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING

from nbprof import clock
from nbprof.capture.device_watch import DeviceWatch
from nbprof.capture.interrupts import interrupts_held
from nbprof.capture.pytorch.compiles import CompileLog
from nbprof.capture.signposts import SignpostLog
from nbprof.capture.window import Window
from nbprof.errors import RecordingError
from nbprof.gpu.history import HISTORY
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_UNTRACED_ANNOTATIONS = 100_000

_active: Recorder | None = None
_claim_lock = threading.Lock()


def active_recorder() -> Recorder | None:
    return _active


class Recorder:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.window = Window(options)
        self.signposts = SignpostLog()
        self._compiles = CompileLog(self.signposts, self.window.tracker.annotations)
        self.start_ns = 0
        self._unix_offset_ns = time.time_ns() - clock.now_ns()
        self.pauses: list[tuple[int, int]] = []
        self._thread = threading.current_thread()
        self._process = os.getpid()
        self._paused_at_ns: int | None = None
        self._devices: DeviceWatch | None = None
        self._dropped_annotations = 0

    @property
    def is_on_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def was_inherited(self) -> bool:
        """Whether this is a forked child's copy, which records nothing."""
        return os.getpid() != self._process

    def start(self, caller: FrameType | None) -> None:
        """`caller` is the user's frame, if the rest of its current line is to be recorded."""
        global _active
        with _claim_lock:
            if _active is not None:
                raise RecordingError("another nbprof recording is already running")
            _active = self
        try:
            HISTORY.look()
            self._devices = DeviceWatch()
            self._compiles.start()
            self.window.open(caller)
        except BaseException:
            self.release()
            raise
        self.start_ns = self.window.tracker.start_ns

    def pause(self) -> None:
        if self._paused_at_ns is None:
            self._paused_at_ns = clock.now_ns()

    def resume(self) -> None:
        if self._paused_at_ns is not None:
            self.pauses.append((self._paused_at_ns, clock.now_ns()))
            self._paused_at_ns = None

    def step(self) -> None:
        if self.window.is_tracing:
            self.window.steps.marks_ns.append(clock.now_ns())
        self.window.steps.mark()
        self.window.tracker.boundary(at_once=True)

    def open_annotation(self, key: object, name: str) -> None:
        tracker = self.window.tracker
        tracker.boundary()
        # While tracing, the budget bounds them.
        if self.window.is_tracing or len(tracker.annotations) < _MOST_UNTRACED_ANNOTATIONS:
            tracker.annotations.open(key, threading.get_native_id(), name, clock.now_ns())
        else:
            self._dropped_annotations += 1

    def close_annotation(self, key: object) -> None:
        self.window.tracker.annotations.close(key, clock.now_ns())

    def check_can_stop(self) -> None:
        if not self.is_on_this_thread and self._thread.is_alive():
            raise RecordingError(
                f"the recording belongs to the thread {self._thread.name!r}, and only that thread "
                "can stop it; it is still running"
            )

    def stop(self, at_last_line: bool = False) -> Trace:
        """`at_last_line` leaves out what followed the user's code, such as printing a traceback."""
        self.check_can_stop()
        end_ns = clock.now_ns()
        with interrupts_held():
            self.resume()
            self.release()
            if at_last_line:
                end_ns = self.window.tracker.left_user_code_ns or end_ns

            from nbprof.capture.assemble import assemble, with_markers

            trace = assemble(
                self.window, self.start_ns, end_ns, self.pauses, self._notes(), self._unix_offset_ns
            )
            trace = with_markers(
                trace, self.window, self._compiles.compiles, self.signposts.signposts
            )
            trace = self.window.ranks.added_to(trace)
            trace = self._devices.added_to(trace) if self._devices else trace
            return dataclasses.replace(trace, origin_ns=trace.origin_ns + self._unix_offset_ns)

    def release(self) -> None:
        global _active
        try:
            if self.is_on_this_thread:
                self.window.close()
            else:
                self.window.abandon(in_forked_child=False)
        finally:
            _active = None
            self._compiles.stop()
            if self._devices:
                self._devices.stop()

    def _notes(self) -> list[Note]:
        texts = []
        if self._dropped_annotations:
            texts.append(f"{self._dropped_annotations:,} annotations outside the trace were cut.")
        if self.signposts.dropped:
            texts.append(f"The last {self.signposts.dropped:,} signposts were cut.")
        return [Note(text) for text in texts]


def _count_fork() -> None:
    if _active:
        _active.window.ranks.forks += 1


def _disown_in_child() -> None:
    global _active, _claim_lock
    recorder, _active, _claim_lock = _active, None, threading.Lock()
    if recorder:
        recorder._compiles.stop()
        recorder.window.abandon(in_forked_child=True)


@atexit.register
def _stop_at_exit() -> None:
    """PyTorch can crash or hang if the process ends with its profiler on."""
    if _active and _active.is_on_this_thread:
        _active.window.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_count_fork, after_in_child=_disown_in_child)
