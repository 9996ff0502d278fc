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
from nbprof.formats.runs import Run, rank_in_name
from nbprof.formats.trace_json import read_trace_json
from nbprof.formats.xplane import is_xplane, read_xplane
from nbprof.model.job import Job
from nbprof.model.notes import Note
from nbprof.model.trace import Trace
from nbprof.units import counted

_SIGN_OF_TRACE_JSON = re.compile(rb'"(?:traceEvents|deviceProperties|ph)"\s*:')
_NAME_OF_A_PROFILE = re.compile(r"\.(?:trace\.json|xplane\.pb|nsys-rep|nbprof)(?:\.gz)?$")


def read_path(path: Path, progress: Progress = lambda done, total: None) -> Trace | Job:
    """Read a file, a pipe, or the newest run in a folder."""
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


def _read_file(path: Path, progress: Progress) -> Trace | Job:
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


def _reader_for(content: Content) -> Callable[[Content], Trace | Job] | None:
    if archive.is_archive(content.head):
        return _read_archive
    if content.head.startswith(b"SQLite format 3\0"):
        return read_nsight
    text = _text_head(content)
    if text.lstrip().startswith((b"{", b"[")) and not other_files.known_cause(text):
        return read_trace_json
    if is_xplane(content.head) or ".xplane.pb" in content.path.name:
        return read_xplane
    return None


def _text_head(content: Content) -> bytes:
    return b"".join(as_utf8([content.head], content.head))


def _read_archive(content: Content) -> Trace | Job:
    with content.as_plain_file() as path, path.open("rb") as file:
        return archive.read_archive(file, content.progress)


def _read_folder(folder: Path, progress: Progress) -> Trace | Job:
    files = files_newest_first(folder)
    paths = [path for path in files if rank_in_name(path) is not None or _seems_a_trace(path)]
    # Files that are only named like profiles come last, for the sake of their error messages.
    paths = paths or [path for path in files if _NAME_OF_A_PROFILE.search(path.name)]
    failures: dict[Path, str] = {}
    readable = _each_readable(paths, failures, progress)
    newest = next(readable, None)
    if newest is None:
        causes = (f"{path.relative_to(folder)}: {cause}" for path, cause in failures.items())
        raise FormatError(next(causes, "there is no trace in this folder"))

    if isinstance(newest, Trace) and newest.rank is not None:
        run = Run(newest)
        while not run.is_complete and (other := next(readable, None)):
            if isinstance(other, Trace):
                run.offer(other)
        if len(run.ranks) > 1 or failures or (newest.world_size or 1) > 1:
            return _as_job(run, failures, len(paths))
    if len(paths) == 1:
        return newest
    which = "the newest that is readable" if failures else "the newest"
    return _warned(
        newest,
        f"The folder holds {len(paths):,} traces, and this is only {which}. "
        "Load a file to see another.",
    )


def _each_readable(
    paths: list[Path], failures: dict[Path, str], progress: Progress
) -> Iterator[Trace | Job]:
    for count, path in enumerate(paths):

        def share_of_all(done: int, total: int, count: int = count) -> None:
            progress(count * 100 + 100 * done // (total or 1), 100 * len(paths))

        try:
            trace = _read_file(path, share_of_all)
        except (FormatError, OSError) as error:
            failures[path] = getattr(error, "strerror", None) or str(error)
            continue
        if isinstance(trace, Trace) and trace.rank is None:
            trace = dataclasses.replace(trace, rank=rank_in_name(path))
        yield trace


def _as_job(run: Run, failures: dict[Path, str], trace_count: int) -> Job:
    """The notes name no file, because profilers put the host's name in theirs."""
    texts = []
    for path, cause in failures.items():
        rank = rank_in_name(path)
        texts.append(f"A file{f' for rank {rank}' * (rank is not None)} cannot be read: {cause}.")
    if others := trace_count - len(run.ranks) - len(failures):
        texts.append(
            f"The folder holds more than one run. This is the newest, which leaves out "
            f"{counted(others, 'trace')}; nbprof.merge() joins any that you load yourself."
        )
    notes = (*(Note(text, warning=True) for text in texts), *run.doubts)
    return Job(tuple(run.ranks[rank] for rank in sorted(run.ranks)), notes=notes)


def _seems_a_trace(path: Path) -> bool:
    try:
        content = Content(path, lambda done, total: None)
    except (FormatError, OSError):
        return False
    reader = _reader_for(content)
    if reader is read_xplane:  # Its JSON twin, which needs no JAX, stands for it.
        return not any(path.parent.glob("*.trace.json.gz"))
    if reader is read_trace_json:
        return _SIGN_OF_TRACE_JSON.search(_text_head(content)) is not None
    return reader is not None and (reader is not read_nsight or b"StringIds" in content.head)


def _warned(trace: Trace | Job, text: str) -> Trace | Job:
    return dataclasses.replace(trace, notes=(Note(text, warning=True), *trace.notes))
