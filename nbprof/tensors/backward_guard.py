"""Reading what a backward pass changes, at a moment when no thread is in one.

A backward pass frees saved tensors and replaces gradients without the GIL. Reading one just then
can abort the process. So can reading a gradient that another thread is setting to None.
"""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Iterator
from itertools import compress
from types import FrameType
from typing import Any, TypeVar

from nbprof.tensors import private

T = TypeVar("T")


class BackwardIsRunning(Exception):
    """Some thread is in a backward pass or may be freeing gradients, so nothing was read."""


def read_safely(torch: Any, reads: Iterator[T]) -> list[T]:
    """Consume `reads`, which must run no Python code: build it from `map` and C functions."""
    if private.is_inside_backward(torch):
        raise BackwardIsRunning
    while True:
        frames = sys._current_frames()
        try:
            own = threading.get_ident()
            if any(_is_in_backward(frame) for thread, frame in frames.items() if thread != own):
                raise BackwardIsRunning
            # A thread may have started a pass since. So check that each is in the frame that it
            # was in, and read, in one call into C, during which no other thread gets the GIL.
            is_unchanged = map(frames.__eq__, map(operator.call, [sys._current_frames]))
            for found in map(list, compress([reads], is_unchanged)):
                return found
        finally:
            frames.clear()  # It holds this frame, which holds it.


def _is_in_backward(frame: FrameType | None) -> bool:
    if frame and "grad" in frame.f_code.co_names:  # It may be in the middle of `p.grad = None`.
        return True
    while frame and frame.f_code.co_name != private.ENGINE_RUN:
        frame = frame.f_back
    return frame is not None
