"""Reading the newest run in a log folder, such as TensorBoard's."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats import limits
from nbprof.formats.content import Progress
from nbprof.formats.readers import read_file, seems_a_trace, warned
from nbprof.formats.runs import Run, rank_in_name
from nbprof.model.job import Job
from nbprof.model.notes import Note
from nbprof.model.trace import Trace
from nbprof.units import counted

# PyTorch puts Unix time in the file's name, and XLA puts the date in its folder's.
_STAMP = re.compile(r"\.(\d{13,19})\.pt\.trace\.json|(\d{4}(?:_\d\d){5})")
_XLA_TRACE_SUFFIX = ".trace.json.gz"
_XLA_DUPLICATE = "perfetto_trace.json.gz"
_NAME_OF_A_PROFILE = re.compile(r"\.(?:trace\.json|xplane\.pb|nsys-rep|nbprof)(?:\.gz)?$")


def read_folder(folder: Path, progress: Progress) -> Trace | Job:
    files = _files_newest_first(folder)
    paths = [path for path in files if rank_in_name(path) is not None or seems_a_trace(path)]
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
    return warned(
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
            trace = read_file(path, share_of_all)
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


def _files_newest_first(folder: Path) -> list[Path]:
    """Copying resets modification times, so a time in the name counts for more."""

    def age(path: Path) -> tuple[str, int, Path]:
        found = _STAMP.search(path.relative_to(folder).as_posix())
        stamp = (found[1] or found[2]).ljust(19, "0") if found else ""
        return stamp, path.stat().st_mtime_ns, path

    return sorted(_files(folder), key=age, reverse=True)


def _files(folder: Path) -> Iterator[Path]:
    entries = 0
    for parent, folders, names in os.walk(folder):
        entries += len(folders) + len(names)
        if entries > limits.MOST_FOLDER_ENTRIES:
            raise FormatError(
                f"it holds over {limits.MOST_FOLDER_ENTRIES:,} files, which is the limit; "
                "name the trace, or a folder nearer to it"
            )
        folders[:] = [name for name in folders if not name.startswith(".")]
        if _XLA_DUPLICATE in names and any(name.endswith(_XLA_TRACE_SUFFIX) for name in names):
            names.remove(_XLA_DUPLICATE)
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)
