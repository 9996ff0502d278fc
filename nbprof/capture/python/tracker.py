"""Follows the running code: logs its lines and module calls, and offers checkpoints."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.python import user_code
from nbprof.capture.python.hook import Hook, Watch, Watches
from nbprof.capture.python.line_recorder import LineRecorder
from nbprof.capture.python.monitoring import MonitoringHook, monitoring
from nbprof.capture.python.signposts import SignpostLog
from nbprof.capture.python.spans import CollectionTimer, SpanRecorder
from nbprof.capture.python.tracing import ProfileHook, TraceHook
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.model.markers import MOST_COMPILES, Compile
from nbprof.model.notes import Note
from nbprof.model.origin import Origin
from nbprof.model.steps import StepCounter
from nbprof.options import Options

_FOLD_AT_LENGTH = 1 << 20


class _PerThread(threading.local):
    recorder: LineRecorder | None = None


class Tracker:
    """Listens to whichever hook this interpreter allows, and keeps nbprof's own logs.

    A boundary is a line, a watched call, or a new file while tracing. At the first one that is due,
    it calls `checkpoint`, which must not raise, and may return how long the next call can wait.
    """

    def __init__(self, options: Options, checkpoint: Callable[[], int | None]) -> None:
        self.main = LineRecorder(threading.get_native_id())
        self.recorders = [self.main]
        self.modules = SpanRecorder()
        self.annotations = SpanRecorder()
        self.steps = StepCounter()
        self.step_marks_ns: list[int] = []
        """When `nbprof.step()` was called while tracing."""
        self.signposts = SignpostLog()
        self.compiles: list[Compile] = []
        self.notes: list[Note] = []
        self.logs_lines = not options.no_lines
        self.start_ns = 0
        self.boundaries = 0
        self.is_tracing = False
        """Whether the framework's profiler has started. The tracker stops when that does."""
        self.left_user_code_ns: int | None = None
        """When the user's code last returned, unless the hook stopped watching before the end."""
        self._checkpoint = checkpoint
        self._due_ns = 0
        self._traced_from_ns: int | None = None
        self._hook: Hook | None = None
        self._collections = CollectionTimer(self.annotations)
        self._all_threads = options.threads
        self._has_driver = driver.is_installed()
        self._process = os.getpid()
        self._is_stopped = False
        self._thread = _PerThread()
        self._thread.recorder = self.main
        self._is_user_file: dict[str, bool] = {}
        self._watches: Watches = {}
        self._watches_by_file: dict[str, dict[str, Watch]] = {}

    @property
    def callbacks(self) -> list[Callable[..., Any]]:
        """The functions of ours that the interpreter calls in the middle of the user's code."""
        return [*(self._hook.callbacks if self._hook else ()), self._collections.on_collection]

    def start(self, watches: Watches, caller: FrameType | None) -> None:
        """Install a hook. `caller`, if any, is on a line that counts."""
        self._watches = watches
        if caller is not None and caller.f_globals.get("__name__") == "__main__":
            self._is_user_file[caller.f_code.co_filename] = True  # Even under `python -c`.
        running = [f for f in _frames_outermost_first() if self._classify(f.f_code.co_filename)]
        self._hook = next((hook for hook in self._possible_hooks() if hook.install(running)), None)
        self._note_missing_hook()
        for frame in running:
            self.main.enter(frame.f_code)
        self.start_ns = clock.now_ns()
        if self.logs_lines and caller is not None and running:
            self.main.line(running[-1].f_code, running[-1].f_lineno, self.start_ns)

    def begin_tracing(self) -> None:
        self.is_tracing, self._traced_from_ns = True, clock.now_ns()
        self._collections.start()

    def stop(self, is_final: bool) -> None:
        """Unhook and close the logs. Only the first call counts."""
        hook, self._hook = self._hook, None
        now_ns = clock.now_ns()
        lost_hook = hook is not None and not hook.is_installed()
        if hook:
            hook.remove()
        self._collections.stop()
        if self._is_stopped:
            return
        self._look_at_driver()
        self._is_stopped, self._all_threads, self._thread = True, False, _PerThread()
        if lost_hook or not is_final or self.main.is_inside_a_line:
            self.left_user_code_ns = None
        for recorder in self.recorders:
            recorder.pause(recorder.log[-2] if lost_hook and recorder.log else now_ns)
        self.modules.close_all(now_ns)
        self.annotations.close_all(now_ns)
        if lost_hook and self.logs_lines:
            text = "A debugger or an interrupt ended line tracing early; later work has no line."
            self.notes.append(Note(text, warning=True))

    def this_thread(self) -> LineRecorder | None:
        """The calling thread's recorder, if the thread is being followed."""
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
        self.modules.clear()
        self.annotations.clear()

    def boundary(self, at_once: bool = False) -> None:
        self.boundaries += 1
        if at_once or clock.now_ns() >= self._due_ns:
            self._look_at_driver()
            self._check()

    def check_at_next_boundary(self) -> None:
        self._due_ns = 0

    def add_compile(self, done: Compile, span_prefix: str) -> None:
        """Log a compile that ran on this thread."""
        if len(self.compiles) < MOST_COMPILES:
            self.compiles.append(done)
            name, end_ns = span_prefix + done.function, done.start_ns + done.duration_ns
            self.annotations.add(threading.get_native_id(), name, done.start_ns, end_ns)

    def is_user_file(self, filename: str) -> bool:
        is_users = self._is_user_file.get(filename)
        if is_users is None:
            is_users = self._classify(filename)
            if self.is_tracing:
                self.boundary()  # No line of the user's runs during a long import.
        return is_users

    def watches_in(self, filename: str) -> dict[str, Watch]:
        watches = self._watches_by_file.get(filename)
        if watches is None:
            path = filename.replace("\\", "/")
            watches = self._watches_by_file[filename] = {
                name: watch for (end, name), watch in self._watches.items() if path.endswith(end)
            }
        return watches

    def enter(self, code: CodeType, resumed_line: int | None) -> None:
        if self.logs_lines and (recorder := self.this_thread()):
            recorder.enter(code)
            if resumed_line is not None:
                recorder.line(code, resumed_line, clock.now_ns(), is_hit=False)

    def line(self, code: CodeType, line: int) -> None:
        now_ns = clock.now_ns()
        self.boundaries += 1
        if now_ns >= self._due_ns or self.main.is_on_a_new_line:
            self._look_at_driver()
            self.main.is_on_a_new_line = False
            self._check()
            self._fold_if_long()
            now_ns = clock.now_ns()
        if self.logs_lines and (recorder := self._thread.recorder or self._add_thread()):
            recorder.line(code, line, now_ns)

    def leave(self, code: CodeType) -> None:
        if self.logs_lines and (recorder := self._thread.recorder):
            now_ns = self.left_user_code_ns = clock.now_ns()
            if now_ns >= self._due_ns or self.main.is_on_a_new_line:
                self._look_at_driver()
            recorder.leave(code, now_ns)

    def _check(self) -> None:
        if (pause_ns := self._checkpoint()) is not None:
            self._due_ns = clock.now_ns() + pause_ns

    def _look_at_driver(self) -> None:
        """See whether the last line set up CUDA. Only a slow or a new one is worth asking about."""
        # In a forked child, a lock of the driver's may be held for good.
        can_ask = self._has_driver and os.getpid() == self._process
        if can_ask and (recorder := self._thread.recorder):
            HISTORY.look(lambda origin: _on_current_line(origin, recorder))

    def _classify(self, filename: str) -> bool:
        if filename not in self._is_user_file:
            self._is_user_file[filename] = user_code.is_user_file(filename)
        return self._is_user_file[filename]

    def _add_thread(self) -> LineRecorder | None:
        if not self._all_threads:
            return None
        recorder = self._thread.recorder = LineRecorder(threading.get_native_id())
        self.recorders.append(recorder)
        return recorder

    def _fold_if_long(self) -> None:
        recorder = self._thread.recorder
        if recorder and len(recorder.log) >= _FOLD_AT_LENGTH:
            recorder.pause(clock.now_ns())
            recorder.fold(self._traced_from_ns)

    def _possible_hooks(self) -> list[Hook]:
        if monitoring:
            return [MonitoringHook(self), ProfileHook(self)]
        return [TraceHook(self, self._all_threads), ProfileHook(self)]

    def _note_missing_hook(self) -> None:
        if self._hook is None:
            text = (
                "Other tools hold all of Python's tracing hooks, so there are no lines, modules "
                "or optimizer steps, and the trace could neither start late nor be limited."
            )
        elif self.logs_lines and not self._hook.sees_lines:
            text = "A debugger or coverage tool holds Python's line hook, so there are no lines."
        else:
            return
        self.logs_lines = False
        self.notes.append(Note(text, warning=True))


def _on_current_line(origin: Origin, recorder: LineRecorder) -> Origin:
    if not recorder.is_inside_a_line:
        return origin
    _, filename, line = recorder.stacks[recorder.stack]
    file = user_code.describe(filename)
    line = file.editor_line(line)
    return Origin(origin.cell, file.source(line).strip(), file.name, line)


def _frames_outermost_first() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
