"""How every result is printed and displayed."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbprof.errors import Error, logged

if TYPE_CHECKING:
    from nbprof.views.report.blocks import Report


class Displayable(ABC):
    """A result with a report. Its text stands in for HTML that fails, and a warning for its text.

    IPython would otherwise put our traceback under the user's cell, as if their code had failed.
    """

    def __init_subclass__(cls) -> None:
        # IPython prefers a class's own `__repr__` to a `_repr_pretty_` that it inherits.
        cls._repr_pretty_ = Displayable._repr_pretty_  # type: ignore[method-assign]

    @abstractmethod
    def _make_report(self) -> Report: ...

    @cached_property
    def _report(self) -> Report:
        return self._make_report()

    def __str__(self) -> str:
        try:
            from nbprof.views.render.text import render_text

            return render_text(self._report)
        except Error:
            raise
        except Exception as fault:
            return logged("write the report", fault)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._html_or_text(self._html)

    def _html(self) -> str:
        from nbprof.views.render.html import render_html

        return render_html(self._report)

    def _html_or_text(self, draw: Callable[[], str]) -> str:
        try:
            return draw()
        except Error:
            raise
        except Exception as fault:
            text = f"{logged('draw the report', fault)}\n\n{self}"
            return f"<pre>{html.escape(text)}</pre>"
