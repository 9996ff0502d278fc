"""Serving a timeline's full detail to the browser."""

from __future__ import annotations

from typing import Any

import anywidget

from nbprof.views.timeline.codec import encode
from nbprof.views.timeline.parts import Timeline


class DetailWidget(anywidget.AnyWidget):
    """Sends the full timeline on request, not as widget state, which a notebook would save."""

    def __init__(self, timeline: Timeline | None, **traits: Any) -> None:
        super().__init__(**traits)
        self._detail: Timeline | bytes | None = timeline
        self.on_msg(self._reply)

    def close(self) -> None:
        self._detail = None
        super().close()

    def _reply(self, _widget: object, request: object, _buffers: object) -> None:
        if request != {"type": "detail"} or self._detail is None:
            return
        if isinstance(self._detail, Timeline):
            self._detail = encode(self._detail)
        self.send(request, [self._detail])
