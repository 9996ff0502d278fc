"""Named spans that nbprof times itself: module calls, annotations, compiles and collections.

They never pass through Kineto, which mangles names and can crash on a range left open.
"""

from __future__ import annotations

import gc
import threading
from array import array
from typing import Any

from nbprof import clock
from nbprof.capture.lines.interrupts import starts_uninterrupted
from nbprof.model.roles import OWN_SPAN_NAMES, Role

_FIELDS = 4
_SHORTEST_COLLECTION_NS = 100_000
"""Young collections run all the time, and are too short to hold up a GPU."""


class SpanRecorder:
    def __init__(self) -> None:
        self.names: dict[tuple[str, Role | None], int] = {}
        """The number of each distinct name and role."""
        self.log = array("q")
        """For each finished span: its thread, name, start and end."""
        self._open: dict[object, tuple[int, int, int]] = {}

    def __len__(self) -> int:
        return len(self.log) // _FIELDS

    def open(
        self, key: object, thread_id: int, name: str, now_ns: int, role: Role | None = None
    ) -> None:
        self._open[key] = thread_id, self.names.setdefault((name, role), len(self.names)), now_ns

    def close(self, key: object, now_ns: int) -> None:
        if span := self._open.pop(key, None):
            self.log.fromlist([*span, now_ns])

    def add(self, thread_id: int, name: str, start_ns: int, end_ns: int, role: Role) -> None:
        name_index = self.names.setdefault((name, role), len(self.names))
        self.log.fromlist([thread_id, name_index, start_ns, end_ns])

    def close_all(self, now_ns: int) -> None:
        for key in list(self._open):
            self.close(key, now_ns)

    def clear(self) -> None:
        del self.log[:]


class CollectionTimer:
    """Adds a span for each run of Python's garbage collector, which stops every thread."""

    def __init__(self, spans: SpanRecorder) -> None:
        self._spans = spans
        label = OWN_SPAN_NAMES[Role.GARBAGE_COLLECTION], Role.GARBAGE_COLLECTION
        self._span = array("q", [0, spans.names.setdefault(label, len(spans.names)), 0, 0])
        self._readings = zip(
            iter(clock.now_ns, None), iter(threading.get_native_id, None), strict=True
        )

    def start(self) -> None:
        self._span[2] = clock.now_ns()
        gc.callbacks.append(self.on_collection)

    def stop(self) -> None:
        if self.on_collection in gc.callbacks:
            gc.callbacks.remove(self.on_collection)

    @starts_uninterrupted
    def on_collection(self, phase: str, _info: Any) -> None:
        # Python would drop an interrupt raised here, so this makes no call that could deliver one.
        span = self._span
        for now_ns, thread_id in self._readings:
            if phase == "start":
                span[2] = now_ns
            elif now_ns - span[2] >= _SHORTEST_COLLECTION_NS:
                span[0], span[3] = thread_id, now_ns
                self._spans.log += span
            return
