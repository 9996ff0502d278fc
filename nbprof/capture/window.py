"""The traced part of a recording: when the framework's profiler starts, and when it ends."""

from __future__ import annotations

import threading
from enum import Enum, auto
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.backend import Backend, Obstacle, Session
from nbprof.capture.budget import Budget
from nbprof.capture.doorbell import Doorbell
from nbprof.capture.frameworks import Frameworks
from nbprof.capture.gc_log import GcLog
from nbprof.capture.hooks.listener import Watch
from nbprof.capture.interrupts import interrupts_held
from nbprof.capture.jax import private as jax_private
from nbprof.capture.pytorch import private
from nbprof.capture.pytorch.device_wait import devices_in_use
from nbprof.capture.pytorch.watches import Watches
from nbprof.capture.ranks import RankWatch
from nbprof.capture.steps import StepCounter
from nbprof.capture.tracker import Tracker
from nbprof.errors import RecordingError
from nbprof.model.notes import Note
from nbprof.options import Options

_CHECK_NS_PER_MB = 20_000
"""The fastest code uses a few percent of the limit between two checks."""
_LOADING_TAKES_NS = 1_000_000
"""At least, for PyTorch or the driver. Looking for either more often would only cost time."""
_HANDOVER_SECONDS = 30


class _Phase(Enum):
    WAITING = auto()
    TRACING = auto()
    OVER = auto()


class Window:
    """Decides at the tracker's checkpoints. A fault here ends the trace, never the user's code."""

    def __init__(self, options: Options) -> None:
        self.tracker = Tracker(options, self.checkpoint)
        self.steps = StepCounter()
        self.ranks = RankWatch()
        self.session: Session | None = None
        self.untraced_reason: str | None = None
        self.start_reason = "as soon as that was safe"
        """What tracing waited for, if it began late."""
        self.cut_reason: str | None = None
        """Why tracing ended before the recording did."""
        self.missed_gpu_work = False
        """Whether a context appeared while tracing had yet to begin, and may have run work."""
        self._had_a_context = True
        self.options = options
        self._owner = threading.get_ident()
        self._phase = _Phase.WAITING
        self._frameworks = Frameworks(options)
        self._backend: Backend = self._frameworks.pytorch
        self._budget: Budget | None = None
        self._watches = Watches(self.tracker, self.steps, self._found_torch)
        self._budget_check_ns = int(min(max(options.limit, 50), 1000) * _CHECK_NS_PER_MB)
        self._gc_log = GcLog(self.tracker.annotations)
        self._doorbell = Doorbell()
        self._met_an_obstacle = False
        self._is_deciding = False
        self._is_hidden = False
        self._end_requested: str | None = None
        self._released = threading.Event()

    @property
    def is_tracing(self) -> bool:
        return self._phase is _Phase.TRACING

    @property
    def status(self) -> str:
        if self.is_tracing:
            return "Operators are being traced."
        if self.cut_reason:
            return f"Tracing has ended, because {self.cut_reason}."
        return f"So far only lines are recorded, because {self.untraced_reason}."

    @property
    def used_a_gpu(self) -> bool:
        """Whether any device has a context, and so may have done work."""
        return bool(devices_in_use(self._frameworks.pytorch.torch))

    @property
    def framework_notes(self) -> list[Note]:
        return self._frameworks.notes(self._backend)

    def open(self, caller: FrameType | None) -> None:
        if self.options.force:
            try:
                self._frameworks.import_one()
            except RecordingError as error:
                self._give_up(str(error))
        self.checkpoint()
        self._had_a_context = self.used_a_gpu
        self.tracker.start(self._all_watches(), caller)
        self._hide_hook()

    def close(self) -> None:
        """Call on the owning thread."""
        self._is_deciding = True
        self.tracker.stop(is_final=True)
        if self._phase is _Phase.TRACING:
            self._end(None)
        elif self._phase is _Phase.WAITING:  # The last line may have changed the reason.
            last = self._frameworks.choose()
            if isinstance(last, Obstacle):
                self.untraced_reason = last.reason
            elif self._met_an_obstacle:
                self.untraced_reason = (
                    f"{last.name} became ready only during the last line, perhaps on another "
                    "thread (run the code again)"
                )
        self._phase = _Phase.OVER

    def abandon(self, in_forked_child: bool) -> None:
        """Let go where the owning thread no longer exists."""
        self._is_deciding = True
        self.tracker.stop(is_final=False)
        if self.session and self._phase is _Phase.TRACING:
            self.session.abandon(in_forked_child)
            self._gc_log.stop()
            self._doorbell.disconnect()
        self.session = None
        self._give_up("the thread that started the recording ended without stopping it")

    def checkpoint(self) -> None:
        if threading.get_ident() != self._owner:
            self._check_from_another_thread()
        elif not self._is_deciding:  # The doorbell can ring at any moment.
            self._is_deciding = True
            try:
                self._decide()
            except Exception as error:
                self._fail(error)
            finally:
                self._is_deciding = False

    def _decide(self) -> None:
        pause_ns = self._budget_check_ns
        if self._phase is _Phase.WAITING:
            pause_ns = self._begin_if_ready()
        elif self._phase is _Phase.TRACING:
            if self.session and self.session.clock_marks:
                self.session.clock_marks.add_if_due()
            reason = self._reason_to_end()
            if reason and self._backend.can_switch_now():
                self._end(reason)
        self.tracker.checkpoint_due_ns = clock.now_ns() + pause_ns

    def _check_from_another_thread(self) -> None:
        """The owner may be waiting for this thread, and so pass no boundary of its own."""
        if self._phase is _Phase.TRACING and self.options.threads:
            self.tracker.checkpoint_due_ns = clock.now_ns() + self._budget_check_ns
            if self._reason_to_end():
                self._doorbell.ring()

    def _begin_if_ready(self) -> int:
        """Returns how long the next look can wait."""
        choice = self._frameworks.choose()
        self._hide_hook()
        self._met_an_obstacle = isinstance(choice, Obstacle)
        if isinstance(choice, Obstacle):
            self.untraced_reason, self.start_reason = choice.reason, choice.moment
            return 0 if choice.is_imminent else _LOADING_TAKES_NS
        self._backend = choice
        if self.steps.count < self.options.skip:
            self.untraced_reason = (
                f"--skip {self.options.skip} was not reached: the code took {self.steps.count} "
                "optimizer or nbprof.step() steps"
            )
            self.start_reason = f"after --skip {self.options.skip}"
            return self._budget_check_ns
        if choice.can_switch_now():
            self._begin()
        return 0

    def _begin(self) -> None:
        if self.options.skip:
            self.tracker.clear()  # So that lines and operators cover the same steps.
        elif not (self._had_a_context or self._backend.starts_with_contexts):
            self.missed_gpu_work = self.used_a_gpu
        session = self._backend.new_session(self.options, self.tracker.annotations)
        with interrupts_held() as interrupts, self.tracker.off_the_clock():
            self._budget = session.start(self._step_aside, interrupts)
            self.session, self._phase, self.untraced_reason = session, _Phase.TRACING, None
            self.tracker.traced_from_ns, self._watches.graph_replays = session.start_ns, 0
            self._doorbell.connect(self.checkpoint)
            self._gc_log.start()

    def _reason_to_end(self) -> str | None:
        options = self.options
        if self._end_requested:
            return self._end_requested
        if options.steps and self.steps.count >= options.skip + options.steps:
            return f"--steps {options.steps} was reached"
        if self._budget and self._budget.is_spent(
            self.tracker.boundaries, self._watches.graph_replays
        ):
            return (
                f"it would soon have needed {options.limit:g} MB "
                "(raise --limit, or choose a window with --skip and --steps)"
            )
        return None

    def _end(self, cut_reason: str | None) -> None:
        assert self.session
        with interrupts_held() as interrupts:
            self._phase, self.cut_reason = _Phase.OVER, cut_reason
            try:
                self.tracker.stop(is_final=False)
                self._gc_log.stop()
                self._doorbell.disconnect()
                self.session.stop(interrupts)
            except Exception as error:
                self.untraced_reason = _as_reason(error)
            finally:
                self._released.set()

    def _step_aside(self) -> None:
        """Called just before the user's own profiler starts, on whichever thread."""
        self._end_requested = f"the code started its own {self._backend.name} profiler"
        if threading.get_ident() == self._owner:
            self.checkpoint()
        else:
            self.tracker.checkpoint_due_ns = 0
            self._doorbell.ring()
            self._released.wait(_HANDOVER_SECONDS)
        if self._phase is _Phase.TRACING:
            raise RecordingError(
                f"nbprof is using {self._backend.name}'s profiler and cannot release it at this "
                "point; starting a second one would crash the process"
            )
        self._released.wait()

    def _fail(self, error: Exception) -> None:
        if self._phase is _Phase.TRACING:
            self._end(_as_reason(error))
        else:
            self._give_up(_as_reason(error))

    def _give_up(self, reason: str) -> None:
        """Lines are still recorded."""
        self._phase, self.untraced_reason = _Phase.OVER, reason

    def _all_watches(self) -> dict[tuple[str, str], Watch]:
        return {
            **self._watches.by_function(),
            **self.ranks.by_function(),
            **dict.fromkeys(jax_private.BACKEND_USERS, Watch(leave=self._after_jax_starts)),
            **dict.fromkeys(jax_private.TRACE_STARTS, Watch(enter=self._before_jax_traces)),
        }

    def _after_jax_starts(self, _frame: FrameType) -> None:
        if self._phase is _Phase.WAITING:
            self.tracker.boundary(at_once=True)

    def _before_jax_traces(self, _frame: FrameType) -> None:
        """With either back end, because both need CUPTI. It cannot crash, so it is not refused."""
        if self._phase is _Phase.TRACING:
            self._end_requested = "the code started its own JAX profiler"
            self.checkpoint()
        elif self._phase is _Phase.WAITING and not self._is_deciding:
            self._give_up("the code started its own JAX profiler")

    def _found_torch(self, torch: Any) -> None:
        self._frameworks.pytorch.torch = torch
        self._hide_hook()

    def _hide_hook(self) -> None:
        torch, hook = self._frameworks.pytorch.torch, self.tracker.hook
        if torch is not None and hook and not self._is_hidden:
            self._is_hidden = True
            private.hide_from_dynamo(torch, [*hook.callbacks, self._gc_log.on_collection])


def _as_reason(error: Exception) -> str:
    return str(error) if isinstance(error, RecordingError) else f"nbprof failed ({error!r})"
