"""Things that happened during a recording, as told by the framework or the user."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

GC_SPAN = "Python GC"
"""The name of a garbage collection's span, in PyTorch's traces as in ours."""
COMPILE_SPAN_PREFIX = "torch.compile: "
JAX_COMPILE_SPAN_PREFIX = "jax.jit: "
THREAD_MARK_PREFIX = "nbprof thread "
"""With a native id, it tells which row of an XPlane is the recording thread's."""
COLLECTIVE_KERNEL = re.compile("[nr]ccl", re.IGNORECASE)
GLOO_SPAN = re.compile("^gloo:")
MOST_COMPILES = 10_000


@dataclass(frozen=True)
class Compile:
    function: str
    start_ns: int
    duration_ns: int
    recompile: bool
    reason: str | None
    """The guard that failed, or else why compiling failed or the graph broke."""
    graph_breaks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Signpost:
    time_ns: int
    category: str
    name: str
    parameters: Mapping[str, Any]
    """Only what JSON can hold."""
