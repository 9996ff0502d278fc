"""How every result is printed and displayed."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from typing import Any

from nbprof.errors import Error, logged


class Displayable(ABC):
    """A result with a report. Its text stands in for HTML that fails, and a warning for its text.

    IPython would otherwise put our traceback under the user's cell, as if their code had failed.
    """

    def __init_subclass__(cls) -> None:
        # IPython prefers a class's own `__repr__` to a `_repr_pretty_` that it inherits.
        cls._repr_pretty_ = Displayable._repr_pretty_  # type: ignore[method-assign]

    @abstractmethod
    def _text(self) -> str: ...

    @abstractmethod
    def _html(self) -> str: ...

    def __str__(self) -> str:
        try:
            return self._text()
        except Error:
            raise
        except Exception as fault:
            return logged("write the report", fault)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        try:
            return self._html()
        except Error:
            raise
        except Exception as fault:
            text = f"{logged('draw the report', fault)}\n\n{self}"
            return f"<pre>{html.escape(text)}</pre>"
