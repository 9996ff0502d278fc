"""A recording's life cycle, and the rule that only one runs at a time."""

from __future__ import annotations

import atexit
import dataclasses
import os
import threading
from types import FrameType
from typing import TYPE_CHECKING

from nbprof import clock
from nbprof.capture.controller import Controller
from nbprof.capture.device_watch import DeviceWatch
from nbprof.capture.logs import Logs
from nbprof.capture.process.forks import after_each_fork
from nbprof.capture.process.signals import interrupts_held
from nbprof.capture.ranks import with_rank
from nbprof.errors import RecordingError
from nbprof.gpu.history import HISTORY
from nbprof.model.facts import Facts
from nbprof.model.markers import StepMark
from nbprof.model.notes import Note
from nbprof.options import Options
from nbprof.steps import Sign

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_UNTRACED_ANNOTATIONS = 100_000
_READ_DEVICES = "read the state of the GPUs"

_active: Recorder | None = None
_claim_lock = threading.Lock()


def active_recorder() -> Recorder | None:
    return _active


class Recorder:
    """One recording, from `start` to the Trace that `stop` returns. It shows and saves nothing.

    Both may be called from inside a running loop, as from a library's callback, though not from
    inside a backward pass or the capture of a CUDA graph. Only one recording runs at a time.
    """

    def __init__(self, options: Options) -> None:
        self.logs = Logs(options)
        self.forks = 0
        self._controller = Controller(options, self.logs)
        self._tracker = self._controller.tracker
        self._thread = threading.current_thread()
        self._process = os.getpid()
        self._paused_at_ns: int | None = None
        self._devices: DeviceWatch | None = None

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
        """With `caller`, the user's line that is running is recorded from now, even in a library.

        Without it, lines are recorded from the next one. If this raises, nothing is left running.
        """
        global _active
        try:
            with interrupts_held():
                with _claim_lock:
                    if _active is not None:
                        raise RecordingError("another nbprof recording is already running")
                    _active = self
                HISTORY.look(self.logs.faults.contained)
                self._devices = self.logs.faults.attempt(_READ_DEVICES, DeviceWatch, None)
                self._controller.open(caller)
        except BaseException:
            if _active is self:
                self.release()
            raise

    def end_with_cell(self) -> None:
        """Promise that the recording will be stopped when the running cell ends."""
        self._controller.ends_with_cell = True

    def pause(self) -> None:
        if self._paused_at_ns is None:
            self._paused_at_ns = clock.now_ns()

    def resume(self) -> None:
        if self._paused_at_ns is not None:
            self.logs.pauses_ns.append((self._paused_at_ns, clock.now_ns()))
            self._paused_at_ns = None

    def step(self, kind: str | None, samples: int | None, tokens: int | None) -> None:
        if self.logs.is_tracing:
            self.logs.step_marks.append(StepMark(clock.now_ns(), kind, samples, tokens))
        self._tracker.boundary(at_once=self.logs.steps.add(Sign.MARK))

    def open_annotation(self, key: object, name: str) -> None:
        logs = self.logs
        self._tracker.boundary()
        # While tracing, the budget bounds them.
        if logs.is_tracing or len(logs.annotations) < _MOST_UNTRACED_ANNOTATIONS:
            logs.annotations.open(key, threading.get_native_id(), name, clock.now_ns())
        else:
            logs.dropped_annotations += 1

    def close_annotation(self, key: object) -> None:
        self.logs.annotations.close(key, clock.now_ns())

    def check_can_stop(self) -> None:
        if not self.is_on_this_thread and self._thread.is_alive():
            raise RecordingError(
                f"the recording belongs to the thread {self._thread.name!r}, and only that thread "
                "can stop it; it is still running"
            )

    def stop(self, at_last_line: bool = False) -> Trace:
        """`at_last_line` leaves out what followed the user's code, such as printing a traceback."""
        self.check_can_stop()
        logs = self.logs
        logs.end_ns = clock.now_ns()
        with interrupts_held():
            self.resume()
            self.release()
            if at_last_line:
                logs.end_ns = self._tracker.left_user_code_ns or logs.end_ns

            from nbprof.capture.assemble import assemble

            export = self._controller.export()
            facts = logs.faults.attempt("note the facts", self._controller.backends.facts, Facts())
            trace = assemble(logs, self._controller.stretch, export, facts)
            with self.logs.faults.contained("find this process's rank"):
                trace = with_rank(trace, self._controller.backends, self.forks)
            with self.logs.faults.contained(_READ_DEVICES):
                trace = self._devices.added_to(trace) if self._devices else trace
            faults = (Note("fault", text, warning=True) for text in self.logs.faults.warnings)
            return dataclasses.replace(
                trace,
                origin_ns=trace.origin_ns + logs.unix_offset_ns,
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
                with self.logs.faults.contained(_READ_DEVICES):
                    self._devices.stop()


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
