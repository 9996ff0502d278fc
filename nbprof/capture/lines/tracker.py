"""Follows the running code: logs its lines, reports watched calls, and offers checkpoints."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from nbprof.capture.lines.spans import CollectionTimer
from nbprof.capture.lines.tracing import ProfileHook, TraceHook
from nbprof.capture.logs import Logs
from nbprof.capture.overhead import HookCounts
from nbprof.capture.process.signals import is_main_thread
from nbprof.capture.process.watchdog import Watchdog
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.model.notes import Note
from nbprof.model.origin import Origin
from nbprof.options import Options
from nbprof.source.user_code import is_our_file

_LONGEST_UNTRACED_LOG = 1 << 18


class _PerThread(threading.local):
    recorder: LineRecorder | None = None
    finder: HotCodeFinder | None = None


class Tracker:
    """Hears the interpreter's hook, writes the user's lines to the logs, and mutes hot code.

    A boundary is a line or a watched call. At the first one that is due, it calls `checkpoint`,
    which may return how long the next call can wait, and raises only what a signal handler did.
    """

    def __init__(
        self,
        options: Options,
        logs: Logs,
        checkpoint: Callable[[], int | None],
        need_polls: Callable[[], None],
    ) -> None:
        """After a call of `need_polls`, `poll` must be called now and then."""
        self._logs, self._main, self._sources = logs, logs.main, logs.sources
        self.is_user_code = logs.sources.is_user_code
        self.left_user_code_ns: int | None = None
        """When the user's code last returned, unless the hook stopped watching before the end."""
        self._hook: Hook | None = None
        self._checkpoint, self._need_polls = checkpoint, need_polls
        self._options = options
        self._due_ns = 0
        self._collections = CollectionTimer(logs.annotations)
        self._has_driver = driver.is_installed()
        self._process = os.getpid()
        self._is_stopped = self._lost_hook = self._sees_lines = False
        self._thread = _PerThread()
        self._thread.recorder = self._main
        self._finder = self._thread.finder = HotCodeFinder(self._main)
        self._muter = Muter(self._main, self._finder, self._sources, logs.muted)
        self.displays = Displays(self._main, self._muter, logs.displays_ns)
        self._postponer = Postponer()
        self._callback_ids: set[int] = set()
        """Of their code objects, which hash slowly."""
        self._watches: Watches = {}
        self._watches_by_file: dict[str, dict[str, Watch]] = {}

    def callbacks(self) -> list[Callable[..., Any]]:
        """List our functions that the interpreter calls in the middle of the user's code."""
        hook = self._hook.callbacks if self._hook else ()
        return [*hook, self._collections.on_collection, Watchdog.__bool__]

    @property
    def is_muted(self) -> bool:
        return self._muter.silence is not None

    @property
    def hook_counts(self) -> HookCounts:
        if (hook := self._hook) is None:
            return HookCounts()
        return HookCounts(
            self._logs.boundaries, hook.calls, hook.muted_cost_ns + self._muter.spent_ns
        )

    def start(self, watches: Watches, caller: FrameType | None) -> None:
        """Install a hook. `caller`, if any, is on a line that counts."""
        self._watches = {**watches, **self.displays.watches}
        if caller is not None and caller.f_globals.get("__name__") == "__main__":
            self._sources.adopt(caller.f_code.co_filename)  # Even under `python -c`.
        running = self._sources.running(sys._getframe())
        self._main.follow(running)
        self._hook = next((hook for hook in self._possible_hooks() if hook.install(running)), None)
        self._callback_ids = {id(callback.__code__) for callback in self.callbacks()}
        self._sees_lines = self._hook is not None and self._hook.sees_lines
        self._note_missing_hook()
        self._logs.start_ns = clock.now_ns()
        if self._logs.has_lines and caller is not None and running:
            self._main.line(running[-1], running[-1].f_lasti, self._logs.start_ns)

    def begin_tracing(self, count_operators: Callable[[], int] | None, on_gpu: bool) -> None:
        self._logs.untraced_runs = len(self._main.log) // 2
        self._finder.begin_tracing(count_operators, on_gpu)
        self._collections.start()

    def stop(self, is_final: bool) -> None:
        """Unhook. The first call closes the logs.

        `is_final` says that the user's code has ended, so `left_user_code_ns` can be trusted.
        """
        now_ns = clock.now_ns()
        was_stopped, hook = self._is_stopped, self._hook
        if not was_stopped:
            self._muter.wake(sys._getframe())
            self._look_at_driver()
            if hook and not hook.is_installed():
                self._after_losing_hook()
        self._is_stopped, self._thread = True, _PerThread()
        if hook:
            hook.remove()
        self._collections.stop()
        if was_stopped:
            return
        if self._lost_hook or not is_final or self._main.is_inside_a_line:
            self.left_user_code_ns = None
        for recorder in self._logs.threads:
            recorder.pause(now_ns)
        self._logs.modules.close_all(now_ns)
        self._logs.annotations.close_all(now_ns)

    def this_thread(self) -> LineRecorder | None:
        """Return the calling thread's recorder, if the thread is being followed."""
        return self._thread.recorder or self._add_thread()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Charge nbprof's own slow work to no line."""
        self._main.pause(clock.now_ns())
        try:
            yield
        finally:
            if not self._is_stopped:
                self._main.resume(clock.now_ns())

    def boundary(self, at_once: bool = False) -> None:
        self._logs.boundaries += 1
        if self._muter.silence and self._thread.recorder is self._main:
            self._muter.wake(sys._getframe(1))
        if at_once or clock.now_ns() >= self._due_ns:
            self._look_at_driver(line_goes_on=True)
            self._check()

    def check_at_next_boundary(self) -> None:
        self._due_ns = 0

    def poll(self, frame: FrameType) -> bool:
        """Catch up with code that reports nothing. Return False if `frame` is inside nbprof."""
        if is_our_file(frame.f_code.co_filename) or self._is_inside_a_callback(frame):
            return False
        if not self._is_stopped:
            self._muter.wake(frame, was_cut_short=True)
            if self._hook and not self._hook.is_installed():
                self._after_losing_hook()
                if self._hook.install(running := self._sources.running(frame)):
                    self._main.follow(running)
                    self._main.resume(clock.now_ns())
        return True

    def _is_inside_a_callback(self, frame: FrameType | None) -> bool:
        while frame and id(frame.f_code) not in self._callback_ids:
            frame = frame.f_back
        return frame is not None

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
        self._logs.boundaries += 1
        recorder = self._thread.recorder or self._add_thread()
        is_main = recorder is self._main
        if now_ns >= self._due_ns or (
            is_main and (self._muter.silence or self._main.is_on_a_new_line)
        ):
            if is_main:
                self._muter.wake(frame)
                self._look_at_driver()
            self._check()
            now_ns, recorder = clock.now_ns(), self._thread.recorder
        if recorder and self._sees_lines:
            recorder.line(frame, offset, now_ns)
            if len(recorder.log) >= recorder.review_at:
                self._review(recorder, frame)

    def resume(self, frame: FrameType) -> None:
        if recorder := self.this_thread():
            if recorder is self._main:
                self._muter.wake(frame.f_back)
            recorder.line(frame, frame.f_lasti, clock.now_ns(), CALL_RESUMES)

    def leave(self, frame: FrameType) -> None:
        if recorder := self._thread.recorder:
            now_ns = clock.now_ns()
            if recorder is self._main:
                if now_ns >= self._due_ns or self._muter.silence or recorder.is_on_a_new_line:
                    self._muter.wake(frame)
                    self._look_at_driver()
                    now_ns = clock.now_ns()
                self.left_user_code_ns = self.displays.end_of_work_ns(now_ns)
            recorder.leave(frame, now_ns)

    def caught(self, error: BaseException, task: str = "follow every line and call") -> None:
        if type(error) is RecursionError:  # The user's code is about to get its own.
            return
        if is_from_a_signal_handler(error):
            self._postponer.postpone(error)
        else:
            self._logs.faults.add(task, error)

    @contextmanager
    def _contained(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.caught(error, task)

    def _review(self, recorder: LineRecorder, frame: FrameType) -> None:
        """Mute the code if it is hot, or failing that keep its log short."""
        finder, log, start_ns = self._thread.finder, recorder.log, clock.now_ns()
        if finder and finder.is_hot():
            can_mute = (
                recorder is self._main and len(self._logs.threads) == 1 and not self._options.stack
            )
            # Only the main thread can be polled, and so be unmuted in time.
            if self._hook and can_mute and is_main_thread():
                self._need_polls()
                self._muter.mute(self._hook, frame)
            else:
                recorder.fold(len(log) - WINDOW)
        keeps_runs = self._logs.is_tracing and self._logs.has_lines
        if len(log) >= _LONGEST_UNTRACED_LOG and not (keeps_runs or self._muter.silence):
            recorder.fold(0)
        self._muter.spent_ns += clock.now_ns() - start_ns
        recorder.review_at = len(log) + WINDOW  # The open run has had this review in it.

    def _after_losing_hook(self) -> None:
        if self._main.log:
            self._main.pause(self._main.log[-2])
        if self._logs.has_lines and not self._lost_hook:
            text = "A debugger or an error suspended line tracing, so some work has no line."
            self._logs.notes.append(Note("hook-lost", text, warning=True))
        self._lost_hook = True

    def _check(self) -> None:
        if (pause_ns := self._checkpoint()) is not None:
            self._due_ns = clock.now_ns() + pause_ns

    def _look_at_driver(self, line_goes_on: bool = False) -> None:
        """See whether the last line set up CUDA. Only a slow or a new one is worth asking about."""
        self._main.is_on_a_new_line &= line_goes_on
        # In a forked child, a lock of the driver's may be held for good.
        can_ask = self._has_driver and os.getpid() == self._process
        if can_ask and (recorder := self._thread.recorder):
            HISTORY.look(self._contained, lambda origin: self._on_current_line(origin, recorder))

    def _on_current_line(self, origin: Origin, recorder: LineRecorder) -> Origin:
        if not (recorder.is_inside_a_line and self._logs.has_lines):
            return origin
        _, code, offset, _ = recorder.stacks[recorder.stack]
        line = self._sources.line_at(code, offset)
        return Origin(origin.cell, line.source.strip(), line.file, line.line)

    def _add_thread(self) -> LineRecorder | None:
        if self._is_stopped or not self._options.threads:
            return None
        recorder = self._thread.recorder = LineRecorder(threading.get_native_id())
        self._thread.finder = self._finder.for_another_thread(recorder)
        self._logs.threads.append(recorder)
        return recorder

    def _possible_hooks(self) -> list[Hook]:
        if monitoring:
            hook = MonitoringHook(self, self._options.stack, bool(self._options.include))
            return [hook, ProfileHook(self)]
        return [TraceHook(self, self._options.threads), ProfileHook(self)]

    def _note_missing_hook(self) -> None:
        if self._hook is None:
            text = (
                "Other tools hold all of Python's tracing hooks, so there are no lines, modules "
                "or optimizer steps, and the trace could not start late."
            )
        elif self._logs.has_lines and not self._hook.sees_lines:
            text = "A debugger or coverage tool holds Python's line hook, so there are no lines."
        else:
            return
        self._logs.has_lines = False
        self._logs.notes.append(Note("hook-taken", text, warning=True))
