"""The content of a file: decompressed if need be, bounded, and readable more than once."""

from __future__ import annotations

import codecs
import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

from nbprof.errors import FormatError
from nbprof.formats.io import limits

Progress: TypeAlias = Callable[[int, int], None]
"""A callback that takes the amount of work done and the total."""

BLOCK_BYTES = 1 << 19
_HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE = zlib.error, gzip.BadGzipFile


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_BYTES), b"")


class InputFile:
    def __init__(self, path: Path, progress: Progress) -> None:
        self.path = path
        self.progress = progress
        self.is_damaged = False
        """Whether decompression has failed. What came before the damage is still given."""
        self._size = path.stat().st_size
        limits.check_size(self._size, self._size)
        self._layers = 0
        while (head := self._read_head()).startswith(_GZIP_MAGIC):
            self._layers += 1  # Servers sometimes compress a compressed file again.
            if self._layers > limits.MOST_GZIP_LAYERS:
                raise FormatError("it is gzipped too many times over")
        if self._layers and self.is_damaged and not head:
            raise FormatError("its gzip compression is damaged")
        self.head = head

    def blocks(self) -> Iterator[bytes]:
        """The content from its start."""
        with self.path.open("rb") as file:
            content_bytes = 0
            for block in self._gunzip(file) if self._layers else blocks_of(file):
                content_bytes += len(block)
                limits.check_size(file.tell(), content_bytes)
                yield block
                self.progress(file.tell(), self._size)

    @property
    def text_head(self) -> bytes:
        return b"".join(as_utf8([self.head], self.head))

    def text_blocks(self) -> Iterator[bytes]:
        return as_utf8(self.blocks(), self.head)

    @contextmanager
    def as_plain_file(self) -> Iterator[Path]:
        """Give a path to the decompressed content, for formats that need random access."""
        if not self._layers:
            yield self.path
        else:
            with spooled(self.blocks()) as path:
                yield path

    def _read_head(self) -> bytes:
        head = b""
        for block in self.blocks():
            head += block
            if len(head) >= _HEAD_BYTES:
                break
        return head[:_HEAD_BYTES]

    def _gunzip(self, file: IO[bytes]) -> Iterator[bytes]:
        """Give all that comes before a cut or damage. The content's own reader reports a cut."""
        position = 0
        try:
            for block in self._decompressed(file, position, BLOCK_BYTES):
                position += len(block)
                yield block
        except EOFError:
            pass
        except _DAMAGE:
            self.is_damaged = True
            # A read that meets damage gives nothing, so read that stretch again byte by byte.
            salvaged = bytearray()
            with suppress(EOFError, *_DAMAGE):
                for byte in self._decompressed(file, position, 1):
                    salvaged += byte
            yield bytes(salvaged)

    def _decompressed(self, file: Any, start: int, block_bytes: int) -> Iterator[bytes]:
        file.seek(0)
        for _ in range(self._layers):
            file = gzip.open(file)  # noqa: SIM115
        file.seek(start)
        # Not `read`, which drops what it has gathered when the file ends early.
        return iter(partial(file.read1, block_bytes), b"")


def as_utf8(blocks: Iterable[bytes], head: bytes) -> Iterator[bytes]:
    """JSON text in any Unicode encoding, as UTF-8 with no byte order mark."""
    encoding = json.detect_encoding(head)
    if encoding == "utf-8":
        return iter(blocks)
    if encoding == "utf-8-sig":  # Not decoded, which would hide the bytes that need mending.
        rest = iter(blocks)
        return chain([next(rest, b"").removeprefix(codecs.BOM_UTF8)], rest)
    return map(str.encode, codecs.iterdecode(blocks, encoding, errors="replace"))


@contextmanager
def spooled(blocks: Iterable[bytes]) -> Iterator[Path]:
    """A temporary file that holds the blocks."""
    descriptor, name = tempfile.mkstemp(prefix="nbprof-")
    try:
        with open(descriptor, "wb") as file:
            for block in blocks:
                file.write(block)
                limits.check_size(file.tell(), file.tell())
        yield Path(name)
    finally:
        os.unlink(name)
