"""Follows the running code: logs its lines and module calls, and offers checkpoints."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.lines.displays import Displays
from nbprof.capture.lines.hook import Hook, Watch, Watches
from nbprof.capture.lines.hot_code import WINDOW, HotCodeFinder
from nbprof.capture.lines.interrupts import Postponer, is_from_a_signal_handler
from nbprof.capture.lines.line_recorder import CALL_RESUMES, LineRecorder
from nbprof.capture.lines.monitoring import MonitoringHook, monitoring
from nbprof.capture.lines.muting import Muter
from nbprof.capture.lines.signposts import SignpostLog
from nbprof.capture.lines.spans import CollectionTimer, SpanRecorder
from nbprof.capture.lines.tracing import ProfileHook, TraceHook
from nbprof.capture.process.watchdog import Watchdog
from nbprof.errors import Faults
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.model.markers import MOST_COMPILES, Compile, StepMark
from nbprof.model.notes import Note
from nbprof.model.origin import Origin
from nbprof.options import Options, package_paths
from nbprof.source.sources import Sources
from nbprof.source.user_code import is_our_file
from nbprof.steps import StepCounter

_LONGEST_UNTRACED_LOG = 1 << 18


class _PerThread(threading.local):
    recorder: LineRecorder | None = None
    finder: HotCodeFinder | None = None


class Tracker:
    """Listens to whichever hook this interpreter allows, and keeps nbprof's own logs.

    A boundary is a line or a watched call. At the first one that is due, it calls `checkpoint`,
    which may return how long the next call can wait, and raises only what a signal handler did.
    """

    def __init__(
        self,
        options: Options,
        faults: Faults,
        checkpoint: Callable[[], int | None],
        need_polls: Callable[[], None],
    ) -> None:
        """After a call of `need_polls`, `poll` must be called now and then."""
        self.faults = faults
        self.main = LineRecorder(threading.get_native_id())
        self.recorders = [self.main]
        self.sources = Sources(tuple(p for name in options.include for p in package_paths(name)))
        self.is_user_code = self.sources.is_user_code
        self.modules = SpanRecorder()
        self.annotations = SpanRecorder()
        self.steps = StepCounter()
        self.step_marks: list[StepMark] = []
        """The calls of `nbprof.step()` while tracing."""
        self.updates_ns: list[int] = []
        """When each optimizer update ended while tracing."""
        self.signposts = SignpostLog()
        self.compiles: list[Compile] = []
        self.notes: list[Note] = []
        self.logs_lines = not options.no_lines
        self.start_ns = 0
        self.boundaries = self.untraced_runs = 0
        self.is_tracing = False
        """Whether the framework's profiler has started. The tracker stops when that does."""
        self.left_user_code_ns: int | None = None
        """When the user's code last returned, unless the hook stopped watching before the end."""
        self.hook: Hook | None = None
        self._checkpoint, self._need_polls = checkpoint, need_polls
        self._options = options
        self._due_ns = 0
        self._collections = CollectionTimer(self.annotations)
        self._has_driver = driver.is_installed()
        self._process = os.getpid()
        self._is_stopped = self._lost_hook = self._sees_lines = False
        self._thread = _PerThread()
        self._thread.recorder = self.main
        self._finder = self._thread.finder = HotCodeFinder(self.main)
        self.muter = Muter(self.main, self._finder, self.sources)
        self.displays = Displays(self.main, self.muter)
        self._postponer = Postponer()
        self._watches: Watches = {}
        self._watches_by_file: dict[str, dict[str, Watch]] = {}

    @property
    def callbacks(self) -> list[Callable[..., Any]]:
        """The functions of ours that the interpreter calls in the middle of the user's code."""
        hook = self.hook.callbacks if self.hook else ()
        return [*hook, self._collections.on_collection, Watchdog.__bool__]

    @property
    def traced_entries(self) -> int:
        """How many runs of lines and spans the trace will hold."""
        runs = sum(len(each.log) for each in self.recorders) // 2 - self.untraced_runs
        return (runs if self.logs_lines else 0) + len(self.modules) + len(self.annotations)

    def start(self, watches: Watches, caller: FrameType | None) -> None:
        """Install a hook. `caller`, if any, is on a line that counts."""
        self._watches = {**watches, **self.displays.watches}
        if caller is not None and caller.f_globals.get("__name__") == "__main__":
            self.sources.adopt(caller.f_code.co_filename)  # Even under `python -c`.
        running = self.sources.running(sys._getframe())
        self.main.follow(running)
        self.hook = next((hook for hook in self._possible_hooks() if hook.install(running)), None)
        self._sees_lines = self.hook is not None and self.hook.sees_lines
        self._note_missing_hook()
        self.start_ns = clock.now_ns()
        if self.logs_lines and caller is not None and running:
            self.main.line(running[-1], running[-1].f_lasti, self.start_ns)

    def begin_tracing(self, count_operators: Callable[[], int] | None, on_gpu: bool) -> None:
        self.is_tracing, self.untraced_runs = True, len(self.main.log) // 2
        self._finder.begin_tracing(count_operators, on_gpu)
        self._collections.start()

    def stop(self, is_final: bool, keep: Collection[Watch] = ()) -> None:
        """Unhook, or `keep` only some watches. The first call closes the logs.

        `is_final` says that the user's code has ended, so `left_user_code_ns` can be trusted.
        """
        now_ns = clock.now_ns()
        was_stopped, hook = self._is_stopped, self.hook
        if not was_stopped:
            self.muter.wake(sys._getframe())
            self._look_at_driver()
            if hook and not hook.is_installed():
                self._after_losing_hook()
        self._is_stopped, self._thread = True, _PerThread()
        if hook and keep:
            hook.report_only(keep)
        elif hook:
            hook.remove()
        self._collections.stop()
        if was_stopped:
            return
        if self._lost_hook or not is_final or self.main.is_inside_a_line:
            self.left_user_code_ns = None
        for recorder in self.recorders:
            recorder.pause(now_ns)
        self.modules.close_all(now_ns)
        self.annotations.close_all(now_ns)

    def this_thread(self) -> LineRecorder | None:
        """Return the calling thread's recorder, if the thread is being followed."""
        return self._thread.recorder or self._add_thread()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Charge nbprof's own slow work to no line."""
        self.main.pause(clock.now_ns())
        try:
            yield
        finally:
            if not self._is_stopped:
                self.main.resume(clock.now_ns())

    def clear(self) -> None:
        for recorder in self.recorders:
            recorder.clear()
        self.muter.places.clear()
        self.modules.clear()
        self.annotations.clear()

    def boundary(self, at_once: bool = False) -> None:
        self.boundaries += 1
        if self.muter.silence and self._thread.recorder is self.main:
            self.muter.wake(sys._getframe(1))
        if at_once or clock.now_ns() >= self._due_ns:
            self._look_at_driver(line_goes_on=True)
            self._check()

    def check_at_next_boundary(self) -> None:
        self._due_ns = 0

    def poll(self, frame: FrameType) -> bool:
        """Catch up with code that reports nothing. Return False if `frame` is inside nbprof."""
        ours = {callback.__code__ for callback in self.callbacks}
        if is_our_file(frame.f_code.co_filename) or any(
            f.f_code in ours for f, _ in walk_stack(frame)
        ):
            return False
        if not self._is_stopped:
            self.muter.wake(frame, was_cut_short=True)
            if self.hook and not self.hook.is_installed():
                self._after_losing_hook()
                if self.hook.install(running := self.sources.running(frame)):
                    self.main.follow(running)
                    self.main.resume(clock.now_ns())
        return True

    def add_compile(self, done: Compile, span_prefix: str) -> None:
        """Log a compile that ran on this thread."""
        if len(self.compiles) < MOST_COMPILES:
            self.compiles.append(done)
            name, end_ns = span_prefix + done.function, done.start_ns + done.duration_ns
            self.annotations.add(threading.get_native_id(), name, done.start_ns, end_ns)

    def watches_in(self, filename: str) -> dict[str, Watch]:
        watches = self._watches_by_file.get(filename)
        if watches is None:
            path = filename.replace("\\", "/")
            watches = self._watches_by_file[filename] = {
                name: watch for (end, name), watch in self._watches.items() if path.endswith(end)
            }
        return watches

    def line(self, frame: FrameType, offset: int) -> None:
        now_ns = clock.now_ns()
        self.boundaries += 1
        recorder = self._thread.recorder or self._add_thread()
        if now_ns >= self._due_ns or self.muter.silence or self.main.is_on_a_new_line:
            if recorder is self.main:
                self.muter.wake(frame)
                self._look_at_driver()
            self._check()
            now_ns, recorder = clock.now_ns(), self._thread.recorder
        if recorder and self._sees_lines:
            recorder.line(frame, offset, now_ns)
            if len(recorder.log) >= recorder.review_at:
                self._review(recorder, frame)

    def resume(self, frame: FrameType) -> None:
        if recorder := self.this_thread():
            if recorder is self.main:
                self.muter.wake(frame.f_back)
            recorder.line(frame, frame.f_lasti, clock.now_ns(), CALL_RESUMES)

    def leave(self, frame: FrameType) -> None:
        if recorder := self._thread.recorder:
            now_ns = clock.now_ns()
            if recorder is self.main:
                if now_ns >= self._due_ns or self.muter.silence or recorder.is_on_a_new_line:
                    self.muter.wake(frame)
                    self._look_at_driver()
                    now_ns = clock.now_ns()
                self.left_user_code_ns = self.displays.end_of_work_ns(now_ns)
            recorder.leave(frame, now_ns)

    def caught(self, error: BaseException) -> None:
        if type(error) is RecursionError:  # The user's code is about to get its own.
            return
        if is_from_a_signal_handler(error):
            self._postponer.postpone(error)
        else:
            self.faults.add("follow every line and call", error)

    def _review(self, recorder: LineRecorder, frame: FrameType) -> None:
        """Mute the code if it is hot, or failing that keep its log short."""
        finder, log, start_ns = self._thread.finder, recorder.log, clock.now_ns()
        if finder and finder.is_hot():
            can_mute = (
                recorder is self.main and len(self.recorders) == 1 and not self._options.stack
            )
            # Only the main thread can be polled, and so be unmuted in time.
            if self.hook and can_mute and threading.current_thread() is threading.main_thread():
                self._need_polls()
                self.muter.mute(self.hook, frame)
            else:
                recorder.fold(len(log) - WINDOW)
        keeps_runs = self.is_tracing and self.logs_lines
        if len(log) >= _LONGEST_UNTRACED_LOG and not (keeps_runs or self.muter.silence):
            recorder.fold(0)
        self.muter.spent_ns += clock.now_ns() - start_ns
        recorder.review_at = len(log) + WINDOW  # The open run has had this review in it.

    def _after_losing_hook(self) -> None:
        if self.main.log:
            self.main.pause(self.main.log[-2])
        if self.logs_lines and not self._lost_hook:
            text = "A debugger or an error suspended line tracing, so some work has no line."
            self.notes.append(Note("hook-lost", text, warning=True))
        self._lost_hook = True

    def _check(self) -> None:
        if (pause_ns := self._checkpoint()) is not None:
            self._due_ns = clock.now_ns() + pause_ns

    def _look_at_driver(self, line_goes_on: bool = False) -> None:
        """See whether the last line set up CUDA. Only a slow or a new one is worth asking about."""
        self.main.is_on_a_new_line &= line_goes_on
        # In a forked child, a lock of the driver's may be held for good.
        can_ask = self._has_driver and os.getpid() == self._process
        if can_ask and (recorder := self._thread.recorder):
            HISTORY.look(self.faults, lambda origin: self._on_current_line(origin, recorder))

    def _on_current_line(self, origin: Origin, recorder: LineRecorder) -> Origin:
        if not (recorder.is_inside_a_line and self.logs_lines):
            return origin
        _, code, offset, _ = recorder.stacks[recorder.stack]
        line = self.sources.line_at(code, offset)
        return Origin(origin.cell, line.source.strip(), line.file, line.line)

    def _add_thread(self) -> LineRecorder | None:
        if self._is_stopped or not self._options.threads:
            return None
        recorder = self._thread.recorder = LineRecorder(threading.get_native_id())
        self._thread.finder = self._finder.for_another_thread(recorder)
        self.recorders.append(recorder)
        return recorder

    def _possible_hooks(self) -> list[Hook]:
        if monitoring:
            hook = MonitoringHook(self, self._options.stack, bool(self._options.include))
            return [hook, ProfileHook(self)]
        return [TraceHook(self, self._options.threads), ProfileHook(self)]

    def _note_missing_hook(self) -> None:
        if self.hook is None:
            text = (
                "Other tools hold all of Python's tracing hooks, so there are no lines, modules "
                "or optimizer steps, and the trace could not start late."
            )
        elif self.logs_lines and not self.hook.sees_lines:
            text = "A debugger or coverage tool holds Python's line hook, so there are no lines."
        else:
            return
        self.logs_lines = False
        self.notes.append(Note("hook-taken", text, warning=True))
