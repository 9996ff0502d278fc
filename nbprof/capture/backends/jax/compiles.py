"""Hearing of every compilation, through `jax.monitoring`."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import weakref
from collections import Counter
from types import CodeType
from typing import Any

from nbprof import clock
from nbprof.capture.backends.jax import private
from nbprof.capture.logs import Logs
from nbprof.model.markers import MADE_ANEW, Compile
from nbprof.source import user_code

_MOST_ALIKE = 2
"""One place may well compile a few operations that differ only in a static argument."""
_SAME_COMPILE_NS = 50_000_000
"""The longest gap between two stages of one compile."""


class CompileListener:
    """Logs each compile. Tracing, lowering and XLA's work count as one."""

    def __init__(self, logs: Logs) -> None:
        self.stage_count = 0
        self._logs = logs
        self._stages_ns: dict[int, tuple[str, int, int]] = {}
        """For each thread: the function, and the start and end of its stages so far."""
        self._last_inputs: dict[object, tuple[str, ...]] = {}
        self._last_functions = weakref.WeakValueDictionary[object, Any]()
        self._times_compiled = Counter[object]()
        self._first_steps: dict[object, int] = {}

    def __call__(self, event: str, seconds: float, **details: Any) -> None:
        # A fault would surface as a failure of the user's call.
        with self._logs.faults.contained("record a compile"):
            if event.startswith(private.COMPILE_STAGE):
                self._add_stage(event, seconds, str(details.get("fun_name", "a function")))

    def _add_stage(self, event: str, seconds: float, name: str) -> None:
        self.stage_count += 1
        thread, end_ns = threading.get_native_id(), clock.now_ns()
        start_ns = end_ns - int(seconds * 1e9)
        name = name.removeprefix("jit(").removesuffix(")")
        earlier_name, began_ns, paused_ns = self._stages_ns.pop(thread, ("", 0, 0))
        if earlier_name == name and start_ns - paused_ns < _SAME_COMPILE_NS:
            start_ns = min(start_ns, began_ns)
        if event != private.COMPILED_EVENT:
            self._stages_ns[thread] = name, start_ns, end_ns
        else:
            call = private.jit_call_in_progress()
            reason = self._why_again(call) or self._why_here_again(name, call)
            done = Compile(name, start_ns, end_ns - start_ns, bool(reason), reason)
            self._logs.add_compile(done, "jax.jit")

    def _why_again(self, call: private.JitCall | None) -> str | None:
        """Only for the user's functions: JAX's own are meant to compile for each new shape."""
        code = call and _code_of(call.function)
        if not call or not code or not user_code.is_user_file(code.co_filename):
            return None
        # A function, its gradient and its batched form differ. JAX says which in the docstring.
        key = code, call.function.__doc__, call.transforms
        earlier, self._last_inputs[key] = self._last_inputs.get(key), call.inputs
        is_anew = self._last_functions.get(key) is not call.function
        self._last_functions[key] = call.function
        if earlier is None:
            return "its arguments differ from an earlier call's" if call.ran_before else None
        for old, new in zip(earlier, call.inputs, strict=False):
            if old != new:
                return f"an input changed from {old} to {new}"
        return MADE_ANEW if is_anew else "a static argument or the inputs' structure changed"

    def _why_here_again(self, name: str, call: private.JitCall | None) -> str | None:
        """Anything counts that one place in the code compiles in a later step, or over and over."""
        frames = self._logs.sources.running(sys._getframe())
        place = name, *((id(each.f_code), each.f_lasti) for each in frames)
        step, alike = self._logs.steps.run.steps, (place, call and (call.inputs, call.outputs))
        self._times_compiled[alike] += 1
        is_later = step > self._first_steps.setdefault(place, step)
        if self._times_compiled[alike] > (1 if is_later else _MOST_ALIKE):
            return MADE_ANEW
        return "an input had a new shape" if is_later else None


def _code_of(function: Any) -> CodeType | None:
    """The code inside any decorators and partial applications."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    return getattr(function, "__code__", None)
