"""Reading the file that `torch.cuda.memory._dump_snapshot` writes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.allocator.segments import Address, Size, Stream, segments_of
from nbprof.formats.allocator.stacks import SnapshotStacks
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import InputFile
from nbprof.formats.io.plain_pickle import load_plain_data
from nbprof.model.allocations import Allocations
from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Lane
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.recording import Recording
from nbprof.model.segments import FailedAllocation, Segment, block_bytes
from nbprof.model.trace import Memory, Provenance, Trace

_SIGN = re.compile(rb"\x80[\x02-\x05].*?(segments|device_traces|total_size)", re.DOTALL)
_ALLOCATED = {"alloc": 1, "free_requested": -1, "free": -1}
_RESERVED = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_MOST_DEVICES = 1024


class _Entry(msgspec.Struct):
    action: str
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    addr: Address = 0
    time_us: Annotated[int, msgspec.Meta(ge=0, lt=2**53)] = 0
    device_free: Size | None = None
    stream: Stream | None = None
    frames: Any = None


def is_snapshot(file: InputFile) -> bool:
    return _SIGN.match(file.head) is not None


def read_snapshot(file: InputFile) -> Recording:
    content = bytearray()
    for block in file.blocks():
        content += block
        if len(content) > limits.LARGEST_PICKLE_BYTES:
            raise FormatError(
                f"it is a pickle of over {limits.LARGEST_PICKLE_BYTES >> 20} MiB, which is the "
                'limit; record with stacks="python" and a lower max_entries'
            )
    data = load_plain_data(bytes(content), file.progress)
    try:
        return Recording.of(_trace({"segments": data} if type(data) is list else data))
    except msgspec.ValidationError as error:
        raise FormatError(f"it is not a well-formed memory snapshot: {error}") from None


def _trace(data: Any) -> Trace:
    if type(data) is not dict or "segments" not in data:
        raise FormatError("it is a pickle, but not a PyTorch memory snapshot")
    histories = msgspec.convert(data.get("device_traces", []), list[Any])
    _check_counts(msgspec.convert(data["segments"], list[Any]), histories)
    stacks = SnapshotStacks()
    segments = segments_of(data["segments"], lambda f: getattr(stacks.line_of(f), "place", ""))
    entries = [msgspec.convert(each, list[_Entry]) for each in histories]
    if not segments and not any(entries):
        raise FormatError("it is a memory snapshot of a process that had no GPU memory")

    times_ns, origin_ns, notes = _times(entries)
    wall_ns = max((int(each.max(initial=0)) for each in times_ns), default=0)
    parts, failures = [], []
    for device, (history, time_ns) in enumerate(zip(entries, times_ns, strict=True)):
        if history:
            own = [segment for segment in segments if segment.device == device]
            part, stack, failure = _replay(device, history, time_ns, own, stacks)
            parts.append((part, stack))
            failures += [failure] if failure else []
    allocations = line_log = None
    if sum(len(part) for part, _ in parts):
        allocations = Allocations.concatenate([part for part, _ in parts])
        order = np.argsort(allocations.time_ns)
        allocations, stack = allocations.take(order), np.concatenate([s for _, s in parts])[order]
        line_log = stacks.line_log(allocations.time_ns, stack)
        notes.append(
            "The history gives the sizes that were asked for. A block can be up to 1 MiB larger, "
            "so totals before the end are close but not exact."
        )
    settings = data.get("allocator_settings")
    expands = any(each.is_expandable for each in segments) or (
        type(settings) is dict and settings.get("expandable_segments") is True
    )
    could_expand = not (expands or stacks.is_from_windows)
    failure = replace(failures[-1], could_expand=could_expand) if failures else None
    return replace(
        Trace.untraced(origin_ns, wall_ns, "a memory snapshot holds no operators or kernels"),
        traced=Intervals.union([0], [wall_ns]),
        lanes=(Lane("allocator"),),
        line_log=line_log,
        memory=Memory(allocations, segments=segments, failed_allocation=failure),
        provenance=Provenance("the allocator"),
        notes=tuple(Note("snapshot-history", text) for text in notes),
    )


def _check_counts(segments: list[Any], histories: list[Any]) -> None:
    lists: list[Any] = [
        *histories,
        *(each.get("blocks") for each in segments if type(each) is dict),
    ]
    count = len(lists) + sum(len(each) for each in lists if type(each) in (list, tuple))
    if count > limits.MOST_SNAPSHOT_ENTRIES:
        most = limits.MOST_SNAPSHOT_ENTRIES
        raise FormatError(f"it has over {most:,} blocks and events, which is the limit")
    if len(histories) > _MOST_DEVICES:
        raise FormatError(f"it has histories of over {_MOST_DEVICES:,} devices")


def _times(entries: Sequence[Sequence[_Entry]]) -> tuple[list[Ints], int, list[str]]:
    """Give each entry a time of its own, by which its stack is found, keeping them in order."""
    each_us = [np.array([entry.time_us for entry in history], np.int64) for history in entries]
    all_us = np.concatenate([np.zeros(0, np.int64), *map(np.maximum.accumulate, each_us)])
    first_us, notes = int(all_us.min()) if len(all_us) else 0, []
    if len(all_us) and not first_us:
        all_us = np.arange(len(all_us))
        notes.append("This history has no times, so each event is shown as one microsecond.")
    order, counts = np.argsort(all_us, kind="stable"), np.arange(len(all_us))
    time_ns = np.empty(len(all_us), np.int64)
    time_ns[order] = np.maximum.accumulate(1000 * (all_us[order] - first_us) - counts) + counts
    ends = np.cumsum([len(each) for each in each_us], dtype=np.intp)
    return np.split(time_ns, ends)[:-1], 1000 * first_us, notes


def _replay(
    device: int,
    history: Sequence[_Entry],
    time_ns: Ints,
    segments: Sequence[Segment],
    stacks: SnapshotStacks,
) -> tuple[Allocations, Ints, FailedAllocation | None]:
    """Work the totals out backwards from the end, since the history may start anywhere."""
    live = {b.address: b.size_bytes for each in segments for b in each.blocks if not b.is_free}
    allocated, reserved = sum(live.values()), sum(each.size_bytes for each in segments)
    rows, failure = [], None
    for index, entry in reversed(list(enumerate(history))):
        if entry.action == "oom" and failure is None:
            asked, line = min(entry.size, 2**62), stacks.line_of(entry.frames)
            taken = min(reserved, allocated + sum(s.free_bytes for s in segments if s.is_private))
            figures = (asked, taken, reserved - taken, entry.device_free)
            failure = FailedAllocation(f"cuda:{device}", *figures, line=line, stream=entry.stream)
        elif sign := _ALLOCATED.get(entry.action):
            size_bytes = block_bytes(entry.size)
            stack = stacks.stack_of(entry.frames) if sign > 0 else NONE
            change = sign * live.pop(entry.addr, size_bytes)
            rows.append((index, change, entry.addr, allocated, reserved, stack))
            allocated -= change
        else:
            reserved -= _RESERVED.get(entry.action, 0) * entry.size
        if not (abs(allocated) < 2**48 and abs(reserved) < 2**48):
            raise FormatError("its history has impossible sizes")
    at, sizes, addresses, *totals, stack_of = np.array(rows[::-1], np.int64).reshape(-1, 6).T
    lane, devices = np.zeros(len(at), np.int32), np.full(len(at), device)
    allocations = Allocations(time_ns[at], lane, devices, sizes, addresses, *np.maximum(totals, 0))
    return allocations, stack_of, failure
