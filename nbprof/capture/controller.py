"""Deciding when the framework's profiler starts and stops within a recording."""

from __future__ import annotations

import threading
from enum import Enum, auto
from types import FrameType

from nbprof import clock
from nbprof.capture.backends.base import Backend, Session, WaitReason
from nbprof.capture.backends.choice import Backends
from nbprof.capture.lines.hook import Watch
from nbprof.capture.lines.interrupts import is_from_a_signal_handler
from nbprof.capture.lines.tracker import Tracker
from nbprof.capture.overhead import FEWEST_STEPS, HookCounts, StepTimes
from nbprof.capture.process.other_threads import OtherThreads
from nbprof.capture.process.signals import WakeupSignal, interrupts_held, wake_main_thread
from nbprof.capture.process.watchdog import Watchdog
from nbprof.errors import Faults, RecordingError
from nbprof.options import Options
from nbprof.steps import StepCounts
from nbprof.units import counted

WHAT_A_STEP_IS = "an optimizer's update, a DataLoader's batch or a call of nbprof.step()"
FAULT_AS_REASON = "nbprof failed"

_CHECK_NS_PER_MB = 20_000
"""At this spacing, the fastest code uses a few percent of the limit between two checks."""
_SHORTEST_LOAD_NS = 1_000_000
"""Loading a framework or the driver takes at least this long, so look for one no more often."""
_HANDOVER_SECONDS = 30
_MOST_SPEEDS = 10_000
_SHORTEST_POLL_NS = 2_000_000
_SHOW_TRACEBACK = "/IPython/core/interactiveshell.py", "showtraceback"
_STOP_FOLLOWING, _STOP_WATCHING = "stop following the code", "stop watching the framework"


class _State(Enum):
    WAITING = auto()
    """Lines are recorded. Starting the profiler would change something, or --skip holds it back."""
    TRACING = auto()
    """Lines are recorded, and the profiler runs."""
    TIMING = auto()
    """The trace was cut. A few untraced steps are timed, to measure the overhead."""
    OVER = auto()
    """The profiler has stopped or will never start. If it never started, lines are recorded."""


class Controller:
    """Moves through the states in order, at the tracker's checkpoints.

    A fault here ends the trace, never the user's code.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.faults = Faults()
        self.tracker = Tracker(
            options, self.faults, self._checkpoint, lambda: self._watchdog.start()
        )
        self.backends = Backends(options, self.tracker, self)
        self.backend: Backend | None = None
        """The one that is or was traced."""
        self.session: Session | None = None
        self.untraced_reason: str | None = None
        """Why nothing was traced. Like the next, it is a clause that follows "because"."""
        self.cut_reason: str | None = None
        """Why tracing ended before the recording did."""
        self.start_reason = "as soon as that was safe"
        """What tracing waited for, if it began late."""
        self.missed_gpu_work = False
        """Whether a context appeared while tracing had yet to begin, and may have run work."""
        self.step_times = StepTimes()
        self.speeds_ns = [clock.speed_ns()]
        """A machine's speed varies, so it is sampled throughout."""
        self.stopping_ns = 0
        self.hook_counts = HookCounts()
        """For the traced time, once that has ended."""
        self.other_threads: OtherThreads | None = None
        self.ends_with_cell = False
        self._state = _State.WAITING
        self._owner = threading.get_ident()
        self._budget_check_ns = int(min(max(options.limit, 50), 1000) * _CHECK_NS_PER_MB)
        self.skipped = StepCounts()
        """The steps that came before tracing."""
        self._had_a_context = True
        self._waits_for_a_backend = self._others_add_to_trace = False
        self._owner_has_checked = False
        """Since the watchdog's last tick."""
        self._is_deciding = False  # The wake-up signal can start a decision inside another.
        self._end_requested: str | None = None
        self._watchdog = Watchdog(
            self._poll, self._tick, max(self._budget_check_ns, _SHORTEST_POLL_NS), self.faults
        )
        self._wakeup = WakeupSignal(self._watchdog.poll_if_safe)
        self._profiler_is_free = threading.Event()

    @property
    def is_tracing(self) -> bool:
        return self._state is _State.TRACING

    @property
    def status(self) -> str:
        if self.is_tracing:
            return "Operators are being traced."
        if self.cut_reason:
            return f"Tracing has ended, because {self.cut_reason}."
        return f"So far only lines are recorded, because {self.untraced_reason}."

    def open(self, caller: FrameType | None) -> None:
        """Start following the code, and start tracing too if that is already safe."""
        if self.options.force:
            try:
                self.backends.import_one()
            except RecordingError as error:
                self._give_up(str(error))
        self._wakeup.install()
        self._checkpoint()
        self._had_a_context = self.backends.have_a_context()
        watches = {**self.backends.watches(), _SHOW_TRACEBACK: Watch(self._before_traceback)}
        self.tracker.start(watches, caller)
        self.backends.open()

    def close(self) -> None:
        """Stop everything. Call this on the thread that opened."""
        self._is_deciding = True
        self._watchdog.stop()
        self._wakeup.uninstall()
        with self.faults.contained(_STOP_FOLLOWING):
            self.tracker.stop(is_final=True)
        with self.faults.contained(_STOP_WATCHING):
            self.backends.close()
        if self.is_tracing:
            self._end(None)
        elif self._state is _State.WAITING:
            reason: str | None = FAULT_AS_REASON
            with self.faults.contained("find why nothing was traced"):
                reason = self._last_reason_to_wait()
            self._give_up(reason)

    def abandon(self, in_forked_child: bool) -> None:
        """Stop everything and discard the trace, where the thread that opened no longer exists."""
        self._is_deciding = True
        self._watchdog.stop()
        self._wakeup.uninstall()
        self.tracker.stop(is_final=False)
        self.backends.close()
        if self.session and self.is_tracing:
            self.session.abandon(in_forked_child)
        self.session = None
        self._give_up("the thread that started the recording ended without stopping it")

    @property
    def is_past_skipped_steps(self) -> bool:
        """Whether the next mark ends a traced step, and not one that --skip should have covered."""
        return self.is_tracing and self.tracker.steps.marks >= self.skipped.marks

    def after_step(self) -> None:
        """Hear that the step counter has moved."""
        self.step_times.add(self.tracker.steps.count)
        self.tracker.boundary(at_once=True)

    def _before_traceback(self, frame: FrameType) -> None:
        """End a failed cell's trace now. IPython makes millions of calls to print a traceback."""
        is_over = self.ends_with_cell and not self.tracker.sources.running(frame)
        is_ours = threading.get_ident() == self._owner and not self._is_deciding
        if self.options.stack and self.is_tracing and is_over and is_ours:
            self.close()

    def _tick(self) -> None:
        """Run on the watchdog's thread."""
        if self.is_tracing:
            self._sample()
        if not self._owner_has_checked:
            self._check_from_another_thread()
        self._owner_has_checked = False

    def _sample(self) -> None:
        with self.faults.contained("sample the machine's speed and the other threads"):
            if len(self.speeds_ns) < _MOST_SPEEDS:
                self.speeds_ns.append(clock.speed_ns(repeats=2))
            if self.other_threads:
                self.other_threads.sample()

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
            if self.is_tracing and self.session and self.backend:
                self._end_if_due(self.session, self.backend)
            elif self._state is _State.TIMING and self.step_times.has_enough:
                self._state = _State.OVER
                self._watchdog.stop()
                self.tracker.stop(is_final=False)
        except Exception as error:
            if is_from_a_signal_handler(error):
                raise
            if self.is_tracing:
                self._end(self._as_reason("decide when to end the trace", error))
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
        if self.faults.attempt("check the limit", lambda: bool(self._reason_to_end()), True):
            wake_main_thread()
        return self._budget_check_ns

    def _begin_if_ready(self) -> int:
        choice, skip, steps = self.backends.choose(), self.options.skip, self.tracker.steps.count
        self._waits_for_a_backend = isinstance(choice, WaitReason)
        if isinstance(choice, WaitReason):
            self.untraced_reason, self.start_reason = choice.if_never, choice.if_late
            return 0 if choice.may_end_at_any_line else _SHORTEST_LOAD_NS
        if steps < skip:
            took = counted(steps, "step") if steps else f"no steps ({WHAT_A_STEP_IS})"
            self.untraced_reason = f"--skip {skip} was not reached: the code took {took}"
            self.start_reason = f"after --skip {skip}"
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
        return self.untraced_reason

    def _begin(self, backend: Backend) -> None:
        steps = self.tracker.steps
        # If the skipped steps were counted by their updates, their marks may still be to come.
        self.skipped = steps.progress._replace(marks=max(steps.marks, self.options.skip))
        if self.options.skip:
            self.tracker.clear()  # So that lines and operators cover the same steps.
        elif not (self._had_a_context or backend.starts_with_contexts):
            self.missed_gpu_work = self.backends.have_a_context()
        with interrupts_held() as interrupts, self.tracker.off_the_clock():
            self.session = backend.start_session(interrupts)
            self.backend, self._state, self.untraced_reason = backend, _State.TRACING, None
            self.tracker.begin_tracing(self.session.count_operators, self.session.on_gpu)
            self.step_times.next_phase()
            self.hook_counts = HookCounts.of(self.tracker)
            if backend.traces_one_thread and not self.options.threads:
                self.other_threads = OtherThreads()
            # CUPTI records the launches of every thread, traced or not.
            self._others_add_to_trace = self.session.on_gpu or not self.other_threads
            self._watchdog.start()

    def _end_if_due(self, session: Session, backend: Backend) -> None:
        if session.clock_marks:
            session.clock_marks.add_if_due()
        if (reason := self._reason_to_end()) and backend.can_switch_now():
            self._end(reason)

    def _reason_to_end(self) -> str | None:
        options = self.options
        if self._end_requested:
            return self._end_requested
        if options.steps and self.tracker.steps.count_since(self.skipped) >= options.steps:
            return f"--steps {options.steps} was reached"
        calls = self.tracker.hook.calls if self.tracker.hook else 0
        if self.session and self.session.budget.is_spent(self.tracker.traced_entries, calls):
            return (
                f"it would soon have needed {options.limit:g} MB "
                "(raise --limit, or choose a window with --skip and --steps)"
            )
        return None

    def _end(self, cut_reason: str | None) -> None:
        assert self.session
        assert self.backend
        with interrupts_held() as interrupts:
            self._state, self.cut_reason = _State.OVER, cut_reason
            try:
                self.hook_counts = HookCounts.of(self.tracker).since(self.hook_counts)
                self._sample()
                is_cut = cut_reason is not None and not self._end_requested
                times_steps = is_cut and self.step_times.traced_steps > FEWEST_STEPS
                with self.faults.contained(_STOP_FOLLOWING):
                    keep = self.backend.step_watches if times_steps else ()
                    self.tracker.stop(is_final=False, keep=keep)
                self.session.stop(interrupts)
                self.stopping_ns = clock.now_ns() - self.session.stop_ns
                self.step_times.next_phase()
                if times_steps:
                    self._state = _State.TIMING
                else:
                    self._watchdog.stop()
            except Exception as error:
                self.untraced_reason = self._as_reason("stop the trace", error)
            finally:
                self._profiler_is_free.set()
            with self.faults.contained(_STOP_WATCHING):
                self.backends.after_tracing()

    def _as_reason(self, task: str, error: Exception) -> str:
        """Word an error to follow "because". Any but a RecordingError is a fault of ours."""
        if isinstance(error, RecordingError):
            return str(error)
        self.faults.add(task, error)
        return FAULT_AS_REASON

    def _give_up(self, reason: str | None) -> None:
        self._state, self.untraced_reason = _State.OVER, reason
        self._profiler_is_free.set()

    def step_aside(self, framework: str) -> bool:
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
