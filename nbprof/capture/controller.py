"""Deciding when the framework's profiler starts and stops within a recording."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING

from nbprof import clock
from nbprof.capture.backends.base import Backend, Requests, Session, WaitReason
from nbprof.capture.backends.choice import Backends
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.lines.interrupts import is_from_a_signal_handler
from nbprof.capture.lines.tracker import Tracker
from nbprof.capture.logs import Logs
from nbprof.capture.process.other_threads import SAMPLING_THREADS, OtherThreads
from nbprof.capture.process.scheduler import HostSampler
from nbprof.capture.process.signals import WakeupSignal, interrupts_held, wake_main_thread
from nbprof.capture.process.watchdog import Watchdog
from nbprof.capture.stretch import TracedStretch
from nbprof.errors import RecordingError
from nbprof.model.markers import StepMark
from nbprof.options import WATCHED_ONLY, Options
from nbprof.steps import Sign

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_FAULT_AS_REASON = "nbprof failed"

_CHECK_NS_PER_MB = 20_000
"""At this spacing, the fastest code uses a few percent of the limit between two checks."""
_SHORTEST_LOAD_NS = 1_000_000
"""Loading a framework or the driver takes at least this long, so look for one no more often."""
_WATCH_NS = 250_000_000
_HANDOVER_SECONDS = 30
_SHORTEST_POLL_NS = 2_000_000
_SHOW_TRACEBACK = "/IPython/core/interactiveshell.py", "showtraceback"
_STOP_FOLLOWING, _STOP_WATCHING = "stop following the code", "stop watching the framework"


class _State(Enum):
    WAITING = auto()
    """Lines are recorded. Starting the profiler would change something, or --skip holds it back."""
    TRACING = auto()
    """Lines are recorded, and the profiler runs."""
    WATCHING = auto()
    """The trace was cut, or none was wanted. Only steps are seen, and with no hook."""
    OVER = auto()
    """The profiler has stopped or will never start. If it never started, lines are recorded."""


class Controller:
    """Decides when the framework's profiler starts and stops, and notes that in `stretch`.

    It moves through the states in order, at the tracker's checkpoints. A fault here ends the trace,
    never the user's code.
    """

    def __init__(
        self, options: Options, logs: Logs, while_watching: Callable[[], None] | None = None
    ) -> None:
        """`while_watching` is called often after the trace. Without it, nothing is watched."""
        self._while_watching = while_watching
        self._exported: list[Trace | None] = []
        self.stretch = TracedStretch(options)
        self.tracker = tracker = Tracker(
            options, logs, self._checkpoint, lambda: self._watchdog.start()
        )
        requests = Requests(
            tracker.boundary, tracker.this_thread, tracker.callbacks, self._step_aside
        )
        self.backends = Backends(options, logs, requests)
        self._options, self._logs, self._faults = options, logs, logs.faults
        self._backend: Backend | None = None
        """The one that is or was traced."""
        self._session: Session | None = None
        self._other_threads: OtherThreads | None = None
        self.ends_with_cell = False
        self._state = _State.WAITING
        self._owner = threading.get_ident()
        self._budget_check_ns = int(min(max(options.limit, 50), 1000) * _CHECK_NS_PER_MB)
        self._had_a_context = True
        self._waits_for_a_backend = self._others_add_to_trace = False
        self._owner_has_checked = False
        """Since the watchdog's last tick."""
        self._is_deciding = False  # The wake-up signal can start a decision inside another.
        self._end_requested: str | None = None
        self._watchdog = Watchdog(
            self._poll, self._tick, max(self._budget_check_ns, _SHORTEST_POLL_NS), self._faults
        )
        self._wakeup = WakeupSignal(self._watchdog.poll_if_safe)
        self._profiler_is_free = threading.Event()

    @property
    def is_tracing(self) -> bool:
        return self._state is _State.TRACING

    @property
    def is_over(self) -> bool:
        return self._state is _State.OVER

    @property
    def framework(self) -> str:
        """The one that is or was traced."""
        return self._backend.module if self._backend else "auto"

    @property
    def status(self) -> str:
        if self._options.watch_only:
            return "Only steps and memory are watched."
        if self.is_tracing:
            return "Operators are being traced."
        if self.stretch.cut_reason:
            return f"Tracing has ended, because {self.stretch.cut_reason}."
        return f"So far only lines are recorded, because {self.stretch.untraced_reason}."

    def open(self, caller: FrameType | None, more_watches: Watches) -> None:
        """Start following the code, and start tracing too if that is already safe."""
        if self._options.watch_only:
            self._logs.start_ns, self._logs.has_lines = clock.now_ns(), False
            self.stretch.untraced_reason = WATCHED_ONLY
            self._profiler_is_free.set()
            self._logs.steps.end_tracing()
            self._watch()
            return
        if self._options.force:
            try:
                self.backends.import_one()
            except RecordingError as error:
                self._give_up(str(error))
        self._wakeup.install()
        self._checkpoint()
        self._had_a_context = self.backends.have_a_context()
        watches = {**self.backends.watches(), _SHOW_TRACEBACK: Watch(self._before_traceback)}
        self.tracker.start({**watches, **more_watches}, caller)
        self.backends.open()

    def mark_step(self, mark: StepMark) -> None:
        if self._logs.is_tracing:
            self._logs.step_marks.append(mark)
        self.tracker.boundary(at_once=self._logs.steps.add(Sign.MARK, samples=mark.samples))

    def count_update(self, source: int) -> None:
        self.tracker.boundary(at_once=self._logs.steps.add(Sign.UPDATE, source))

    def close(self) -> None:
        """Stop everything. Call this on the thread that opened."""
        self._is_deciding = True
        self._watchdog.stop()
        self._wakeup.uninstall()
        with self._faults.contained(_STOP_FOLLOWING):
            self.tracker.stop(is_final=True)
        with self._faults.contained(_STOP_WATCHING):
            self.backends.close()
        if self.is_tracing:
            self._end(None)
        elif self._state is _State.WAITING:
            reason: str | None = _FAULT_AS_REASON
            with self._faults.contained("find why nothing was traced"):
                reason = self._last_reason_to_wait()
            self._give_up(reason)

    def abandon(self, in_forked_child: bool) -> None:
        """Stop everything and discard the trace, where the thread that opened no longer exists."""
        self._is_deciding = True
        self._watchdog.stop()
        self._wakeup.uninstall()
        self.tracker.stop(is_final=False)
        self.backends.close()
        if self._session and self.is_tracing:
            self._session.abandon(in_forked_child)
        self._session, self._logs.is_tracing, self.stretch.has_begun = None, False, False
        self._give_up("the thread that started the recording ended without stopping it")

    def discard(self) -> None:
        if self._session:
            self._session.discard()

    def export(self) -> Trace | None:
        """Once tracing has ended, finish the stretch, and return its trace, on nbprof's clock."""
        self._exported = self._exported or [self._export()]
        return self._exported[0]

    def _export(self) -> Trace | None:
        from nbprof.capture.lines.clock_map import on_our_clock

        session, backend, stretch = self._session, self._backend, self.stretch
        stretch.has_a_context = self.backends.have_a_context()
        if not (session and backend):
            return None
        stretch.notes = [*self.backends.notes(backend), *session.notes]
        if self._other_threads:
            stretch.untraced_threads_cpu_ns = self._other_threads.cpu_ns
        try:
            if (read := session.read()) is None:
                return None
            trace = on_our_clock(read, session.clock_marks, self._logs.unix_offset_ns)
        except Exception as fault:
            self._faults.add("read the framework's trace", fault)
            stretch.untraced_reason = _FAULT_AS_REASON
            return None
        trace = trace.with_memory(shapes_kept_tensors=any(b.keeps_tensors for b in self.backends))
        return backend.completed(trace, session.start_ns, min(session.stop_ns, self._logs.end_ns))

    def _before_traceback(self, frame: FrameType) -> None:
        """End a failed cell's trace now. IPython makes millions of calls to print a traceback."""
        is_over = self.ends_with_cell and not self._logs.sources.running(frame)
        is_ours = threading.get_ident() == self._owner and not self._is_deciding
        if self._options.stack and self.is_tracing and is_over and is_ours:
            self.close()

    def _tick(self) -> bool:
        """Run on the watchdog's thread, and say whether the owner must be polled."""
        if self.is_tracing:
            self._sample_threads()
        has_checked, self._owner_has_checked = self._owner_has_checked, False
        if not has_checked:
            self._check_from_another_thread()
        return self.tracker.is_muted or not has_checked

    def _sample_threads(self) -> None:
        """A thread's CPU clock goes with it, so it has to be read while the thread runs."""
        with self._faults.contained(SAMPLING_THREADS):
            if self._other_threads:
                self._other_threads.sample()

    def _poll(self, frame: FrameType) -> None:
        if threading.get_ident() != self._owner or self._is_deciding:
            return
        try:
            if self.tracker.poll(frame) and self._state is not _State.WAITING:
                self._checkpoint()
        except Exception as error:
            self.tracker.caught(error)

    def _checkpoint(self) -> int | None:
        """Decide what to do, and return how long the next check can wait, if that changes."""
        if threading.get_ident() != self._owner:
            return self._check_from_another_thread()
        if self._is_deciding:
            return None
        self._is_deciding = self._owner_has_checked = True
        try:
            if self._state is _State.WAITING:
                return self._begin_if_ready()
            if self.is_tracing and self._session and self._backend:
                self._end_if_due(self._session, self._backend)
            elif self._state is _State.WATCHING and self._while_watching:
                self._while_watching()
                return _WATCH_NS
        except Exception as error:
            if is_from_a_signal_handler(error):
                raise
            if self.is_tracing:
                self._end(self._as_reason("decide when to end the trace", error))
            elif self._state is _State.WATCHING:
                self._faults.add("follow the run", error)
                self._while_watching = None
            else:
                self._give_up(self._as_reason("start the trace", error))
        finally:
            self._is_deciding = False
        return self._budget_check_ns

    def _check_from_another_thread(self) -> int | None:
        """Wake the owner if tracing must end: it may be waiting, and so pass no checkpoint."""
        if not (self.is_tracing and self._others_add_to_trace):
            return None
        # After a fault, the owner looks for itself.
        if self._faults.attempt("check the limit", lambda: bool(self._reason_to_end()), True):
            wake_main_thread()
        return self._budget_check_ns

    def _begin_if_ready(self) -> int:
        choice, skip, steps = self.backends.choose(), self._options.skip, self._logs.steps
        self._waits_for_a_backend = isinstance(choice, WaitReason)
        if isinstance(choice, WaitReason):
            self.stretch.untraced_reason, self.stretch.waited_for = choice.if_never, choice.if_late
            return 0 if choice.may_end_at_any_line else _SHORTEST_LOAD_NS
        if steps.count < skip:
            took = steps.count_in_words
            self.stretch.untraced_reason = f"--skip {skip} was not reached: the code took {took}"
            self.stretch.waited_for = f"after --skip {skip}"
            return self._budget_check_ns
        if choice.can_switch_now():
            self._begin(choice)
        return 0

    def _last_reason_to_wait(self) -> str | None:
        """Look once more, because the last line may have imported or started a framework."""
        choice = self.backends.choose()
        if isinstance(choice, WaitReason):
            return choice.if_never
        if self._waits_for_a_backend:
            return (
                f"{choice.name} became ready only during the last line, perhaps on another "
                "thread (run the code again)"
            )
        return self.stretch.untraced_reason

    def _begin(self, backend: Backend) -> None:
        if self._options.skip:
            self._logs.forget_lines_and_spans()  # So that lines and operators cover the same steps.
        elif not (self._had_a_context or backend.starts_with_contexts):
            self.stretch.missed_gpu_work = self.backends.have_a_context()
        with interrupts_held() as interrupts, self.tracker.off_the_clock():
            self._session = backend.start_session(interrupts)
            self._backend, self._state, self.stretch.untraced_reason = backend, _State.TRACING, None
            self.tracker.begin_tracing(self._session.count_operators, self._session.on_gpu)
            self._logs.is_tracing = self.stretch.has_begun = True
            self._logs.steps.begin_tracing(self._options.skip)
            self.stretch.start_ns, self.stretch.on_gpu = (
                self._session.start_ns,
                self._session.on_gpu,
            )
            self.stretch.hook = self.tracker.hook_counts
            self.stretch.host = HostSampler(self._faults)
            if backend.traces_one_thread and not self._options.threads:
                self._other_threads = OtherThreads()
            # CUPTI records the launches of every thread, traced or not.
            self._others_add_to_trace = self._session.on_gpu or not self._other_threads
            self._watchdog.start()

    def _end_if_due(self, session: Session, backend: Backend) -> None:
        if session.clock_marks:
            session.clock_marks.add_if_due()
        if self.stretch.host:
            self.stretch.host.sample_if_due()
        if (reason := self._reason_to_end()) and backend.can_switch_now():
            has_its_steps = self._logs.steps.count >= (self._options.steps or math.inf)
            self._logs.stop.is_due = self._options.stop and has_its_steps
            self.stretch.was_cut_by_the_limit = not (has_its_steps or self._end_requested)
            self._end(reason)

    def _reason_to_end(self) -> str | None:
        options = self._options
        if self._end_requested:
            return self._end_requested
        if options.steps and self._logs.steps.count >= options.steps:
            return f"--steps {options.steps} was reached"
        calls = self.tracker.hook_counts.calls
        if self._session and self._session.budget.is_spent(self._logs.traced_entries, calls):
            return (
                f"it would soon have needed {options.limit:g} MB "
                "(raise --limit, or choose a window with --skip and --steps)"
            )
        return None

    def _end(self, cut_reason: str | None) -> None:
        assert self._session
        assert self._backend
        with interrupts_held() as interrupts, self._logs.steps.run.off_the_clock():
            self._state, self.stretch.cut_reason = _State.OVER, cut_reason
            self._logs.is_tracing = False
            try:
                self.stretch.hook = self.tracker.hook_counts.since(self.stretch.hook)
                if self.stretch.host:
                    self.stretch.host.sample()
                self._sample_threads()
                with self._faults.contained(_STOP_FOLLOWING):
                    self.tracker.stop(is_final=False)
                self._session.stop(interrupts)
                self.stretch.stopping_ns = clock.now_ns() - self._session.stop_ns
                self._logs.speeds_ns.append(clock.speed_ns())
            except Exception as error:
                self.stretch.untraced_reason = self._as_reason("stop the trace", error)
            finally:
                self._logs.steps.end_tracing()
                self.stretch.stop_ns = self._session.stop_ns
                self._profiler_is_free.set()
            with self._faults.contained(_STOP_WATCHING):
                self.backends.after_tracing()
            if cut_reason and self._while_watching:
                self._watch()
            else:
                self._watchdog.stop()

    def _watch(self) -> None:
        self._state = _State.WATCHING
        with self._faults.contained("watch the steps"):
            sees_all = self.backends.watch_steps()
            # Seeing a model's calls would slow every one of its modules.
            self.stretch.sees_all_steps = sees_all and self._logs.steps.run.basis is not Sign.CALL
        self._watchdog.slow_down(_WATCH_NS)
        self._watchdog.start()

    def _as_reason(self, task: str, error: Exception) -> str:
        """Word an error to follow "because". Any but a RecordingError is a fault of ours."""
        if isinstance(error, RecordingError):
            return str(error)
        self._faults.add(task, error)
        return _FAULT_AS_REASON

    def _give_up(self, reason: str | None) -> None:
        self._state, self.stretch.untraced_reason = _State.OVER, reason
        self._profiler_is_free.set()

    def _step_aside(self, framework: str) -> bool:
        """Make way for a profiler of the user's, on any thread. Return whether that succeeded."""
        reason = f"the code started its own {framework} profiler"
        if self._state is _State.WAITING:
            if not self._is_deciding:  # Otherwise the profiler that is starting is ours.
                self._give_up(reason)
            return True
        self._end_requested = reason
        if threading.get_ident() == self._owner:
            self._checkpoint()
        else:
            self.tracker.check_at_next_boundary()
            for _ in range(_HANDOVER_SECONDS * 10):
                self._watchdog.request_poll()
                wake_main_thread()
                if self._profiler_is_free.wait(0.09):
                    break
        return not self.is_tracing and self._profiler_is_free.wait()
