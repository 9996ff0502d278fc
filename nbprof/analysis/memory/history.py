"""How much memory was allocated over time, and who had allocated what was live at the peak."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from nbprof.analysis.core.links import Links, stacks_at
from nbprof.analysis.core.names import written_operators
from nbprof.fragmentation import largest_free_block_bytes, on_device
from nbprof.model.allocations import Allocations
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.state import DeviceState
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class MemoryHistory:
    """One device's allocator events. Each array has an entry for each event."""

    device: int
    """NONE for the host."""
    time_ns: Ints
    size_bytes: Ints
    address: Ints
    allocated_bytes: Ints
    """The total that was allocated just after the event."""
    has_totals: bool
    """Whether `allocated_bytes` includes memory from before the trace."""
    freed_by: Ints | None
    """For an allocation, the event that released it, or the number of events if none did.

    None if the trace has no addresses to match them by.
    """
    stack: Ints
    node: Ints
    """The innermost operator, as a node of the links' operators."""
    operator: Ints
    """The name of the operator that the user called, as an index into the trace's strings."""

    @property
    def label(self) -> str:
        return "cpu" if self.device == NONE else f"cuda:{self.device}"

    @property
    def peak(self) -> int:
        return int(self.allocated_bytes.argmax())

    def live_after(self, event: int) -> Mask:
        """Mark the allocations that were live just after this event."""
        if self.freed_by is None:
            return np.zeros(len(self.time_ns), bool)
        made: Mask = (self.size_bytes > 0) & (np.arange(len(self.time_ns)) <= event)
        return made & (self.freed_by > event)

    def live_bytes(self, allocations: Mask) -> Ints:
        """Sum how much of these allocations was live after each event."""
        changes = np.zeros(len(self.time_ns) + 1, np.int64)
        if self.freed_by is not None:
            made = np.flatnonzero(allocations & (self.size_bytes > 0))
            changes[made] = self.size_bytes[made]
            changes[self.freed_by[made]] = -self.size_bytes[made]
        return np.cumsum(changes[:-1])


@dataclass(frozen=True)
class MemoryRow:
    """The figures of PyTorch's allocator on one device. One that cannot be known is None."""

    device: str
    peak_allocated_bytes: int | None
    """If `allocated_before_bytes` is unknown, it counts only what the trace saw allocated."""
    peak_ns: int | None = None
    from_before_trace_bytes: int | None = None
    """The part of the peak that was allocated before tracing began."""
    allocated_before_bytes: int | None = None
    allocated_after_bytes: int | None = None
    reserved_before_bytes: int | None = None
    reserved_after_bytes: int | None = None
    peak_by_category: dict[str, int] | None = None
    """Known only where nbprof recorded the allocations, and so could look for the weights."""
    allocated_bytes: int | None = field(init=False)
    """This and the next are only the manual's second names for the `*_after_bytes`."""
    reserved_bytes: int | None = field(init=False)
    largest_free_block_bytes: int | None = None
    """At the end."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "allocated_bytes", self.allocated_after_bytes)
        object.__setattr__(self, "reserved_bytes", self.reserved_after_bytes)


def memory_histories(trace: Trace, links: Links) -> list[MemoryHistory]:
    """Build a history for each device that allocated, GPUs first."""
    events = trace.memory.allocations
    if events is None:
        return []
    devices = sorted(np.unique(events.device).tolist(), key=lambda device: (device == NONE, device))
    return [_history(trace, links, events.take(events.device == device)) for device in devices]


def gpus_or_host(histories: list[MemoryHistory]) -> list[MemoryHistory]:
    """Choose the GPUs' histories, or the host's if no GPU allocated."""
    return [history for history in histories if history.device != NONE] or histories


def bytes_by(histories: list[MemoryHistory], groups: list[Ints], size: int) -> tuple[Ints, Ints]:
    """Sum each group's allocated bytes, and its bytes that were live at their device's peak."""
    allocated, at_peak = np.zeros((2, size), np.int64)
    for history, group in zip(histories, groups, strict=True):
        allocated += sum_by(group, history.size_bytes.clip(0), size)
        at_peak += sum_by(group, history.size_bytes * history.live_after(history.peak), size)
    return allocated, at_peak


def memory_rows(trace: Trace, histories: list[MemoryHistory]) -> list[MemoryRow]:
    rows = {row.device: row for row in _from_counters(trace)}
    for history in histories:
        peak, counted = history.peak, rows.get(history.label)
        first_bytes = int(history.allocated_bytes[0] - history.size_bytes[0])
        peak_bytes = int(history.allocated_bytes[peak])
        ours = int(history.size_bytes[history.live_after(peak)].sum())
        knows_older = history.has_totals and history.freed_by is not None
        if counted is None:
            counted = MemoryRow(history.label, None)
            if history.has_totals:
                counted = replace(
                    counted,
                    allocated_before_bytes=first_bytes,
                    allocated_after_bytes=int(history.allocated_bytes[-1]),
                    reserved_after_bytes=_last_reserved_bytes(trace, history.device),
                )
        rows[history.label] = replace(
            counted,
            peak_allocated_bytes=peak_bytes,
            peak_ns=int(history.time_ns[peak]),
            from_before_trace_bytes=peak_bytes - ours if knows_older else None,
        )
    if trace.memory.known_storages is not None:
        # Every allocation was recorded, and these devices made none.
        for label in rows.keys() - {history.label for history in histories}:
            held_bytes = rows[label].allocated_before_bytes
            if held_bytes == rows[label].allocated_after_bytes:
                rows[label] = replace(
                    rows[label], peak_allocated_bytes=held_bytes, from_before_trace_bytes=held_bytes
                )
    for label in dict.fromkeys(f"cuda:{segment.device}" for segment in trace.memory.segments):
        segments = on_device(trace.memory.segments, label)
        row = rows.get(label, MemoryRow(label, None))
        if trace.is_memory_snapshot:
            reserved_bytes = sum(each.size_bytes for each in segments)
            allocated_bytes = reserved_bytes - sum(each.free_bytes for each in segments)
            row = replace(
                row, reserved_after_bytes=reserved_bytes, allocated_after_bytes=allocated_bytes
            )
        rows[label] = replace(row, largest_free_block_bytes=largest_free_block_bytes(segments))
    return list(rows.values())


def _last_reserved_bytes(trace: Trace, device: int) -> int | None:
    events = trace.memory.allocations
    assert events is not None
    last_bytes = int(events.reserved_bytes[events.device == device][-1])
    return None if NONE in (device, last_bytes) else last_bytes


def _from_counters(trace: Trace) -> list[MemoryRow]:
    """Build rows from the allocator's counters before and after the recording.

    nbprof never resets the peak counter, so a peak that did not rise may be from earlier code.
    """
    if trace.devices.state_before is None or trace.devices.state_after is None:
        return []
    earlier = {d.cuda_index: d for d in trace.devices.state_before.devices if d.primary_context}
    rows = []
    for after in trace.devices.state_after.devices:
        before = earlier.get(after.cuda_index, DeviceState(allocated_bytes=0, reserved_bytes=0))
        record = after.record_allocated_bytes
        if record:
            is_ours = record > (before.record_allocated_bytes or 0)
            is_known = is_ours or record in (before.allocated_bytes, after.allocated_bytes)
            rows.append(
                MemoryRow(
                    device=after.label,
                    peak_allocated_bytes=record if is_known else None,
                    allocated_before_bytes=before.allocated_bytes or 0,
                    allocated_after_bytes=after.allocated_bytes,
                    reserved_before_bytes=before.reserved_bytes or 0,
                    reserved_after_bytes=after.reserved_bytes,
                )
            )
    return rows


def _history(trace: Trace, links: Links, events: Allocations) -> MemoryHistory:
    if events.size_bytes[0] < 0:  # Then the start may be the peak, and needs an event of its own.
        events = Allocations.concatenate([_start_of(trace, events), events])
    device, count = int(events.device[0]), len(events)
    freed_by, changes = None, events.size_bytes
    if (events.address != NONE).all():
        order = np.argsort(events.address, kind="stable")
        made, then = order[:-1], order[1:]
        pairs = (
            (events.address[made] == events.address[then])
            & (changes[made] > 0)
            & (changes[then] < 0)
        )
        freed_by = np.full(count, count)
        freed_by[made[pairs]] = then[pairs]
        changes = changes.clip(0)
        changes[then[pairs]] = events.size_bytes[then[pairs]]
    # The host's total counts only what traces have seen, with leftovers from earlier ones.
    has_totals = bool((events.allocated_bytes != NONE).all()) and (
        device != NONE or not trace.is_live
    )
    operator = links.operators.innermost(events.lane, events.time_ns)
    return MemoryHistory(
        device=device,
        time_ns=events.time_ns,
        size_bytes=events.size_bytes,
        address=events.address,
        allocated_bytes=events.allocated_bytes if has_totals else np.cumsum(changes),
        has_totals=has_totals,
        freed_by=freed_by,
        stack=stacks_at(trace.line_log, events.lane, events.time_ns),
        node=operator,
        operator=lookup(written_operators(links.operators), operator),
    )


def _start_of(trace: Trace, events: Allocations) -> Allocations:
    """Make an event that changes nothing, and has the total from before the first."""
    first = events.take(np.arange(1))
    total_bytes = np.where(
        first.allocated_bytes == NONE, NONE, first.allocated_bytes - first.size_bytes
    )
    return replace(
        first,
        time_ns=np.minimum(first.time_ns, trace.traced.start_ns.min(initial=trace.wall_ns)),
        size_bytes=0 * first.size_bytes,
        address=np.minimum(first.address, 0),
        allocated_bytes=total_bytes,
    )
