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
from nbprof.capture.controller import Controller
from nbprof.capture.device_watch import DeviceWatch
from nbprof.capture.process.forks import after_each_fork
from nbprof.capture.process.signals import interrupts_held
from nbprof.capture.ranks import with_rank
from nbprof.errors import RecordingError
from nbprof.gpu.history import HISTORY
from nbprof.model.markers import StepMark
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_UNTRACED_ANNOTATIONS = 100_000
_READ_DEVICES = "read the state of the GPUs"

_active: Recorder | None = None
_claim_lock = threading.Lock()


def active_recorder() -> Recorder | None:
    return _active


class Recorder:
    """One recording, from its start to its Trace. Its controller decides which part is traced."""

    def __init__(self, options: Options) -> None:
        self._controller = Controller(options)
        self._tracker = self._controller.tracker
        self.faults = self._controller.faults
        self.signposts = self._tracker.signposts
        self.forks = 0
        self.start_ns = 0
        self._unix_offset_ns = time.time_ns() - clock.now_ns()
        self.pauses: list[tuple[int, int]] = []
        self._thread = threading.current_thread()
        self._process = os.getpid()
        self._paused_at_ns: int | None = None
        self._devices: DeviceWatch | None = None
        self._dropped_annotations = 0

    @property
    def status(self) -> str:
        return self._controller.status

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
            HISTORY.look(self.faults)
            self._devices = self.faults.attempt(_READ_DEVICES, DeviceWatch, None)
            self._controller.open(caller)
        except BaseException:
            self.release()
            raise
        self.start_ns = self._tracker.start_ns

    def end_with_cell(self) -> None:
        """Promise that the recording will be stopped when the running cell ends."""
        self._controller.ends_with_cell = True

    def pause(self) -> None:
        if self._paused_at_ns is None:
            self._paused_at_ns = clock.now_ns()

    def resume(self) -> None:
        if self._paused_at_ns is not None:
            self.pauses.append((self._paused_at_ns, clock.now_ns()))
            self._paused_at_ns = None

    def step(self, kind: str | None, samples: int | None, tokens: int | None) -> None:
        if self._controller.is_past_skipped_steps:
            self._tracker.step_marks.append(StepMark(clock.now_ns(), kind, samples, tokens))
        self._tracker.steps.marks += 1
        self._controller.after_step()

    def open_annotation(self, key: object, name: str) -> None:
        tracker = self._tracker
        tracker.boundary()
        # While tracing, the budget bounds them.
        if self._controller.is_tracing or len(tracker.annotations) < _MOST_UNTRACED_ANNOTATIONS:
            tracker.annotations.open(key, threading.get_native_id(), name, clock.now_ns())
        else:
            self._dropped_annotations += 1

    def close_annotation(self, key: object) -> None:
        self._tracker.annotations.close(key, clock.now_ns())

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
                end_ns = self._tracker.left_user_code_ns or end_ns

            from nbprof.capture.assemble import assemble

            trace = assemble(
                self._controller,
                self.start_ns,
                end_ns,
                self.pauses,
                self._notes(),
                self._unix_offset_ns,
            )
            with self.faults.contained("find this process's rank"):
                trace = with_rank(trace, self._controller.backends, self.forks)
            with self.faults.contained(_READ_DEVICES):
                trace = self._devices.added_to(trace) if self._devices else trace
            faults = (Note("fault", text, warning=True) for text in self.faults.warnings)
            return dataclasses.replace(
                trace,
                origin_ns=trace.origin_ns + self._unix_offset_ns,
                notes=(*faults, *trace.notes),
            )

    def release(self) -> None:
        global _active
        try:
            if self.is_on_this_thread:
                self._controller.close()
            else:
                self._controller.abandon(in_forked_child=False)
        finally:
            _active = None
            if self._devices:
                with self.faults.contained(_READ_DEVICES):
                    self._devices.stop()

    def _notes(self) -> list[Note]:
        texts = []
        if self._dropped_annotations:
            texts.append(f"{self._dropped_annotations:,} annotations outside the trace were cut.")
        if self.signposts.dropped:
            texts.append(f"The last {self.signposts.dropped:,} signposts were cut.")
        return [Note("marks-cut", text) for text in texts]


def _count_fork() -> None:
    if _active:
        _active.forks += 1


def _disown_in_child() -> None:
    global _active, _claim_lock
    recorder, _active, _claim_lock = _active, None, threading.Lock()
    if recorder:
        recorder._controller.abandon(in_forked_child=True)


@atexit.register
def _stop_at_exit() -> None:
    """Stop the profiler, because a process can crash or hang if it ends with one on."""
    if _active and _active.is_on_this_thread:
        _active._controller.close()


after_each_fork(in_parent=_count_fork, in_child=_disown_in_child)
