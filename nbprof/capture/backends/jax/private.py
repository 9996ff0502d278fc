"""Every private JAX name that nbprof uses, each with what is lost if it goes away."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from nbprof.capture.process.patches import modules_stubbed

# Library functions whose calls are watched, as (end of path, name).
_BRIDGE = "/jax/_src/xla_bridge.py"
# Whichever of these returns first has started the back ends. Without them: tracing starts at the
# next line.
BACKEND_USERS = (_BRIDGE, "devices"), (_BRIDGE, "local_devices"), (_BRIDGE, "process_index")
# Without them: JAX refuses the user's own trace. From 0.12, `trace()` calls only the second.
TRACE_STARTS = ("/jax/_src/profiler.py", "start_trace"), ("/jax/_src/profiler.py", "start")

COMPILE_STAGE = "/jax/core/compile/"  # The start of monitoring events. Without them: no compiles.
COMPILED_EVENT = f"{COMPILE_STAGE}backend_compile_duration"

_TENSORFLOWS_SPANS = "tensorflow.python.profiler.trace"
_JIT_CALLS = ("_python_pjit_helper", "cache_miss")
"""Functions whose locals describe a jitted call.

Kept for Colab's JAX 0.7: the first. That release has both, and only the inner one describes it.
"""


class JitCall(NamedTuple):
    function: Any
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    transforms: frozenset[str]
    """The kinds of tracer among its arguments, as when it is called under `grad` or `vmap`."""
    ran_before: bool


def backends_are_started() -> bool:
    """Without it, JAX is traced only under --force."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    # Read `_backends` directly; JAX's own accessor takes a lock.
    return bool(getattr(bridge, "_backends", None))


def live_hlo_modules(names: set[str]) -> list[bytes]:
    """Serialise the optimised modules of these names. Without it, jitted code has no lines."""
    clients = list(sys.modules["jax._src.xla_bridge"]._backends.values())
    modules = (m for each in clients for run in each.live_executables() for m in run.hlo_modules())
    return [each.as_serialized_hlo_module_proto() for each in modules if each.name in names]


def has_an_operation(name: str) -> bool:
    """Whether JAX has a function or a primitive of this name."""
    names = name, f"{name}_p"
    modules = (
        "numpy",
        "numpy.linalg",
        "lax",
        "lax.linalg",
        "nn",
        "random",
        "_src.core",
        "_src.lax.lax",
    )
    found = (vars(each) for each in (sys.modules.get(f"jax.{m}") for m in modules) if each)
    return any(each in own for own in found for each in names)


def is_finding_a_backend() -> bool:
    """Whether this thread is inside `get_backend`, which starting a trace calls too.

    From JAX 0.11, its cache raises if it is entered twice.
    """
    return any(frame.f_code.co_name == "get_backend" for frame in _jax_frames())


@contextmanager
def tensorflow_kept_out(jax: Any) -> Iterator[None]:
    """Keep the start and stop of a trace from importing TensorFlow, or from breaking it.

    Kept for Colab's JAX 0.7: before 0.10 they set a flag in one of its modules, where TensorFlow
    now has a function, and print an error if it is not installed.
    """
    is_needed = jax.__version_info__ < (0, 10) and "tensorflow" not in sys.modules
    with ExitStack() as undo:
        undo.enter_context(modules_stubbed(*["tensorflow", _TENSORFLOWS_SPANS] * is_needed))
        if hasattr(spans := sys.modules.get(_TENSORFLOWS_SPANS), "enabled"):
            undo.callback(setattr, spans, "enabled", vars(spans)["enabled"])
        yield


def forget_profiler() -> None:
    """Every start would otherwise fail once a stop has."""
    sys.modules["jax._src.profiler"]._profile_state.reset()


def remove_listener(jax: Any, listener: Callable[..., None]) -> None:
    """Kept for Colab's JAX 0.7: it has only a private function for this."""
    remove = getattr(jax.monitoring, "unregister_event_duration_listener", None)
    with suppress(AssertionError, ValueError):
        internals = sys.modules["jax._src.monitoring"]
        (remove or internals._unregister_event_duration_listener_by_callback)(listener)


def jit_call_in_progress() -> JitCall | None:
    """The call that is compiling on this thread. Without it, no compile counts as a recompile."""
    frame = next((each for each in _jax_frames() if each.f_code.co_name in _JIT_CALLS), None)
    with suppress(AttributeError, KeyError):
        if frame is not None:
            function, parameters = frame.f_locals["fun"], frame.f_locals["p"].params
            jaxpr = parameters["jaxpr"]
            inputs, outputs = (
                tuple(each.str_short() for each in avals)
                for avals in (jaxpr.in_avals, jaxpr.out_avals)
            )
            kinds = (type(each).__name__ for each in frame.f_locals["args_flat"])
            transforms = frozenset(kind for kind in kinds if kind.endswith("Tracer"))
            ran_before = not transforms and _has_run_before(function)
            return JitCall(function, inputs, outputs, transforms, ran_before)
    return None


def _has_run_before(function: Any) -> bool:
    """Only the jitted wrapper knows, so it must be a global. Its cache counts this call too."""
    jitted = _jitted_globals(getattr(function, "__globals__", {}))
    return any(each._fun is function and each._cache_size() > 1 for each in jitted)


def user_has_jitted(name: str) -> bool:
    """Whether a global is a jitted function of this name that the main program defined."""
    wanted = name, "__main__"
    return any(
        (getattr(each, "__name__", ""), each.__module__) == wanted for each in _jitted_globals({})
    )


def _jitted_globals(more: dict[str, Any]) -> list[Any]:
    values = (*vars(sys.modules["__main__"]).values(), *more.values())
    return [each for each in values if type(each).__name__ == "PjitFunction"]


def _jax_frames() -> Iterator[FrameType]:
    """This thread's frames that are JAX's own, from the innermost."""
    for frame, _ in walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith("jax._src."):
            yield frame
