"""What the recorder needs from a framework. Each back end uses the one that the user imported."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, NamedTuple, Protocol

from nbprof.capture.budget import Budget
from nbprof.capture.clock_marks import ClockMarks
from nbprof.capture.span_recorder import SpanRecorder
from nbprof.model.markers import Compile
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace


class Obstacle(NamedTuple):
    """What tracing waits for."""

    reason: str
    """If it never comes: a clause that follows "because"."""
    moment: str
    """If it does: a clause that says when."""
    is_imminent: bool = False
    """Whether it could end at any line, with no slow import or library load first."""


class Session(ABC):
    """One run of a framework's profiler. Times are on nbprof's clock."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.on_gpu = False
        self.start_ns = 0
        self.stop_ns = 0
        """Host events after this are nbprof's own."""
        self.clock_marks: ClockMarks | None = None
        self.notes: list[Note] = []
        self.compiles: list[Compile] = []

    @abstractmethod
    def start(self, before_another_starts: Callable[[], None], interrupts: Sized) -> Budget:
        """The callback makes room for a profiler of the user's."""

    @abstractmethod
    def stop(self, interrupts: Sized) -> None:
        """Wait for outstanding work, and stop. Only the thread that started may call this."""

    @abstractmethod
    def abandon(self, in_forked_child: bool) -> None:
        """Let go where the thread that started no longer exists."""

    @abstractmethod
    def read(self) -> Trace | None:
        """What was traced, once, or None if the stop failed.

        It is on the framework's clock, and its threads have their native ids.
        """

    def warn(self, text: str) -> None:
        self.notes.append(Note(text, warning=True))


class Backend(Protocol):
    name: str
    module: str
    starts_with_contexts: bool
    """Whether the framework creates its contexts before tracing can start, with no work in them."""

    @property
    def is_imported(self) -> bool: ...

    def find_obstacle(self) -> Obstacle | None:
        """Why starting now would change something. Asking changes nothing."""

    def can_switch_now(self) -> bool:
        """Whether the profiler may start or stop on this thread at this moment."""

    def new_session(self, options: Options, spans: SpanRecorder) -> Session: ...
