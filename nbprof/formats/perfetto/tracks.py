"""Placing spans on the processes and threads of a trace viewer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from nbprof.model.columns import Ints
from nbprof.model.trace import Trace

_HOST_PID = 1
_FIRST_GPU_PID = 1000
_IDS_A_RANK = 100_000


class Tracks:
    def __init__(self, trace: Trace, position: int | None) -> None:
        """`position` is the trace's index among the ranks of a job."""
        self._trace = trace
        self._prefix = "" if position is None else f"Rank {trace.rank} "
        self._first_id = (position or 0) * _IDS_A_RANK
        self._tids = count(self.pid(None) + 1)  # Perfetto takes tid == pid for a main thread.
        self._threads: list[tuple[int | None, int, str]] = []

    def pid(self, device: int | None) -> int:
        return self._first_id + (_HOST_PID if device is None else _FIRST_GPU_PID + device)

    def place(self, title: str, lane: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
        """A tid for each span. `title` names the host's tracks."""
        tid = np.empty(len(lane), np.int64)
        order = np.lexsort((-end_ns, start_ns, lane))
        for rows in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1):
            if not len(rows):
                continue
            owner = self._trace.lanes[lane[rows[0]]]
            name = f"{title if owner.device is None else 'stream'} {owner.id}"
            layer = np.fromiter(_layers(start_ns[rows].tolist(), end_ns[rows].tolist()), np.int64)
            names = [name] + [f"{name} (overlapping)"] * int(layer.max())
            tid[rows] = np.array([self._new_thread(owner.device, each) for each in names])[layer]
        return tid

    def labels(self, devices: set[int]) -> Iterator[dict[str, Any]]:
        """Metadata events for the tracks so far, and for further devices that have none."""
        devices = devices | {device for device, _, _ in self._threads if device is not None}
        for device in (None, *sorted(devices)):
            pid = self.pid(device)
            name = "Host"
            if device is not None:
                name = f"GPU {device} {self._trace.devices.info_of(device).name or ''}".strip()
            yield _label("process_name", pid, 0, name=self._prefix + name)
            yield _label("process_sort_index", pid, 0, sort_index=pid)
        for device, tid, name in self._threads:
            yield _label("thread_name", self.pid(device), tid, name=name)
            yield _label("thread_sort_index", self.pid(device), tid, sort_index=tid)

    def _new_thread(self, device: int | None, name: str) -> int:
        tid = next(self._tids)
        self._threads.append((device, tid, name))
        return tid


def _label(kind: str, pid: int, tid: int, **args: object) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}


def _layers(starts_ns: list[int], ends_ns: list[int]) -> Iterator[int]:
    """Give each span the first layer in which it nests, since viewers drop spans that cross.

    The spans must be ordered by start, longest first.
    """
    layers: list[list[int]] = []
    for start_ns, end_ns in zip(starts_ns, ends_ns, strict=True):
        for layer, open_ends_ns in enumerate(layers):
            while open_ends_ns and open_ends_ns[-1] <= start_ns:
                open_ends_ns.pop()
            if not open_ends_ns or end_ns <= open_ends_ns[-1]:
                open_ends_ns.append(end_ns)
                yield layer
                break
        else:
            layers.append([end_ns])
            yield len(layers) - 1
