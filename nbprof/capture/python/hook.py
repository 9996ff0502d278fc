"""What a hook reports, and to whom."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol, TypeAlias


def _ignore(_frame: FrameType) -> None:
    pass


class Watch(NamedTuple):
    """Callbacks for the calls of one library function. `leave` runs on an exception too."""

    enter: Callable[[FrameType], None] = _ignore
    leave: Callable[[FrameType], None] = _ignore


Watches: TypeAlias = Mapping[tuple[str, str], Watch]
"""By the end of a function's path, and its name."""


class Listener(Protocol):
    def is_user_file(self, filename: str) -> bool: ...

    def watches_in(self, filename: str) -> dict[str, Watch]:
        """The watched functions of a library file, by name."""

    def enter(self, code: CodeType, resumed_line: int | None) -> None: ...

    def line(self, code: CodeType, line: int) -> None: ...

    def leave(self, code: CodeType) -> None: ...


class Hook(Protocol):
    sees_lines: bool

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        """The functions that the interpreter calls."""

    def install(self, running: Sequence[FrameType]) -> bool:
        """Start reporting, in the user's frames that are already running too. False if taken."""

    def is_installed(self) -> bool:
        """Whether the hook is still in place. Only the installing thread may ask."""

    def remove(self) -> None: ...


def is_cell_body(code: CodeType) -> bool:
    """Say whether this is top-level code, which stays on its line while it awaits."""
    return not code.co_flags & CO_NEWLOCALS  # Not by name: IPython 7 renames a cell's code.
