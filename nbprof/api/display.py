"""How every result is printed and displayed."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from nbprof.errors import Error, logged


class Displayable(ABC):
    """A result with a report. If drawing that fails, one line of warning takes its place.

    IPython would otherwise put our traceback under the user's cell, as if their code had failed.
    """

    @abstractmethod
    def _text(self) -> str: ...

    @abstractmethod
    def _html(self) -> str: ...

    def __str__(self) -> str:
        return _drawn(self._text, str)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return _drawn(self._html, lambda warning: f"<p>{html.escape(warning)}</p>")


def _drawn(draw: Callable[[], str], from_warning: Callable[[str], str]) -> str:
    try:
        return draw()
    except Error:
        raise
    except Exception as fault:
        return from_warning(f"{logged('draw this report', fault)} The result itself is not lost.")
