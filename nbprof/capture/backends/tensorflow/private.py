"""Every private TensorFlow name that nbprof uses, each with what is lost if it goes away."""

from __future__ import annotations

import sys
from typing import Any

# Library functions whose calls are watched, as (end of path, name).
_FUNCTIONS = "/tensorflow/python/eager/polymorphic_function/"
# Without it: tracing starts at the next line.
INITIALISED = "/tensorflow/python/eager/context.py", "_initialize_logical_devices"
# Without it: TensorFlow refuses the user's own trace.
TRACE_START = "/tensorflow/python/profiler/profiler_v2.py", "start"
# Without it: --steps does not count the calls of a `tf.function`.
FUNCTION_CALL = f"{_FUNCTIONS}polymorphic_function.py", "__call__"
# Without it: an eager loop has no steps.
UPDATE = "/keras/src/optimizers/base_optimizer.py", "apply"
# Without it: the memory that a graph takes counts towards the limit.
NEW_GRAPH = f"{_FUNCTIONS}tracing_compilation.py", "_create_concrete_function"


def devices() -> list[str] | None:
    """List them, or give None before the eager context has found them, which starts CUDA.

    Without it, TensorFlow is traced only under --force.
    """
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    found: list[str] | None = getattr(context, "_context_devices", None)
    return found


def profiler_module() -> Any:
    """Its `_profiler` is the running session, and stays set after a start that was refused."""
    return sys.modules["tensorflow.python.profiler.profiler_v2"]
