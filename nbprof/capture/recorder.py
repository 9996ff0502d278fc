"""A recording's life cycle, and the rule that only one runs at a time."""

from __future__ import annotations

import atexit
import dataclasses
import os
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from nbprof import clock
from nbprof.capture.controller import Controller
from nbprof.capture.device_watch import DeviceWatch
from nbprof.capture.keras.watch import KerasWatch
from nbprof.capture.later_trace import LaterTrace
from nbprof.capture.logs import Logs
from nbprof.capture.process.forks import after_each_fork
from nbprof.capture.process.signals import interrupts_held
from nbprof.capture.ranks import with_rank
from nbprof.capture.stretch import TracedStretch
from nbprof.errors import RecordingError
from nbprof.gpu.history import HISTORY
from nbprof.model.facts import Facts
from nbprof.model.markers import StepMark
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_UNTRACED_ANNOTATIONS = 100_000
_READ_DEVICES = "read the state of the GPUs"
_TRACE_AGAIN = "trace the later steps"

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
        self.while_watching: Callable[[], None] = lambda: None
        """Is called a few times a second after the trace, on this thread, while the code runs."""
        self.later: list[Trace] = []
        """What `trace_again` has traced."""
        self._later: LaterTrace | None = None
        self._options = options
        self._controller = Controller(options, self.logs, self._while_watching)
        self._keras = KerasWatch(self.logs, self.step, self._count_update)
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

    @property
    def stretch(self) -> TracedStretch:
        return self._controller.stretch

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
                self._controller.open(caller, self._keras.watches())
                self._keras.open(has_a_hook=not self._options.watch_only)
                self.logs.steps.run.start_clock()
        except BaseException:
            if _active is self:
                self.discard()
            raise

    def end_with_cell(self) -> None:
        """Promise that the recording will be stopped when the running cell ends."""
        self._controller.ends_with_cell = True

    def pause(self) -> None:
        if self._paused_at_ns is None:
            self._paused_at_ns = clock.now_ns()

    def resume(self) -> None:
        if self._paused_at_ns is not None:
            self.logs.pauses_ns.append((self._paused_at_ns, now_ns := clock.now_ns()))
            self.logs.steps.run.leave_out(now_ns - self._paused_at_ns)
            self._paused_at_ns = None

    def step(self, kind: str | None, samples: int | None, tokens: int | None) -> None:
        for controller in self._controllers:
            controller.mark_step(StepMark(clock.now_ns(), kind, samples, tokens))
        self.logs.stop.before_a_model()

    def _count_update(self, source: int) -> None:
        for controller in self._controllers:
            controller.count_update(source)
        self.logs.stop.before_a_model()

    @property
    def _controllers(self) -> list[Controller]:
        return [self._later.controller, self._controller] if self._later else [self._controller]

    def trace_again(self) -> None:
        """Trace a few steps from the end of this one, and add them to `later`."""
        self._export()  # The profiler's next start could free what it holds.
        self.logs.steps.run.after_step = self._begin_later_trace

    def so_far(self) -> Trace:
        """Once tracing has ended, give the recording as it stands, and go on with it."""
        self._export()
        return self._assembled()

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
            self._release()
            if at_last_line:
                logs.end_ns = self._tracker.left_user_code_ns or logs.end_ns
            trace = self._assembled()
            logs.forget_lines_and_spans()
            return trace

    def _export(self) -> None:
        with interrupts_held():
            self.logs.end_ns = clock.now_ns()
            self._controller.export()

    def _assembled(self) -> Trace:
        from nbprof.capture.assemble import assemble

        logs, controller = self.logs, self._controller
        export = controller.export()
        facts = logs.faults.attempt("note the facts", controller.backends.facts, Facts())
        trace = assemble(logs, controller.stretch, export, facts)
        with logs.faults.contained("note what Keras did"):
            trace = self._keras.added_to(trace)
        with logs.faults.contained("find this process's rank"):
            trace = with_rank(trace, controller.backends, self.forks)
        with logs.faults.contained(_READ_DEVICES):
            trace = self._devices.added_to(trace) if self._devices else trace
        faults = (Note("fault", text, warning=True) for text in logs.faults.warnings)
        origin_ns = trace.origin_ns + logs.unix_offset_ns
        return dataclasses.replace(trace, origin_ns=origin_ns, notes=(*faults, *trace.notes))

    def _while_watching(self) -> None:
        if self._paused_at_ns is None and (not self._later or self._later.controller.is_over):
            with self.logs.steps.run.off_the_clock():
                self._finish_later_trace()
                self.while_watching()

    def _begin_later_trace(self) -> None:
        run = self.logs.steps.run
        if self.is_on_this_thread:
            run.after_step = None
            with self.logs.faults.contained(_TRACE_AGAIN), run.off_the_clock():
                run.set_traced(True)
                self._later = LaterTrace(self._options, self._controller.framework)

    def _finish_later_trace(self) -> None:
        later, self._later = self._later, None
        if later:
            self.logs.steps.run.set_traced(False)
            with self.logs.faults.contained(_TRACE_AGAIN):
                self.later += filter(None, [later.finish()])

    def discard(self) -> None:
        """Stop, and keep nothing of what was traced."""
        self._release()
        self._controller.discard()

    def _release(self) -> None:
        global _active
        try:
            if self.is_on_this_thread:
                self._finish_later_trace()
                self._controller.close()
            else:
                self._abandon(in_forked_child=False)
        finally:
            _active = None
            self._keras.close()
            if self._devices:
                with self.logs.faults.contained(_READ_DEVICES):
                    self._devices.stop()

    def _abandon(self, in_forked_child: bool) -> None:
        if self._later:
            self._later.controller.abandon(in_forked_child)
        self._controller.abandon(in_forked_child)
        self._keras.close()


def _count_fork() -> None:
    if _active:
        _active.forks += 1


def _disown_in_child() -> None:
    global _active, _claim_lock
    recorder, _active, _claim_lock = _active, None, threading.Lock()
    if recorder:
        recorder._abandon(in_forked_child=True)


@atexit.register
def _stop_at_exit() -> None:
    """Stop the profiler, because a process can crash or hang if it ends with one on."""
    if _active and _active.is_on_this_thread:
        _active._finish_later_trace()
        _active._controller.close()


after_each_fork(in_parent=_count_fork, in_child=_disown_in_child)
