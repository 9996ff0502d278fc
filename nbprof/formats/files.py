"""Opening a trace file by its content, whatever it is called."""

from __future__ import annotations

import gzip
import zlib
from pathlib import Path
from typing import IO, cast

from nbprof.errors import FormatError
from nbprof.formats.kineto import read_kineto
from nbprof.model.trace import Trace

_GZIP_MAGIC = b"\x1f\x8b"


def read_file(path: Path) -> Trace:
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(_GZIP_MAGIC):
                return read_kineto(cast(IO[bytes], gzip.GzipFile(fileobj=file)))
            return read_kineto(file)
    except (FormatError, OSError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FormatError(f"cannot read {path}: {cause}") from error
