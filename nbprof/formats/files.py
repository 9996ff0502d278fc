"""Opening a trace by its content, whatever it is called."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats import archive, other_files
from nbprof.formats.content import Content, Progress, as_utf8, blocks_of, spooled
from nbprof.formats.folders import files_newest_first
from nbprof.formats.nsight import read_nsight
from nbprof.formats.trace_json import read_trace_json
from nbprof.model.notes import Note
from nbprof.model.trace import Trace

_SIGN_OF_TRACE_JSON = re.compile(rb'"(?:traceEvents|deviceProperties|ph)"\s*:')
_NAME_OF_A_PROFILE = re.compile(r"\.(?:trace\.json|xplane\.pb|nsys-rep|nbprof)(?:\.gz)?$")


def read_path(path: Path, progress: Progress = lambda done, total: None) -> Trace:
    """Read a file, a pipe, or the newest trace in a folder."""
    with _failures_explained(path):
        if path.is_dir():
            return _read_folder(path, progress)
        if path.is_fifo():
            with path.open("rb") as pipe, spooled(blocks_of(pipe)) as copy:
                return _read_file(copy, progress)
        if path.is_char_device():
            raise FormatError("it is a device, not a file")
        return _read_file(path, progress)


@contextmanager
def _failures_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FormatError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FormatError(f"cannot read {path}: {cause}") from None
    except MemoryError:
        raise FormatError(f"cannot read {path}: there is not enough memory") from None


def _read_file(path: Path, progress: Progress) -> Trace:
    content = Content(path, progress)
    reader = _reader_for(content)
    if reader is None:
        raise FormatError(other_files.describe(content.head, path))
    trace = reader(content)
    if content.is_damaged:
        return _warned(
            trace, "The file's compression is damaged, so events may be wrong or missing."
        )
    return trace


def _reader_for(content: Content) -> Callable[[Content], Trace] | None:
    if archive.is_archive(content.head):
        return _read_archive
    if content.head.startswith(b"SQLite format 3\0"):
        return read_nsight
    text = _text_head(content)
    if text.lstrip().startswith((b"{", b"[")) and not other_files.known_cause(text):
        return read_trace_json
    return None


def _text_head(content: Content) -> bytes:
    return b"".join(as_utf8([content.head], content.head))


def _read_archive(content: Content) -> Trace:
    with content.as_plain_file() as path, path.open("rb") as file:
        return archive.read_archive(file, content.progress)


def _read_folder(folder: Path, progress: Progress) -> Trace:
    files = files_newest_first(folder)
    traces = [path for path in files if _seems_a_trace(path)]
    failures = []
    # Files that are only named like profiles come last, for the sake of their error messages.
    for path in traces or [path for path in files if _NAME_OF_A_PROFILE.search(path.name)]:
        try:
            trace = _read_file(path, progress)
        except (FormatError, OSError) as error:
            failures.append(f"{path.relative_to(folder)}: {error}")
            continue
        if len(traces) == 1:
            return trace
        # The note names no file, because profilers put the host's name in theirs.
        which = "the newest that is readable" if failures else "the newest"
        return _warned(
            trace,
            f"The folder holds {len(traces):,} traces, and this is only {which}. "
            "Load a file to see another.",
        )
    raise FormatError(failures[0] if failures else "there is no trace in this folder")


def _seems_a_trace(path: Path) -> bool:
    try:
        content = Content(path, lambda done, total: None)
    except (FormatError, OSError):
        return False
    reader = _reader_for(content)
    if reader is read_trace_json:
        return _SIGN_OF_TRACE_JSON.search(_text_head(content)) is not None
    return reader is not None and (reader is not read_nsight or b"StringIds" in content.head)


def _warned(trace: Trace, text: str) -> Trace:
    return dataclasses.replace(trace, notes=(Note(text, warning=True), *trace.notes))
