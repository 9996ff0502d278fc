"""What a hook reports, and to whom."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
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


class HotCode(NamedTuple):
    """Code that runs too often to be worth reporting, and the frame that keeps running it."""

    owner: FrameType
    offsets: frozenset[int]
    """Where the hot lines of the owner's loop begin, in its bytecode."""
    functions: Collection[CodeType]
    """What those lines call. Nothing in these is reported."""


class Listener(Protocol):
    def is_user_code(self, code: CodeType) -> bool: ...

    def watches_in(self, filename: str) -> dict[str, Watch]:
        """Return the watched functions of a library file, by name."""

    def line(self, frame: FrameType, offset: int) -> None:
        """Hear that a line begins, at this offset in the frame's bytecode."""

    def resume(self, frame: FrameType) -> None:
        """Hear that a generator or a coroutine carries on in the middle of a line."""

    def leave(self, frame: FrameType) -> None: ...

    def caught(self, error: BaseException) -> None:
        """Deal with an exception in a callback, which must return straight afterwards."""


class Hook(Protocol):
    sees_lines: bool
    muted_cost_ns: int
    """What the callbacks of muted code have cost."""

    @property
    def calls(self) -> int:
        """How many calls of library functions have cost a callback."""

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        """The functions that the interpreter calls."""

    def install(self, running: Sequence[FrameType]) -> bool:
        """Start reporting, in the user's frames that are already running too. False if taken."""

    def is_installed(self) -> bool:
        """Say whether the hook is still in place. Only the installing thread may ask."""

    def mute(self, hot: HotCode, running: Sequence[FrameType]) -> None:
        """Stop reporting this code."""

    def unmute(self, running: Sequence[FrameType]) -> None: ...

    def remove(self) -> None: ...
