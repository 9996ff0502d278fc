"""Regaining control of code that passes no checkpoint: a library's loop, or muted code."""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType

from nbprof.capture.lines.interrupts import starts_uninterrupted
from nbprof.capture.process.signals import is_main_thread, wake_main_thread
from nbprof.errors import Faults

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# As a pending call, this runs an object's `__bool__`. Unlike a ctypes callback, it lets an
# interrupt that lands there reach the user's code.
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
_this_thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_suspend_tracing, _resume_tracing = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((name, ctypes.pythonapi))
    for name in ("PyThreadState_EnterTracing", "PyThreadState_LeaveTracing")
)
_HOLD_LOCKS = ("threading", "tempfile", "logging", "importlib._bootstrap")
"""Stopping a profiler may need their locks."""
_ONLY_WAIT = ("Thread.join", "Thread._wait_for_tstate_lock", "Condition.wait", "_shutdown")
"""These hold none of those locks, and the main thread may stay in them for good."""
_CHECK = "make its periodic checks"

_pending: list[Watchdog] = []
"""Keeps each alive until its call has run, which can be after its recording has ended."""


class Watchdog:
    """Has the main thread call `poll` now and then, wherever it is running Python.

    A main thread that is blocked is polled only when it wakes. Made on any other thread, the
    watchdog only ticks.
    """

    def __init__(
        self,
        poll: Callable[[FrameType], None],
        tick: Callable[[], bool],
        period_ns: int,
        faults: Faults,
    ) -> None:
        """`tick` runs on the watchdog's own thread, and says whether a poll is needed."""
        self._poll: Callable[[FrameType], None] | None = poll
        self._tick, self._period_seconds = tick, period_ns / 1e9
        self._faults = faults
        self._running, self._may_run = threading.Lock(), threading.Lock()
        self._process = os.getpid()
        self._main_thread = _this_thread()
        self._can_poll = is_main_thread()

    def start(self) -> None:
        if self._poll and self._may_run.acquire(blocking=False):
            self._running.acquire()
            try:
                # A bare thread stays out of `threading.enumerate()`, and inherits no hook.
                _thread.start_new_thread(self._run, ())
            except RuntimeError as error:  # The process may start no more threads.
                self._faults.add("start the thread that checks the limit in library code", error)
                self._running.release()

    def slow_down(self, period_ns: int) -> None:
        self._period_seconds = period_ns / 1e9

    def stop(self) -> None:
        poll, self._poll = self._poll, None
        if poll and self._may_run.locked() and os.getpid() == self._process:
            self._may_run.release()
            self._running.acquire(timeout=1)  # A tick may be waiting for a lock of this thread's.
        self._tick = lambda: False

    def request_poll(self) -> None:
        if self._can_poll and not _pending:
            _pending.append(self)
            if _add_pending_call(_IS_TRUE, self):  # The queue is full.
                _pending.clear()

    def poll_if_safe(self, frame: FrameType) -> None:
        """Poll now, on the main thread, unless the frame that it was running may hold a lock."""
        if self._poll and not _may_hold_a_lock(frame):
            self._poll(frame)

    @starts_uninterrupted
    def __bool__(self) -> bool:
        # With tracing on, Python 3.11 spins for ever if another pending call arrives during this.
        # An interrupt can land after any call, so each call is inside the `try` that undoes it.
        try:
            if self._poll and os.getpid() == self._process:
                try:
                    _suspend_tracing(self._main_thread)
                    if caller := sys._getframe().f_back:
                        self.poll_if_safe(caller)
                finally:
                    _resume_tracing(self._main_thread)
        finally:
            _pending[:] = ()
        return False

    def _run(self) -> None:
        while not self._may_run.acquire(timeout=self._period_seconds):
            needs_a_poll = self._faults.attempt(_CHECK, self._tick, None)
            with self._faults.contained(_CHECK):
                if needs_a_poll is not False:
                    self.request_poll()
                if needs_a_poll is None:  # After a fault, only the main thread checks the limit.
                    wake_main_thread()
        self._running.release()


def _may_hold_a_lock(frame: FrameType) -> bool:
    is_in_a_module_with_locks = frame.f_globals.get("__name__") in _HOLD_LOCKS
    return is_in_a_module_with_locks and frame.f_code.co_qualname not in _ONLY_WAIT
