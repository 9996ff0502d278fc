"""What a notebook shows in place of a widget that has lost its kernel."""

from __future__ import annotations

from typing import Any

import anywidget
from IPython.display import display

_MARK = "nbprof-widget"
_OUTPUT = ".jp-OutputArea-child"
_LOST = f"{_OUTPUT}:not(:has(.{_MARK}))"
_STYLE = f"""<style>
{_LOST}:has(+ {_OUTPUT} .nbprof-fallback) {{ display: none !important }}
{_LOST} + {_OUTPUT} .nbprof-fallback {{ display: block !important }}
</style>"""


class FallbackWidget(anywidget.AnyWidget):
    """A widget that is displayed with static HTML to stand in for it.

    A front end with no widgets takes the HTML in the widget's own output. JupyterLab ignores that
    and shows "model not found", so a second, hidden output replaces a first that drew nothing.
    """

    def __init__(self, fallback_html: str, **traits: Any) -> None:
        super().__init__(**traits)
        self._fallback_html = fallback_html
        self.add_class(_MARK)

    def _ipython_display_(self, **_options: Any) -> None:
        data, metadata = self._repr_mimebundle_() or ({}, {})
        own = f'<div class="{_MARK}">{self._fallback_html}</div>'
        spare = f'<div class="nbprof-fallback" style="display:none">{self._fallback_html}</div>'
        display({**data, "text/plain": repr(self), "text/html": own}, metadata=metadata, raw=True)
        display({"text/plain": "", "text/html": _STYLE + spare}, raw=True)
