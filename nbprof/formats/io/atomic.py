"""Writing a file so that it is either whole or untouched. Nothing here imports numpy."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a draft beside `path`, which takes its place if the block succeeds."""
    with _draft_for(path) as draft:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def check_replaceable(path: Path) -> None:
    """Raise the OSError that `replacing` would. It tries, as network file systems need."""
    with _draft_for(path):
        pass


@contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    if path.exists():
        if not path.is_file():
            raise OSError(errno.EEXIST, "it exists, and is not a file")
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
    elif not path.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    # Not tempfile, whose files only their owner can read.
    draft = path.with_name(f".nbprof-{os.urandom(6).hex()}.tmp")
    draft.touch(exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
