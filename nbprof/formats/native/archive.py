"""The .nbprof file: a ZIP of a JSON manifest and packed columns. See docs/reference/api.md."""

from __future__ import annotations

import dataclasses
import json
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from nbprof.errors import FormatError
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import InputFile, Progress
from nbprof.formats.labels.labelling import labelled
from nbprof.formats.native.consistency import check_consistency
from nbprof.formats.native.migrations import FIRST_WITH_LABELS, VERSION, Unrecorded, migrated
from nbprof.formats.native.packing import Layout, pack, unpack
from nbprof.formats.native.schema import SchemaError, column_kind, parse, to_data
from nbprof.model.columns import NONE
from nbprof.model.events import Events, Kind
from nbprof.model.recording import Recording
from nbprof.model.roles import Family, Precision, Role

_MARKER = "nbprof.json"
_MANIFEST = "trace.json"
_ZIP_MAGIC = b"PK\x03\x04"
_FIRST_NAME_OFFSET = 30
_COMPRESSION_LEVEL = 4
_UNKNOWN_BY_KIND = {"i": NONE, "f": np.nan, "b": False}
_LABELS: dict[str, type[IntEnum]] = {"role": Role, "family": Family, "precision": Precision}
# What zipfile, zlib, json and numpy raise for a damaged archive.
_DAMAGE = (BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OverflowError)


@dataclass(frozen=True)
class _Marker:
    """The first member, which has this form in every version."""

    version: int


@dataclass(frozen=True)
class _Manifest:
    kinds: tuple[tuple[int, str], ...]
    """The name of each number in `events.kind`, so that the numbering is free to change."""
    columns: tuple[Layout, ...]
    recording: Any
    labels: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """For each column in _LABELS, the names of the numbers from 0."""


def is_archive(file: InputFile) -> bool:
    head = file.head
    return head.startswith(_ZIP_MAGIC) and head.startswith(_MARKER.encode(), _FIRST_NAME_OFFSET)


def write_archive(recording: Recording, file: IO[bytes]) -> None:
    layouts: list[Layout] = []
    with ZipFile(file, "w") as archive:

        def add(name: str, data: bytes | str) -> None:
            # A bare ZipInfo has no date, so equal traces give equal files.
            archive.writestr(ZipInfo(name), data, ZIP_DEFLATED, _COMPRESSION_LEVEL)

        def store(column: NDArray[Any]) -> int:
            layout, data = pack(column)
            add(_column_name(len(layouts)), data)
            layouts.append(layout)
            return len(layouts) - 1

        add(_MARKER, json.dumps(dataclasses.asdict(_Marker(VERSION))))
        data = to_data(recording, store)
        kinds = tuple((kind.value, kind.name) for kind in Kind)
        labels = {column: tuple(members.__members__) for column, members in _LABELS.items()}
        manifest = _Manifest(kinds, tuple(layouts), None, labels)
        add(_MANIFEST, json.dumps({**to_data(manifest, store), "recording": data}))


def read_archive_file(file: InputFile) -> Recording:
    with file.as_plain_file() as path, path.open("rb") as plain:
        return read_archive(plain, file.progress)


def read_archive(file: IO[bytes], progress: Progress) -> Recording:
    try:
        with ZipFile(file) as archive:
            version = msgspec.convert(_read_json(archive, _MARKER), _Marker).version
            if version > VERSION:
                raise FormatError(
                    f"it was saved by a newer nbprof, in format {version}, and this one reads up "
                    f"to format {VERSION}; run: pip install --upgrade nbprof"
                )
            manifest = msgspec.convert(migrated(_read_json(archive, _MANIFEST), version), _Manifest)
            fetch = _Columns(archive, manifest, progress).fetch
            recording = msgspec.convert(
                manifest.recording, Recording, str_keys=True, dec_hook=fetch
            )
        recording = recording.with_each_trace(
            lambda trace: dataclasses.replace(trace, events=_current(trace.events, manifest))
        )
        check_consistency(recording)
        if version < FIRST_WITH_LABELS:
            return recording.with_each_trace(lambda trace: labelled(trace, trace.is_live))
        return recording
    except (SchemaError, msgspec.ValidationError) as error:
        raise FormatError(f"it is a damaged .nbprof file: {error}") from None
    except (*_DAMAGE, TypeError, AttributeError):  # The last two from a migration.
        raise FormatError("it is an .nbprof file that was damaged or cut off") from None


class _Columns:
    def __init__(self, archive: ZipFile, manifest: _Manifest, progress: Progress) -> None:
        self._archive, self._progress = archive, progress
        self._layouts = dict(enumerate(manifest.columns))
        self._unread = dict(enumerate(manifest.columns))
        self._done_bytes = 0
        self._total_bytes = sum(abs(layout.unpacked_bytes) for layout in manifest.columns)
        if self._total_bytes > limits.LARGEST_COLUMNS_BYTES:
            size_gb = limits.LARGEST_COLUMNS_BYTES >> 30
            raise FormatError(f"it would need over {size_gb} GB of memory, which is the limit")

    def fetch(self, annotation: Any, index: Any) -> NDArray[Any]:
        kind = column_kind(annotation)
        if isinstance(index, Unrecorded):
            return np.full(self._layouts[index.as_long_as].rows, _UNKNOWN_BY_KIND[kind])
        if type(index) is not int or index not in self._unread:
            raise SchemaError("a column is missing")
        layout = self._unread.pop(index)
        if np.dtype(layout.dtype).kind != kind:
            raise SchemaError("a column has the wrong type")
        if layout.rows < 0 or not 1 <= layout.width <= np.dtype(layout.dtype).itemsize:
            raise SchemaError("a column has an impossible size")
        column = unpack(
            layout, _read(self._archive, _column_name(index), layout.rows * layout.width)
        )
        self._done_bytes += layout.unpacked_bytes
        self._progress(self._done_bytes, self._total_bytes)
        return column


def _column_name(index: int) -> str:
    return f"columns/{index}"


def _read(archive: ZipFile, name: str, most_bytes: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > most_bytes or entry.header_offset < 0:
        raise SchemaError(f"{name} is larger than it can be")
    with archive.open(entry) as member:
        return member.read(entry.file_size)


def _read_json(archive: ZipFile, name: str) -> Any:
    return parse(_read(archive, name, limits.LARGEST_MANIFEST_BYTES))


def _current(events: Events, manifest: _Manifest) -> Events:
    """Convert to today's numbers for kinds and labels, and today's widths for the columns."""
    limits.check_event_count(len(events))
    stored, kinds = events.kind.astype(np.uint8), dict(manifest.kinds)
    current = np.full(256, NONE, np.int8)
    for number in np.flatnonzero(np.bincount(stored)).tolist():
        if kinds[number] not in Kind.__members__:
            raise FormatError(
                "it has a kind of event that only a newer nbprof knows; "
                "run: pip install --upgrade nbprof"
            )
        current[number] = Kind[kinds[number]]
    columns = events.columns() | {"kind": current[stored]}
    for column, members in _LABELS.items():  # A label that only a newer nbprof knows is dropped.
        names = dict(enumerate(manifest.labels.get(column, ())))
        numbers = [members.__members__.get(names.get(n, ""), NONE) for n in range(256)]
        columns[column] = np.array(numbers, np.int8)[columns[column].astype(np.uint8)]
    empty = Events.of([]).columns()
    return Events(**{name: columns[name].astype(empty[name].dtype, copy=False) for name in empty})
