"""Loading and saving profiles. A path can be checked without importing numpy."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

from nbprof.api.progress import progress_bar
from nbprof.errors import OptionError, SaveError, fault_warned, logged, warn
from nbprof.formats.io.atomic import check_replaceable, replacing

if TYPE_CHECKING:
    from nbprof.analysis.recording import Analysis
    from nbprof.model.recording import Recording

AnyPath: TypeAlias = str | os.PathLike[str]
Writer: TypeAlias = Callable[["Analysis", IO[bytes]], None]

_GZIP_LEVEL = 4
_PATIENCE_SECONDS = 1
_SPARE_FOLDERS = ("/var/tmp", "/dev/shm")


def _write_archive(analysis: Analysis, file: IO[bytes]) -> None:
    from nbprof.formats.native.archive import write_archive

    write_archive(analysis.for_saving(), file)


def _write_perfetto(analysis: Analysis, file: IO[bytes]) -> None:
    from nbprof.formats.perfetto.writer import write_perfetto

    write_perfetto(analysis.for_saving(), file)


def _write_gzipped_perfetto(analysis: Analysis, file: IO[bytes]) -> None:
    from gzip import GzipFile

    with GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as compressed:
        _write_perfetto(analysis, compressed)  # type: ignore[arg-type]


def _write_page(analysis: Analysis, file: IO[bytes]) -> None:
    from nbprof.views.render.page import render_page

    file.write(render_page(analysis).encode(errors="replace"))


WRITERS: dict[str, Writer] = {
    ".nbprof": _write_archive,
    ".html": _write_page,
    ".json": _write_perfetto,
    ".json.gz": _write_gzipped_perfetto,
}


def read(path: AnyPath) -> Recording:
    from nbprof.analysis.job.clocks import aligned
    from nbprof.formats.opening.files import read_path

    source = _as_path(path)
    with progress_bar("Reading the trace", _PATIENCE_SECONDS) as progress:
        return aligned(read_path(source, progress))


def check_destination(path: AnyPath) -> Path:
    """Raise now if saving there would fail, and return the absolute path.

    That path stays right if the working folder changes. If it names a folder, that is created.
    """
    destination = _as_path(path).absolute()
    with _failures_explained(path):
        if _names_a_folder(path):
            destination.mkdir(parents=True, exist_ok=True)
            check_replaceable(destination / _file_name(None))
        else:
            _writer_for(_as_path(path))
            check_replaceable(_real(destination))
    return destination


def save(analysis: Analysis, path: AnyPath) -> None:
    destination = _as_path(path)
    if _names_a_folder(path):
        folder = check_destination(path)
        for part in analysis.of_each_process():
            save(part, folder / _file_name(part.recording.processes[0].trace.rank))
        return
    write = _writer_for(destination)
    with _failures_explained(path), replacing(_real(destination)) as file:
        write(analysis, file)


def save_or_rescue(analysis: Analysis, path: Path) -> None:
    """Save a recording that has just ended. On failure, try other folders and warn, not raise."""
    try:
        save(analysis, path)
    except Exception as error:
        problem = f"{error}." if isinstance(error, SaveError) else logged(f"save {path}", error)
        rank = analysis.recording.processes[0].trace.rank
        name = _file_name(rank) if _names_a_folder(path) else path.name
        rescued = _rescue(analysis, name)
        outcome = f"It was saved as {rescued} instead" if rescued else "No other folder took it"
        warn(f"{problem} {outcome}, and the profile is still in nbprof.last().")


def _rescue(analysis: Analysis, name: str) -> Path | None:
    """Save somewhere else. The temporary folder may be on the same full disk, so try others too."""
    for parent in (None, *_SPARE_FOLDERS):
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="nbprof-", dir=parent))
            # Fall back to the native format, in case the writer failed rather than the disk.
            for path in (folder / name, folder / "profile.nbprof"):
                with fault_warned(f"save {path.name} elsewhere"), suppress(SaveError):
                    save(analysis, path)
                    return path
            folder.rmdir()
    return None


def _names_a_folder(path: AnyPath) -> bool:
    if os.fspath(path).endswith(("/", os.sep)):
        return True
    return os.path.isdir(_as_path(path)) and not os.fspath(path).lower().endswith(tuple(WRITERS))


def _file_name(rank: int | None) -> str:
    """Name a process's file by its rank, or else by its id, so that none overwrites another."""
    return f"process-{os.getpid()}.nbprof" if rank is None else f"rank-{rank}.nbprof"


def _as_path(path: AnyPath) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise OptionError(f"{path!r:.80} is not a path")
    return Path(os.path.expanduser(text))


def _real(path: Path) -> Path:
    """Resolve links, so that saving replaces a link's target and not the link."""
    return Path(os.path.realpath(path))


def _writer_for(path: Path) -> Writer:
    for suffix, writer in WRITERS.items():
        if path.name.lower().endswith(suffix):
            return writer
    *others, last = WRITERS
    suffixes = f"{', '.join(others)} or {last}"
    raise SaveError(f"cannot save {path}: its name must end in {suffixes}, or in / for a folder")


@contextmanager
def _failures_explained(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaveError(f"cannot save {os.fspath(path)}: {error.strerror or error}") from error
