"""Waiting for the work that JAX has dispatched, which its profiler's stop does not do."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

from nbprof.capture.backends.base import wait_for_gpus
from nbprof.capture.process.other_threads import running_threads

_POLL_SECONDS = 0.001
_QUIET_POLLS = 3
_LONGEST_POLLING_SECONDS = 10
"""Another thread of the user's may keep JAX busy for ever."""


def wait_for_work(jax: Any) -> bool:
    """Whether it all finished. It runs and compiles nothing of its own."""
    for array in jax.live_arrays():
        with suppress(Exception):  # It was donated, or its error is the user's to meet.
            array.block_until_ready()
    # Work whose results were dropped has no array to wait on.
    gpus_finished = wait_for_gpus()
    deadline, quiet_polls = time.monotonic() + _LONGEST_POLLING_SECONDS, 0
    while quiet_polls < _QUIET_POLLS and time.monotonic() < deadline:
        quiet_polls = 0 if _cpu_is_working() else quiet_polls + 1
        time.sleep(_POLL_SECONDS)
    return gpus_finished and quiet_polls == _QUIET_POLLS


def _cpu_is_working() -> bool:
    """Whether a thread that Python did not start is running, as XLA's do."""
    return bool(running_threads() - {thread.native_id for thread in threading.enumerate()})
