"""Every private JAX name that nbprof uses, each with what is lost if it goes away."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

# Library functions whose calls are watched, as (end of path, name).
BACKEND_INIT = "/jax/_src/xla_bridge.py", "backends"  # Without it: tracing starts at the next line.
START_TRACE = "/jax/_src/profiler.py", "start_trace"  # Without it: JAX refuses the user's trace.


class JitCall(NamedTuple):
    function: Any
    inputs: tuple[str, ...]
    ran_before: bool


def backends_are_started() -> bool:
    """Without it, JAX is traced only under --force."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(getattr(bridge, "_backends", None))  # Its public twin takes a lock.


def profiler_is_on() -> bool:
    """Without it, JAX's own refusal of a second trace is reported instead."""
    return getattr(_profiler_state(), "profile_session", None) is not None


def forget_profiler() -> None:
    """Without it, every start fails once a stop has."""
    with suppress(AttributeError):
        _profiler_state().reset()


def remove_listener(jax: Any, listener: Callable[..., None]) -> None:
    """Releases before 0.7 have no public way."""
    remove = getattr(jax.monitoring, "unregister_event_duration_listener", None)
    with suppress(AttributeError, AssertionError, ValueError):
        internals = sys.modules["jax._src.monitoring"]
        (remove or internals._unregister_event_duration_listener_by_callback)(listener)


def jit_call_in_progress() -> JitCall | None:
    """The call that is compiling on this thread. Without it, no compile counts as a recompile."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "cache_miss":
        frame = frame.f_back
    with suppress(AttributeError, KeyError):
        if frame is not None:
            function, parameters = frame.f_locals["fun"], frame.f_locals["p"].params
            inputs = tuple(each.str_short() for each in parameters["jaxpr"].in_avals)
            return JitCall(function, inputs, _has_run_before(function))
    return None


def _has_run_before(function: Any) -> bool:
    """Only the jitted wrapper knows, so it must be a global. Its cache counts this call too."""
    scopes = (vars(sys.modules["__main__"]), getattr(function, "__globals__", {}))
    return any(
        value._fun is function and value._cache_size() > 1
        for scope in scopes
        for value in tuple(scope.values())
        if type(value).__name__ == "PjitFunction"
    )


def _profiler_state() -> Any:
    return getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
