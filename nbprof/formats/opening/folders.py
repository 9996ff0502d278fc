"""Reading the newest run in a log folder, such as TensorBoard's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import Progress
from nbprof.formats.opening.detection import read_file, seems_a_trace
from nbprof.model.notes import Note
from nbprof.model.recording import Process, Recording
from nbprof.model.roles import COLLECTIVES
from nbprof.model.trace import Trace
from nbprof.units import counted, named_ranks

# PyTorch puts Unix time in the file's name, and XLA puts the date in its folder's.
_STAMP = re.compile(r"\.(\d{13,19})\.pt\.trace\.json|(\d{4}(?:_\d\d){5})")
_XLA_TRACE_SUFFIX = ".trace.json.gz"
_XLA_DUPLICATE = "perfetto_trace.json.gz"
_NAME_OF_A_PROFILE = re.compile(r"\.(?:trace\.json|xplane\.pb|nsys-rep|nbprof)(?:\.gz)?$")
_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,6})(?!\d).*\.(?:nbprof|json|sqlite|pb)(?:\.gz)?$")
_LONGEST_GAP_NS = 600 * 10**9


def read_folder(folder: Path, progress: Progress) -> Recording:
    files = _files_newest_first(folder)
    paths = [path for path in files if _rank_in_name(path) is not None or seems_a_trace(path)]
    # Files that are only named like profiles come last, for the sake of their error messages.
    paths = paths or [path for path in files if _NAME_OF_A_PROFILE.search(path.name)]
    failures: dict[Path, str] = {}
    readable = _each_readable(paths, failures, progress)
    newest = next(readable, None)
    if newest is None:
        causes = (f"{path.relative_to(folder)}: {cause}" for path, cause in failures.items())
        raise FormatError(next(causes, "there is no trace in this folder"))

    first = newest.processes[0]
    if not newest.is_job and first.trace.rank is not None:
        run = _Run(first)
        while not run.is_complete and (other := next(readable, None)):
            if not other.is_job:
                run.offer(other.processes[0])
        if len(run.ranks) > 1 or failures or (first.trace.world_size or 1) > 1:
            return _as_job(run, failures, len(paths))
    if len(paths) == 1:
        return newest
    which = "the newest that is readable" if failures else "the newest"
    return newest.with_warning(
        "other-runs",
        f"The folder holds {len(paths):,} traces, and this is only {which}. "
        "Load a file to see another.",
    )


def _each_readable(
    paths: list[Path], failures: dict[Path, str], progress: Progress
) -> Iterator[Recording]:
    for count, path in enumerate(paths):

        def share_of_all(done: int, total: int, count: int = count) -> None:
            progress(count * 100 + 100 * done // (total or 1), 100 * len(paths))

        try:
            recording = read_file(path, share_of_all)
        except (FormatError, OSError) as error:
            failures[path] = getattr(error, "strerror", None) or str(error)
            continue
        if recording.processes[0].trace.rank is None:
            recording = recording.with_each_trace(partial(replace, rank=_rank_in_name(path)))
        yield recording


def _as_job(run: _Run, failures: dict[Path, str], trace_count: int) -> Recording:
    """Join the ranks. The notes name no file, because file names often hold the host's name."""
    notes = []
    for path, cause in failures.items():
        rank = _rank_in_name(path)
        text = f"A file{'' if rank is None else f' for rank {rank}'} cannot be read: {cause}."
        notes.append(Note("file-unreadable", text, warning=True))
    if others := trace_count - len(run.ranks) - len(failures):
        text = (
            f"The folder holds more than one run. This is the newest, which leaves out "
            f"{counted(others, 'trace')}; nbprof.merge() joins any that you load yourself."
        )
        notes.append(Note("other-runs", text, warning=True))
    return Recording.of_ranks(run.ranks.values(), (*notes, *run.doubts))


def _files_newest_first(folder: Path) -> list[Path]:
    """List the files, by the time in their names if any, since copying resets file times."""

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


def _rank_in_name(path: Path) -> int | None:
    found = _RANK_IN_NAME.search(path.name)
    return int(found[1]) if found else None


class _Run:
    """The newest trace, and those that were recorded with it. Traces carry no id of their run."""

    def __init__(self, newest: Process) -> None:
        self.ranks = {newest.trace.rank or 0: newest}
        self._newest = newest.trace

    @property
    def is_complete(self) -> bool:
        return len(self.ranks) == self._newest.world_size

    def offer(self, process: Process) -> None:
        trace, newest = process.trace, self._newest
        if trace.rank is None or trace.rank in self.ranks:
            return
        is_same_size = len({trace.world_size, newest.world_size} - {None}) <= 1
        # Ranks that share a collective were necessarily recorded at the same time.
        must_overlap = _communicates(trace) and _communicates(newest)
        if is_same_size and self._gap_ns(trace) <= (0 if must_overlap else _LONGEST_GAP_NS):
            self.ranks[trace.rank] = process

    @property
    def doubts(self) -> list[Note]:
        apart = [rank for rank, each in self.ranks.items() if self._gap_ns(each.trace) > 0]
        text = (
            f"Rank {self._newest.rank} was not recorded at the same time as {named_ranks(apart)}, "
            "so they may be from different runs."
        )
        return [Note("ranks-apart", text, warning=True)] if apart else []

    def _gap_ns(self, trace: Trace) -> int:
        both = (trace, self._newest)
        return max(t.origin_ns for t in both) - min(t.origin_ns + t.wall_ns for t in both)


def _communicates(trace: Trace) -> bool:
    return bool(trace.events.has(*COLLECTIVES).any())
