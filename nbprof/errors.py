"""The exceptions that nbprof raises, and how it speaks when raising would cost the user a run."""

import sys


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
    print(f"nbprof: {message}\n", end="", file=sys.stderr, flush=True)  # One write: ranks share it.
