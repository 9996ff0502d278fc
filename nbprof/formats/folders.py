"""Finding the traces in a log folder, such as TensorBoard's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats import limits

# PyTorch puts Unix time in the file's name, and XLA puts the date in its folder's.
_STAMP = re.compile(r"\.(\d{13,19})\.pt\.trace\.json|(\d{4}(?:_\d\d){5})")
_XLA_TRACE_SUFFIX = ".trace.json.gz"
_XLA_DUPLICATE = "perfetto_trace.json.gz"


def files_newest_first(folder: Path) -> list[Path]:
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
