"""Timing Python's garbage collector, which stops every thread."""

from __future__ import annotations

import gc
import threading
from typing import Any

from nbprof import clock
from nbprof.capture.span_recorder import SpanRecorder
from nbprof.model.markers import GC_SPAN

_SHORTEST_NS = 100_000
"""Young collections run all the time, and are too short to hold up a GPU."""


class GcLog:
    def __init__(self, spans: SpanRecorder) -> None:
        self._spans = spans
        self._began_ns = 0

    def start(self) -> None:
        self._began_ns = clock.now_ns()
        gc.callbacks.append(self.on_collection)

    def stop(self) -> None:
        if self.on_collection in gc.callbacks:
            gc.callbacks.remove(self.on_collection)

    def on_collection(self, phase: str, _info: Any) -> None:
        now_ns = clock.now_ns()
        if phase == "start":
            self._began_ns = now_ns
        elif now_ns - self._began_ns >= _SHORTEST_NS:
            self._spans.add(threading.get_native_id(), GC_SPAN, self._began_ns, now_ns)
