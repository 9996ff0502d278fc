"""What the controller needs from a framework. A back end uses the one that the user imported."""

from __future__ import annotations

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from nbprof.capture.backends.budget import Budget
from nbprof.capture.lines.clock_marks import ClockMarks
from nbprof.capture.lines.hook import Watches
from nbprof.capture.lines.line_recorder import LineRecorder
from nbprof.capture.logs import Logs
from nbprof.errors import warn
from nbprof.gpu import driver
from nbprof.model.facts import Facts
from nbprof.model.notes import Note
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_POLL_SECONDS = 0.05


class WaitReason(NamedTuple):
    """Why tracing cannot start yet, in words for either outcome."""

    if_never: str
    """A clause that follows "nothing was traced, because"."""
    if_late: str
    """A clause that follows "operators were traced from 2 s,"."""
    may_end_at_any_line: bool = False
    """Whether the wait can end with no slow import or library load first."""


class Requests(NamedTuple):
    """All that a back end can ask of the recording, besides writing to its logs."""

    boundary: Callable[..., None]
    """Offer a checkpoint, which is taken if it is due or if `at_once` is given."""
    this_thread: Callable[[], LineRecorder | None]
    """Return the calling thread's log of lines, if the thread is being followed."""
    hook_callbacks: Callable[[], list[Callable[..., Any]]]
    """List our functions that the interpreter calls in the middle of the user's code."""
    step_aside: Callable[[str], bool]
    """Make way for the user's profiler of this framework, and say whether that succeeded."""


class Session(ABC):
    """One run of a framework's profiler. Times are on nbprof's clock."""

    budget: Budget

    def __init__(self, options: Options) -> None:
        self.options = options
        self.on_gpu = False
        self.start_ns = 0
        self.stop_ns = 0
        """Host events after this are nbprof's own."""
        self.clock_marks: ClockMarks | None = None
        self.count_operators: Callable[[], int] | None = None
        self.notes: list[Note] = []

    @abstractmethod
    def stop(self, interrupts: Sized) -> None:
        """Wait for outstanding work, and stop. Only the thread that started may call this."""

    @abstractmethod
    def abandon(self, in_forked_child: bool) -> None:
        """Discard the trace, where the thread that started no longer exists."""

    @abstractmethod
    def read(self) -> Trace | None:
        """Return what was traced, once, or None if the stop failed.

        It is on the framework's clock, and its threads have their native ids.
        """

    def discard(self) -> None:  # noqa: B027
        """Close whatever a stop has left open for `read`."""

    def warn(self, code: str, text: str) -> None:
        self.notes.append(Note(code, text, warning=True))


class Backend(ABC):
    """A framework, for the length of one recording, whether or not it is the one traced."""

    name: ClassVar[str]
    module: ClassVar[str]
    starts_with_contexts: ClassVar[bool]
    """Whether the framework creates its contexts before tracing can start, with no work in them."""
    traces_one_thread: ClassVar[bool] = False
    """Whether other threads are traced only with --threads."""

    def __init__(self, options: Options, logs: Logs, requests: Requests):
        self.options, self.logs, self.requests = options, logs, requests
        self.keeps_tensors = False
        """Whether recording shapes has made the framework keep tensors alive."""
        self.has_started_processes = False

    @property
    @abstractmethod
    def is_imported(self) -> bool: ...

    @property
    @abstractmethod
    def priority(self) -> int:
        """Of the back ends that are ready, the one with the highest priority is traced."""

    @abstractmethod
    def watches(self) -> Watches:
        """Return the framework's functions whose calls the tracker should report."""

    @abstractmethod
    def reason_to_wait(self) -> WaitReason | None:
        """Say why starting now would change something, without changing anything."""

    @abstractmethod
    def can_switch_now(self) -> bool:
        """Say whether the profiler may start or stop on this thread at this moment."""

    @abstractmethod
    def start_session(self, interrupts: Sized) -> Session:
        """Start the framework's profiler. `interrupts` grows with each one that is held back."""

    @abstractmethod
    def place_in_job(self) -> tuple[int, int] | None:
        """Return this process's rank and the number of ranks, if the framework knows them."""

    def open(self) -> None:  # noqa: B027
        """Start whatever must last for the whole recording. The tracker is already running."""

    def after_tracing(self) -> None:  # noqa: B027
        """Stop whatever serves only the trace, which has ended, whichever back end took it."""

    def watch_steps(self) -> bool:
        """Go on logging the signs of steps with no hook, and say whether all will be seen."""
        return True

    def completed(self, trace: Trace, start_ns: int, end_ns: int) -> Trace:
        """Add what the back end saw by itself while tracing, between these times."""
        return trace

    def with_facts(self, facts: Facts) -> Facts:
        """Add what the program said of itself, whether or not it was traced."""
        return facts

    def close(self) -> None:  # noqa: B027
        """Undo `open`, which may not have been called."""

    def devices_with_context(self) -> list[int]:
        return driver.devices_with_context()

    def _after_starting(self, _frame: FrameType) -> None:
        if not self.logs.is_tracing:
            self.requests.boundary(at_once=True)

    def _make_way(self, _frame: FrameType) -> None:
        """The user starts this framework's profiler. Make way, whichever one is traced."""
        self.requests.step_aside(self.name)


def has_been_imported(name: str, attribute: str) -> bool:
    module = sys.modules.get(name)
    is_importing = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return not is_importing and hasattr(module, attribute)


def wait_for_gpus() -> bool:
    """Wait for each one that has a context, and say whether all have finished."""
    cuda = driver.loaded_driver()
    finished = [cuda.wait_for(gpu) for gpu in driver.devices_with_context() if cuda]
    return all(finished)


def wait_in_background(wait: Callable[[], bool], interrupts: Sized, patience: int) -> bool:
    """Return the result of `wait`, or False once more than `patience` interrupts have come."""
    results: list[bool] = []
    # A wait inside the driver cannot be interrupted, and a kernel may never end.
    waiter = threading.Thread(
        target=lambda: results.append(wait()), name="nbprof-device-wait", daemon=True
    )
    waiter.start()
    has_explained = False
    while waiter.is_alive() and len(interrupts) <= patience:
        if interrupts and not has_explained:
            warn("waiting for the GPU to finish its work; interrupt again to give up on that.")
            has_explained = True
        waiter.join(_POLL_SECONDS)
    return any(results)
