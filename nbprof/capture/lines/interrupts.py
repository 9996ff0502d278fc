"""Keeping an interrupt that lands in a hook from surfacing where Python never raises one.

Python delivers an interrupt only where no clean-up can be skipped. A hook runs at other places too,
such as between the end of a `with` block and its `__exit__`. So a callback catches the interrupt
and posts it again, for the user's own code to take.
"""

from __future__ import annotations

import _thread
import dis
import signal
import sys
import time
from collections.abc import Callable
from functools import cache
from traceback import walk_tb
from types import CodeType
from typing import Any, TypeVar

from nbprof.capture.process.signals import is_main_thread, wake_main_thread

Function = TypeVar("Function", bound=Callable[..., Any])

_NEWEST_PYTHON = (3, 15)
"""Raise this once tests/unit/test_interrupts.py passes on a newer one."""
_AFTER_YIELD_FROM = 2
"""With this argument, RESUME does not run signal handlers."""
_PATIENCE_SECONDS = 0.05


def starts_uninterrupted(function: Function) -> Function:
    """Remove the check for signals that a function makes before any `try` can cover it."""
    if sys.version_info[:2] > _NEWEST_PYTHON:
        return function  # The patch could mean something else there.
    function.__code__ = _without_first_check(function.__code__)
    return function


@cache  # Each mute makes new closures of the same code.
def _without_first_check(code: CodeType) -> CodeType:
    bytecode = bytearray(code.co_code)
    resume = next(each for each in dis.get_instructions(code) if each.opname == "RESUME")
    bytecode[resume.offset + 1] = _AFTER_YIELD_FROM
    return code.replace(co_code=bytes(bytecode))


class _Interrupter:
    # A call would be followed by a check for signals, and a subscript is not.
    __getitem__ = staticmethod(_thread.interrupt_main)


class Postponer:
    def __init__(self) -> None:
        self._interrupter = _Interrupter()
        self._will_wake = False

    def postpone(self, error: BaseException) -> None:
        """Post an interrupt again, or else raise the error. No call may follow this one."""
        is_ordinary = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not (type(error) is KeyboardInterrupt and is_ordinary and is_main_thread()):
            raise error
        if not self._will_wake:
            self._will_wake = True
            # Not a Timer: freeing one runs Python code, which would drop an interrupt that it met.
            _thread.start_new_thread(self._wake_later, ())
        self._interrupter[signal.SIGINT]

    def _wake_later(self) -> None:
        """The code may block before it reaches a check for signals."""
        time.sleep(_PATIENCE_SECONDS)
        self._will_wake = False
        wake_main_thread()


def is_from_a_signal_handler(error: BaseException) -> bool:
    """Say whether an exception that was raised in our code is really the user's."""
    if not isinstance(error, Exception):
        return True
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))
