"""The reader for PyTorch's Kineto JSON, in every dialect since 2020, live or saved."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import IO, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from nbprof.errors import FormatError
from nbprof.formats.microseconds import INVALID, to_nanoseconds
from nbprof.formats.trace_events import TraceEventReader
from nbprof.model.allocations import Allocations
from nbprof.model.events import NONE, Events, Ints, Kind, Lane
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.trace import Trace

Key = TypeVar("Key", bound=Hashable)

# Spellings changed one at a time, so one file can mix old and new.
_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "cuda_runtime": Kind.RUNTIME,
    "cuda_driver": Kind.RUNTIME,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
    # The span of the recording itself, and copies of host annotations on the GPU's rows.
    "trace": NONE,
    "gpu_user_annotation": NONE,
}
_COUNTER_CATEGORY = "cuda_profiler_range"
_MODULE_PREFIX = "nn.Module: "
_ALLOCATION = "[memory]"
_ABSENT = Raw(b"null")


class _Args(msgspec.Struct, gc=False):
    # Typed loosely: the same key holds a number in one category and text in another.
    correlation: Any = NONE
    device: Any = None
    stream: Any = None
    size_bytes: Any = msgspec.field(default=NONE, name="bytes")
    sequence: Any = msgspec.field(default=NONE, name="Sequence number")
    forward_thread: Any = msgspec.field(default=NONE, name="Fwd thread id")
    dims: Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    dims_2020: Raw = msgspec.field(default=_ABSENT, name="Input dims")
    types: Raw = msgspec.field(default=_ABSENT, name="Input type")
    change_bytes: Any = msgspec.field(default=None, name="Bytes")
    device_type: Any = msgspec.field(default=0, name="Device Type")
    device_id: Any = msgspec.field(default=NONE, name="Device Id")
    address: Any = msgspec.field(default=NONE, name="Addr")
    allocated_bytes: Any = msgspec.field(default=NONE, name="Total Allocated")
    reserved_bytes: Any = msgspec.field(default=NONE, name="Total Reserved")


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Raw = _ABSENT
    dur: Raw = _ABSENT
    args: _Args | None = None


_NO_ARGS = _Args()


def read_kineto(stream: IO[bytes]) -> Trace:
    reader = TraceEventReader(stream, _Event)
    builder = _ColumnBuilder()
    events = Events.concatenate([builder.convert(batch) for batch in reader])
    categories = {category.lower() for category in builder.kinds}
    if categories.isdisjoint(_KINDS) and "schemaVersion" not in reader.metadata:
        raise FormatError("it has no events from PyTorch's profiler (Kineto)")

    strings = tuple(builder.strings)
    events = _recognise_modules(events, strings)
    events, unstamped = _drop_unstamped_device_work(events)
    start_ns, end_ns = _extent(events)
    metadata = reader.metadata
    devices = _device_properties(metadata)
    return Trace(
        events=events.clipped(start_ns, end_ns).shifted(-start_ns),
        strings=strings,
        lanes=tuple(Lane(id, device) for _, id, device in builder.lanes),
        origin_ns=start_ns + (_whole_number(metadata, "baseTimeNanoseconds") or 0),
        wall_ns=end_ns - start_ns,
        traced=Intervals.union([0], [end_ns - start_ns]),
        device_names={i: str(d["name"]) for i, d in devices.items() if d.get("name")},
        device_capabilities={
            index: (major, minor)
            for index, device in devices.items()
            if (major := _whole_number(device, "computeMajor")) is not None
            and (minor := _whole_number(device, "computeMinor")) is not None
        },
        device_memory_bytes={
            index: size_bytes
            for index, device in devices.items()
            if (size_bytes := _whole_number(device, "totalGlobalMem"))
        },
        allocations=_in_time_order(builder.allocations, start_ns, end_ns),
        rank=_whole_number(metadata.get("distributedInfo"), "rank"),
        notes=_notes(
            lost=reader.unreadable_events + builder.untimed + unstamped,
            cut_off=reader.cut_off,
            counters=_COUNTER_CATEGORY in categories,
        ),
    )


class _Memo(dict[Key, int]):
    """A dict that fills itself in, which makes the common case one lookup in C."""

    def __init__(self, compute: Callable[[Key], int]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> int:
        value = self[key] = self._compute(key)
        return value

    def column(self, keys: Iterable[Key]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


class _ColumnBuilder:
    """Turns batches of decoded events into columns that share one set of strings and lanes."""

    def __init__(self) -> None:
        self.kinds = _Memo[str](lambda category: _KINDS.get(category.lower(), Kind.OTHER))
        self.strings: _Memo[str] = _Memo(lambda _: len(self.strings))
        self.lanes: _Memo[tuple[str, str, int | None]] = _Memo(lambda _: len(self.lanes))
        self.allocations: list[Allocations] = []
        self.untimed = 0
        # One thread can appear as both a number and a string.
        self._threads = _Memo[tuple[Any, Any]](
            lambda key: self.lanes[str(key[0]), str(key[1]), None]
        )
        self._shapes = _Memo[tuple[bytes, bytes]](self._describe_inputs)

    def convert(self, batch: list[_Event]) -> Events:
        kinds = self.kinds
        if instants := [event for event in batch if event.name == _ALLOCATION]:
            self._add_allocations(instants)
        spans = [event for event in batch if event.ph == "X" and kinds[event.cat] != NONE]
        args = [event.args or _NO_ARGS for event in spans]
        kind = kinds.column([event.cat for event in spans])
        start_ns = to_nanoseconds([event.ts for event in spans])
        duration_ns = to_nanoseconds([event.dur for event in spans])
        events = Events.of(
            start_ns,
            end_ns=start_ns + duration_ns,
            kind=kind,
            name=self.strings.column([event.name for event in spans]),
            lane=self._lane_column(spans, kind),
            correlation=_integers([a.correlation for a in args]),
            size_bytes=_integers([a.size_bytes for a in args]),
            sequence=_integers([a.sequence for a in args]),
            forward_thread=_integers([a.forward_thread for a in args]),
            shapes=self._shape_column(args),
        )
        timed = (start_ns != INVALID) & (duration_ns >= 0)
        self.untimed += int((~timed).sum())
        return events if timed.all() else events.take(timed)

    def _add_allocations(self, instants: list[_Event]) -> None:
        args = [event.args or _NO_ARGS for event in instants]
        sized = np.array(
            [type(a.change_bytes) is int and abs(a.change_bytes) < 2**63 for a in args]
        )
        allocations = Allocations(
            time_ns=to_nanoseconds([event.ts for event in instants]),
            lane=self._threads.column([(event.pid, event.tid) for event in instants]),
            device=_integers([a.device_id if a.device_type else NONE for a in args]),
            size_bytes=_integers(
                [a.change_bytes if ok else 0 for a, ok in zip(args, sized, strict=True)]
            ),
            address=_integers([a.address for a in args]),
            allocated_bytes=_integers([a.allocated_bytes for a in args]),
            reserved_bytes=_integers([a.reserved_bytes for a in args]),
        )
        usable = sized & (allocations.time_ns != INVALID)
        self.untimed += int((~usable).sum())
        self.allocations.append(allocations.take(usable))

    def _lane_column(self, spans: list[_Event], kind: Ints) -> Ints:
        lane = self._threads.column([(event.pid, event.tid) for event in spans])
        rows = np.flatnonzero(kind >= Kind.KERNEL)
        lane[rows] = self.lanes.column([_stream_of(spans[row]) for row in rows.tolist()])
        return lane

    def _shape_column(self, args: list[_Args]) -> Ints:
        shapes = np.full(len(args), NONE)
        rows = [row for row, a in enumerate(args) if a.types is not _ABSENT]
        shapes[rows] = self._shapes.column(
            (bytes(a.types), bytes(a.dims_2020 if a.dims is _ABSENT else a.dims))
            for a in map(args.__getitem__, rows)
        )
        return shapes

    def _describe_inputs(self, raw: tuple[bytes, bytes]) -> int:
        """Intern a text such as "float[32, 64], float[64]". Inputs with no shape are left out."""
        try:
            types, dims = (msgspec.json.decode(part, type=list) for part in raw)
        except ValueError:
            return NONE
        inputs = [f"{kind}{shape}" for kind, shape in zip(types, dims, strict=False) if shape]
        return self.strings[", ".join(inputs)] if inputs else NONE


def _stream_of(event: _Event) -> tuple[str, str, int]:
    args = event.args or _NO_ARGS
    device = args.device if type(args.device) is int else event.pid
    stream = str(event.tid if args.stream is None else args.stream).removeprefix("stream ")
    return "", stream, device if isinstance(device, int) and 0 <= device < 2**31 else 0


def _integers(values: list[Any]) -> Ints:
    try:
        return np.fromiter(values, np.int64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.array([v if type(v) is int and 0 <= v < 2**63 else NONE for v in values])


def _recognise_modules(events: Events, strings: tuple[str, ...]) -> Events:
    """Traces with stacks record each module call as a Python frame with a special name."""
    names_module = np.array([text.startswith(_MODULE_PREFIX) for text in strings], bool)
    kind = events.kind.copy()
    kind[(kind == Kind.PYTHON) & names_module[events.name]] = Kind.MODULE
    return dataclasses.replace(events, kind=kind)


def _drop_unstamped_device_work(events: Events) -> tuple[Events, int]:
    """CUPTI gives work that it could not time a stamp of zero, years before everything else."""
    unstamped = events.on_device & (events.start_ns <= 0) & (events.start_ns == events.end_ns)
    count = int(unstamped.sum())
    return (events.take(~unstamped) if count else events), count


def _extent(events: Events) -> tuple[int, int]:
    """From the first event to the last. Annotations can stay open far beyond the work."""
    if not len(events):
        return 0, 0
    counts = events.kind != Kind.ANNOTATION
    if not counts.any():
        counts = ~counts
    return int(events.start_ns[counts].min()), int(events.end_ns[counts].max())


def _whole_number(owner: object, key: str) -> int | None:
    value = owner.get(key) if isinstance(owner, dict) else None
    return value if type(value) is int else None


def _in_time_order(parts: list[Allocations], start_ns: int, end_ns: int) -> Allocations | None:
    if not any(parts):
        return None
    allocations = Allocations.concatenate(parts)
    allocations = allocations.take(np.argsort(allocations.time_ns, kind="stable"))
    time_ns = allocations.time_ns.clip(start_ns, end_ns) - start_ns
    return dataclasses.replace(allocations, time_ns=time_ns)


def _device_properties(metadata: dict[str, Any]) -> dict[int, dict[str, Any]]:
    devices = metadata.get("deviceProperties")
    return {
        index: device
        for device in (devices if isinstance(devices, list) else [])
        if (index := _whole_number(device, "id")) is not None
    }


def _notes(lost: int, cut_off: bool, counters: bool) -> tuple[Note, ...]:
    texts = []
    if cut_off:
        texts.append("The file was cut off; the events before the cut are shown.")
    if lost:
        texts.append(f"Events left out because they are unreadable or have no time: {lost:,}.")
    if counters:
        texts.append("This trace was taken in hardware-counter mode, which records no kernels.")
    return tuple(Note(text, warning=True) for text in texts)
