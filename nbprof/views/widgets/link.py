"""The kernel link: a widget that is never displayed, through which an output gets full detail."""

from __future__ import annotations

import uuid
from collections import deque

import traitlets

from nbprof.views.render.assets import script
from nbprof.views.timeline.parts import Timeline
from nbprof.views.widgets.detail import DetailWidget

MOST_LINKS = 4

_links: deque[Link] = deque()


class Link(DetailWidget):
    _esm = script("link")
    link_id = traitlets.Unicode().tag(sync=True)


def open_link(timeline: Timeline) -> str:
    """Open a link and return its id, for the output to find. Old links close, to bound memory."""
    _links.append(Link(timeline, link_id=uuid.uuid4().hex))
    while len(_links) > MOST_LINKS:
        oldest = _links.popleft()
        oldest.layout.close()
        oldest.close()
    return _links[-1].link_id
