"""The devices' readings as a live ipywidget."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import traitlets

from nbprof.shell import cell_is_running
from nbprof.views.render.assets import script
from nbprof.views.widgets.fallback import FallbackWidget

_PERIOD_SECONDS = 1
_RETRY_SECONDS = 10
"""The wait after a failed read, since each try can hold up a recording's start."""
_PATIENCE_PERIODS = 10
"""How long an idle kernel waits to hear of a first view."""
_FALLBACK = "<p>The live view of the GPUs needs a running kernel. Run the cell again to see it.</p>"


class DevicesWidget(FallbackWidget):
    """Shows the devices, and updates `reading` each second while a view of it may be on screen.

    Messages from the browser can wait behind every cell that is queued. So a thread pushes the
    updates, starts before any view is heard from, and believes "off screen" only between cells.
    """

    _esm = script("devices")
    reading: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)

    def __init__(self, read: Callable[[], dict[str, Any]]) -> None:
        self._read = read
        self._is_on_screen: dict[str, bool] = {}
        self._stop = threading.Event()
        super().__init__(_FALLBACK, reading={**read(), "number": 0})
        self.on_msg(self._follow_views)
        self._start()

    def __repr__(self) -> str:
        return "<nbprof widget: live readings of the GPUs>"

    def close(self) -> None:
        self._stop.set()
        super().close()

    def _follow_views(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        views = {**self._is_on_screen, message["view"]: message["place"] == "on screen"}
        if message["place"] == "gone":
            del views[message["view"]]
        self._is_on_screen = views
        self._stop.set()
        if views:
            self._start()

    def _start(self) -> None:
        self._stop = stop = threading.Event()
        threading.Thread(target=self._push, args=[stop], name="nbprof-devices", daemon=True).start()

    def _push(self, stop: threading.Event) -> None:
        views, idle_periods = self._is_on_screen, 0
        while not stop.is_set() and (views or idle_periods < _PATIENCE_PERIODS):
            idle_periods = 0 if cell_is_running() else idle_periods + 1
            if not idle_periods or not views or any(views.values()):
                self.reading = {**self._read(), "number": self.reading["number"] + 1}
            stop.wait(_RETRY_SECONDS if self.reading["problem"] else _PERIOD_SECONDS)
