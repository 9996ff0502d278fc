"""The exceptions that nbprof raises, and the warnings and logs for when it must not raise."""

import os
import sys
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

from nbprof.launcher import rank
from nbprof.paths import without_home

_LONGEST_CAUSE = 200
_MOST_TASKS_NAMED = 3

T = TypeVar("T")


class Error(Exception):
    """Base class of every error that nbprof raises."""


class OptionError(Error, ValueError):
    """An option is unknown or has a bad value."""


class FormatError(Error):
    """A file cannot be read as a trace."""


class SaveError(Error):
    """A profile cannot be written to the path."""


class RecordingError(Error):
    """The request does not fit the state of the recording."""


class MonitorError(Error):
    """NVML gave no answer. The message is a sentence for the user."""


def warn(message: str) -> None:
    # Not warnings.warn: the user's filters could hide it or turn it into an exception.
    write(sys.stderr, f"nbprof: {message}\n")  # One write, because ranks share the stream.


def write(stream: TextIO | None, text: str) -> None:
    """Write to a stream that may be closed, full or broken, without raising."""
    with suppress(OSError, ValueError):
        if stream is None:
            return
        if id(stream) == id(sys.__stderr__):
            # Text that is stuck in its buffer would change the exit status, so go around that.
            stream.flush()
            with open(
                stream.fileno(), "w", encoding=stream.encoding, errors="replace", closefd=False
            ) as direct:
                direct.write(text)
        else:
            stream.write(text)
            stream.flush()


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """Hide warnings. After `catch_warnings`, those that the user has seen would show again."""
    filters: Any = warnings.filters
    ignore_all = ("ignore", None, Warning, None, 0)
    filters.insert(0, ignore_all)
    try:
        yield
    finally:
        filters[:] = [each for each in filters if each is not ignore_all]


def log_file(subject: str) -> Path | None:
    """Create a log in the folder that NBPROF_LOG names. Return None if it is unset or unusable."""
    folder = os.environ.get("NBPROF_LOG")
    if not folder:
        return None
    path = Path(folder, f"{subject}-rank{rank()}.log").expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        warn(f"cannot write to NBPROF_LOG ({error.strerror}), so there is no {subject} log.")
        return None
    return path


class Faults:
    """nbprof's own failures in one recording or one report, each as a warning of one line.

    A task says what was lost, as the words that follow "nbprof failed to".
    """

    def __init__(self) -> None:
        self._causes: dict[str, str] = {}

    @property
    def warnings(self) -> tuple[str, ...]:
        """One for each cause, however many tasks it stopped."""
        tasks_by_cause = defaultdict(list)
        for task, cause in list(self._causes.items()):  # Another thread may be adding one.
            tasks_by_cause[cause].append(task)
        return tuple(_warning(tasks, cause) for cause, tasks in tasks_by_cause.items())

    def add(self, task: str, fault: BaseException) -> None:
        """Note a fault and log its traceback, unless this task has failed before."""
        if task not in self._causes:
            self._causes[task] = _cause(fault)
            _log(task, fault)

    @contextmanager
    def contained(self, task: str) -> Iterator[None]:
        """Note a fault in the block, and carry on after it."""
        try:
            yield
        except Exception as fault:
            self.add(task, fault)

    def attempt(self, task: str, make: Callable[[], T], otherwise: T) -> T:
        """Return what `make` does, or note its fault and return `otherwise`."""
        with self.contained(task):
            return make()
        return otherwise


def logged(task: str, fault: BaseException) -> str:
    """Log a fault, and return the warning for the user."""
    _log(task, fault)
    return _warning([task], _cause(fault))


@contextmanager
def fault_warned(task: str) -> Iterator[None]:
    """Warn at once of a fault in the block, and carry on. For where no report could tell of it."""
    try:
        yield
    except Exception as fault:
        write(sys.stderr, f"{logged(task, fault)}\n")


def _log(task: str, fault: BaseException) -> None:
    if path := log_file("faults"):
        with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"Process {os.getpid()}, {time.ctime()}, failed to {task}\n")
            log.writelines(traceback.format_exception(fault))


def _cause(fault: BaseException) -> str:
    first_line = f"{type(fault).__name__}: {fault}".splitlines()[0].removesuffix(": ")
    return without_home(first_line)[:_LONGEST_CAUSE]


def _warning(tasks: Sequence[str], cause: str) -> str:
    named, others = tasks[:_MOST_TASKS_NAMED], tasks[_MOST_TASKS_NAMED:]
    more = f", and {len(others)} more" if others else ""
    return f"nbprof failed to {', to '.join(named)}{more} ({cause})."
