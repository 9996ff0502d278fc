"""The devices' readings as a live ipywidget."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from nbprof.model.plain import plain
from nbprof.model.state import Snapshot
from nbprof.views.assets import script

_PERIOD_SECONDS = 1


class DevicesWidget(anywidget.AnyWidget):
    """Shows the devices, and updates `reading` each second while a view of it is on screen.

    A thread pushes the updates, because a request from the browser would wait for the running cell.
    """

    _esm = script("devices")
    reading: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)

    def __init__(self, first: Snapshot, read: Callable[[], Snapshot]) -> None:
        self._read = read
        self._viewers: set[str] = set()
        self._stop = threading.Event()
        super().__init__(reading=_as_reading(first, 0))
        self.on_msg(self._follow_viewers)

    def __repr__(self) -> str:
        return f"<nbprof widget: {len(self.reading['devices'])} devices, live>"

    def close(self) -> None:
        self._stop.set()
        super().close()

    def _follow_viewers(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        was_watched = bool(self._viewers)
        (self._viewers.add if message["visible"] else self._viewers.discard)(message["viewer"])
        if not self._viewers:
            self._stop.set()
        elif not was_watched:
            self._stop = threading.Event()
            threading.Thread(target=self._push, args=[self._stop], daemon=True).start()

    def _push(self, stop: threading.Event) -> None:
        while not stop.wait(_PERIOD_SECONDS):
            self.reading = _as_reading(self._read(), self.reading["number"] + 1)


def _as_reading(snapshot: Snapshot, number: int) -> dict[str, Any]:
    """Convert a snapshot for the browser. `number` makes even an equal reading count as new."""
    return {"number": number, "devices": plain(snapshot.devices), "notes": plain(snapshot.notes)}
