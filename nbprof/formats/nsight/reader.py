"""The reader for the SQLite export of Nsight Systems."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.building.batches import Memo, integers, natural
from nbprof.formats.building.builder import TraceBuilder, device_info
from nbprof.formats.io.input_file import InputFile
from nbprof.formats.nsight.database import Database, open_read_only
from nbprof.formats.trace_event.microseconds import INVALID
from nbprof.model.columns import NONE, Ints
from nbprof.model.details import Details, Launch
from nbprof.model.events import Events, Kind
from nbprof.model.recording import Recording
from nbprof.model.roles import Role
from nbprof.model.trace import DeviceInfo, Trace

_KERNELS, _COPIES, _MEMSETS, _CALLS, _GRAPHS = (
    f"CUPTI_ACTIVITY_KIND_{name}"
    for name in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME", "GRAPH_TRACE")
)
_NVTX = "NVTX_EVENTS"
_NVTX_RANGE_TYPES = (59, 60, 70, 71)
_WORK_COLUMNS = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid", "bytes")
_LAUNCH_COLUMNS = (
    *(size + axis for size in ("grid", "block") for axis in "XYZ"),
    *("registersPerThread", "staticSharedMemory", "dynamicSharedMemory"),
)

# For each of CUPTI's kinds of copy, Kineto's name for it and its role.
_COPY_KINDS = {
    **dict.fromkeys((1, 11), ("HtoD", Role.UPLOAD)),
    **dict.fromkeys((2, 12), ("DtoH", Role.DOWNLOAD)),
    **dict.fromkeys((8, 13), ("DtoD", Role.DEVICE_COPY)),
    3: ("HtoA", Role.UPLOAD),
    4: ("AtoH", Role.DOWNLOAD),
    5: ("AtoA", Role.DEVICE_COPY),
    6: ("AtoD", Role.DEVICE_COPY),
    7: ("DtoA", Role.DEVICE_COPY),
    9: ("HtoH", Role.HOST_COPY),
    10: ("PtoP", Role.PEER_COPY),
}
_UNKNOWN_COPY = ("Unknown", NONE)
_PAGEABLE = 0
_IF_PAGEABLE: dict[int, int] = {
    Role.UPLOAD: Role.PAGEABLE_UPLOAD,
    Role.DOWNLOAD: Role.PAGEABLE_DOWNLOAD,
}
_MEMORIES = dict(
    enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed"))
)
_VERSION_SUFFIX = re.compile(r"_v\d{4,}$")
_ID_BITS = 24  # A global id is a machine, a process and a thread, of this many bits each.
_CORRELATION_BITS = 32
_LATEST_NS = 2**62


def is_sqlite(file: InputFile) -> bool:
    return file.head.startswith(b"SQLite format 3\0")


def read_nsight(file: InputFile) -> Recording:
    try:
        with file.as_plain_file() as path, closing(open_read_only(path)) as connection:
            return Recording.of(_NsightReader(Database(connection, file.progress)).read())
    except sqlite3.Error as error:
        raise FormatError(f"it is a damaged or cut off SQLite database ({error})") from error


class _NsightReader:
    def __init__(self, database: Database) -> None:
        if not database.has("StringIds"):
            raise FormatError("it is an SQLite database, but not an export from Nsight Systems")
        self._database = database
        self._builder = builder = TraceBuilder()
        self._latest_ns = 0
        self._processes = Memo[int]()
        self._threads = Memo[int](lambda id: builder.threads[_pid(id), id % (1 << _ID_BITS)])
        self._streams = Memo[tuple[Any, ...]](lambda k: builder.stream_lane(k[0], k[1], _pid(k[2])))
        self._launches = Memo[tuple[Any, ...]](self._intern_launch)

    def read(self) -> Trace:
        database, builder = self._database, self._builder
        database.expect(_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _CALLS, _NVTX)
        self._add_work(_KERNELS, Kind.KERNEL, ["demangledName", "shortName"])
        self._add_work(_GRAPHS, Kind.KERNEL, ["graphId"])
        self._add_work(_COPIES, Kind.MEMCPY, ["copyKind", "srcKind", "dstKind"])
        self._add_work(_MEMSETS, Kind.MEMSET, ["memKind"])
        self._add_calls()
        self._add_ranges()
        events = _without_repeated_calls(builder.take_events())
        if not len(events):
            raise FormatError(
                "it is a damaged or cut off SQLite database"
                if database.is_damaged
                else "it has no CUDA or NVTX events; record with: nsys profile --trace=cuda,nvtx"
            )
        if database.rows(_GRAPHS, "start", most=1):
            builder.warn(
                "graphs-whole",
                "CUDA graphs were traced as wholes, so each counts as one kernel, with any gaps, "
                "copies and collectives in it. To see inside them, record with: "
                "nsys profile --cuda-graph-trace=node",
            )
        epoch = database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", most=1)
        base_ns = max(0, int(integers(epoch[0])[0])) if epoch else 0
        devices = self._devices()
        if database.is_damaged:
            builder.warn(
                "file-damaged", "The database is damaged or cut off, so events are missing."
            )
        return builder.build(events, base_ns % _LATEST_NS, devices=devices)

    def _add_work(self, table: str, kind: Kind, name_columns: list[str]) -> None:
        names = Memo[tuple[Any, ...]](
            lambda key: self._builder.strings[self._work_name(table, key)]
        )
        roles = Memo[tuple[Any, ...]](_copy_role)
        for batch in self._database.batches(table, *_WORK_COLUMNS, *name_columns, *_LAUNCH_COLUMNS):
            start, end, device, stream, correlation, process, size, *rest = batch
            name, launch = rest[: len(name_columns)], rest[len(name_columns) :]
            self._add(
                start,
                end,
                kind=kind,
                name=names.column(zip(*name, strict=True)),
                role=roles.column(zip(*name, strict=True)) if table == _COPIES else NONE,
                lane=self._streams.column(zip(device, stream, process, strict=True)),
                correlation=self._correlations(correlation, process),
                size_bytes=integers(size),
                details=self._launches.column(zip(*launch, strict=True)),
            )

    def _intern_launch(self, row: tuple[Any, ...]) -> int:
        values: tuple[Any, ...] = tuple(map(natural, row))
        grid, block, shared = (
            None if None in v else v for v in (values[:3], values[3:6], values[7:])
        )
        launch = Launch(grid, block, values[6], sum(shared) if shared else None)
        return NONE if launch == Launch() else self._builder.details[Details(launch=launch)]

    def _work_name(self, table: str, key: tuple[Any, ...]) -> str:
        if table == _GRAPHS:
            return "CUDA graph" if key[0] is None else f"CUDA graph {key[0]}"
        if table == _KERNELS:
            return self._text(key[0]) or self._text(key[1]) or "unnamed kernel"
        if table == _MEMSETS:
            return f"Memset ({_MEMORIES.get(key[0], 'Unknown')})"
        source, target = (_MEMORIES.get(memory, "Unknown") for memory in key[1:])
        return f"Memcpy {_COPY_KINDS.get(key[0], _UNKNOWN_COPY)[0]} ({source} -> {target})"

    def _add_calls(self) -> None:
        names = Memo[Any](lambda id: self._builder.strings[_VERSION_SUFFIX.sub("", self._text(id))])
        columns = ("start", "end", "globalTid", "correlationId", "nameId")
        for start, end, thread, correlation, name in self._database.batches(_CALLS, *columns):
            self._add(
                start,
                end,
                kind=Kind.RUNTIME,
                name=names.column(name),
                lane=self._threads.column(integers(thread).tolist()),
                correlation=self._correlations(correlation, thread),
            )

    def _add_ranges(self) -> None:
        names = Memo[tuple[Any, Any]](
            lambda key: self._builder.strings[str(key[0] or self._text(key[1]))]
        )
        columns = ("eventType", "start", "end", "globalTid", "text", "textId")
        for batch in self._database.batches(_NVTX, *columns):
            ranges = [row[1:] for row in zip(*batch, strict=True) if row[0] in _NVTX_RANGE_TYPES]
            if not ranges:
                continue
            start, end, thread, *name = zip(*ranges, strict=True)
            latest = max(integers(start).max(), integers(end).max(), self._latest_ns)
            self._add(
                start,
                [latest if time is None else time for time in end],  # Never closed.
                kind=Kind.ANNOTATION,
                name=names.column(zip(*name, strict=True)),
                lane=self._threads.column(integers(thread).tolist()),
            )

    def _add(self, start: Sequence[Any], end: Sequence[Any], **columns: Ints | int) -> None:
        start_ns, end_ns = integers(start), integers(end)
        start_ns[(start_ns == NONE) | (start_ns < -_LATEST_NS) | (end_ns >= _LATEST_NS)] = INVALID
        self._latest_ns = int(end_ns[start_ns != INVALID].max(initial=self._latest_ns))
        self._builder.add(Events.of(start_ns, end_ns=end_ns, **columns))

    def _correlations(self, ids: Sequence[Any], global_ids: Sequence[Any]) -> Ints:
        """Make correlation ids unique across processes, each of which counts from 1."""
        correlation = integers(ids)
        process = self._processes.column((integers(global_ids) >> _ID_BITS).tolist())
        offset = process.astype(np.int64) << _CORRELATION_BITS
        return np.where(correlation == NONE, NONE, correlation + offset)

    def _text(self, id: Any) -> str:
        # Look up each string alone: the table also holds environment variables, even secrets.
        return str(self._database.look_up("StringIds", "value", id) or "")

    def _devices(self) -> dict[int, DeviceInfo]:
        columns = ("name", "totalMemory", "computeMajor", "computeMinor", "smCount")
        cuda_ids = dict(self._database.rows("TARGET_INFO_CUDA_DEVICE", "gpuId", "cudaId"))
        devices = {}
        for id, cuda_id, *facts in self._database.rows(
            "TARGET_INFO_GPU", "id", "cuDevice", *columns
        ):
            # Events carry CUDA's number for the device, which need not be Nsight's.
            index = cuda_ids.get(id) if cuda_ids else id if cuda_id is None else cuda_id
            if isinstance(index, int):
                devices[index] = device_info(*facts)
        return devices


def _copy_role(key: tuple[Any, ...]) -> int:
    kind, *memories = key
    _, role = _COPY_KINDS.get(kind, _UNKNOWN_COPY)
    return _IF_PAGEABLE.get(role, role) if _PAGEABLE in memories else role


def _pid(global_id: Any) -> int | None:
    id = natural(global_id)
    return None if id is None else (id >> _ID_BITS) % (1 << _ID_BITS)


def _without_repeated_calls(events: Events) -> Events:
    """Drop duplicate calls: some exports list one with and without its version suffix."""
    rows = np.flatnonzero((events.kind == Kind.RUNTIME) & (events.correlation > 0))
    name, correlation = events.name[rows], events.correlation[rows]
    order = np.lexsort((events.start_ns[rows], name, correlation))
    repeats = (np.diff(correlation[order]) == 0) & (np.diff(name[order]) == 0)
    if not repeats.any():
        return events
    return events.take(np.delete(np.arange(len(events)), rows[order[1:][repeats]]))
