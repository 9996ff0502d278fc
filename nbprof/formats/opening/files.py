"""Opening whatever a path names, and saying why if that fails."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats.io.input_file import Progress, blocks_of, spooled
from nbprof.formats.opening.detection import read_file
from nbprof.formats.opening.folders import read_folder
from nbprof.model.recording import Recording


def read_path(path: Path, progress: Progress = lambda done, total: None) -> Recording:
    """Read a file, a pipe, or the newest run in a folder."""
    with _failures_explained(path):
        if path.is_dir():
            return read_folder(path, progress)
        if path.is_fifo():
            with path.open("rb") as pipe, spooled(blocks_of(pipe)) as copy:
                return read_file(copy, progress)
        if path.is_char_device():
            raise FormatError("it is a device, not a file")
        return read_file(path, progress)


@contextmanager
def _failures_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FormatError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FormatError(f"cannot read {path}: {cause}") from None
    except MemoryError:
        raise FormatError(f"cannot read {path}: there is not enough memory") from None
