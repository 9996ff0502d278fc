"""Named spans that nbprof times itself: module calls, annotations, compiles and collections.

They never pass through Kineto, which mangles names and can crash on a range left open.
"""

from __future__ import annotations

from array import array

_FIELDS = 4


class SpanRecorder:
    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.log = array("q")
        """For each finished span: its thread, name, start and end."""
        self._open: dict[object, tuple[int, int, int]] = {}

    def __len__(self) -> int:
        return len(self.log) // _FIELDS

    def open(self, key: object, thread_id: int, name: str, now_ns: int) -> None:
        self._open[key] = thread_id, self.names.setdefault(name, len(self.names)), now_ns

    def close(self, key: object, now_ns: int) -> None:
        if span := self._open.pop(key, None):
            self.log.fromlist([*span, now_ns])

    def add(self, thread_id: int, name: str, start_ns: int, end_ns: int) -> None:
        name_index = self.names.setdefault(name, len(self.names))
        self.log.fromlist([thread_id, name_index, start_ns, end_ns])

    def close_all(self, now_ns: int) -> None:
        for key in list(self._open):
            self.close(key, now_ns)

    def clear(self) -> None:
        del self.log[:]
