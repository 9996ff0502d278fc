"""Whether reserved memory can serve a request, and which tensors keep it in pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from nbprof.model.segments import FailedAllocation, Segment
from nbprof.units import counted, percent, size

_MIB = 1 << 20
_LEAST_CACHED_SHARE = 0.05
"""Every full card has some crumbs. Less than this share of the reserved memory is only those."""
_MOST_PINNING_SHARE = 0.5
_MOST_PINS_NAMED = 3
_LEAST_NAMED_SHARE = 0.02
_EXPANDABLE_PAGE_BYTES = 20 * _MIB
_ROUNDING = 0.01
"""The error gives its sizes to as few as three digits."""
_NEARLY_FULL_SHARE = 0.85


@dataclass(frozen=True)
class Pin:
    """One holder's tensors that keep mostly empty segments from going back to the driver."""

    holder: str
    count: int
    size_bytes: int
    pinned_bytes: int
    """The free memory in those segments."""


def on_device(segments: Iterable[Segment], label: str) -> list[Segment]:
    return [segment for segment in segments if f"cuda:{segment.device}" == label]


def largest_free_block_bytes(segments: Iterable[Segment]) -> int | None:
    return max((segment.largest_free_bytes for segment in segments), default=None)


def is_fragmented(failure: FailedAllocation) -> bool:
    """Say whether enough memory was free, though not in one piece."""
    asked, cached = failure.asked_bytes, failure.cached_bytes
    if not asked or not cached or failure.allocated_bytes is None:
        return False
    is_much = cached >= _LEAST_CACHED_SHARE * (cached + failure.allocated_bytes)
    unreserved = failure.unreserved_bytes or 0
    return is_much and unreserved < _segment_bytes_for(asked) and cached + unreserved >= asked


def would_fit(
    failure: FailedAllocation, segments: Sequence[Segment], freed: Container[int]
) -> bool | None:
    """Say whether the request would succeed once the blocks at these addresses were freed."""
    asked, room = failure.asked_bytes, failure.unreserved_bytes
    if asked is None or room is None or None in (failure.allocated_bytes, failure.cached_bytes):
        return None
    room += (failure.allocated_bytes or 0) + (failure.cached_bytes or 0)
    for segment in segments:
        runs = groupby(segment.blocks, lambda block: block.is_free or block.address in freed)
        gaps = [sum(block.size_bytes for block in run) for is_free, run in runs if is_free]
        room -= segment.size_bytes
        if segment.is_private:
            continue
        if segment.is_for_small == (asked <= _MIB) and max(gaps, default=0) >= asked:
            return True
        if gaps == [segment.size_bytes]:
            room += segment.size_bytes
        elif segment.is_expandable:  # All but the pages at a gap's two ends can be unmapped.
            room += sum(max(0, gap - 2 * _EXPANDABLE_PAGE_BYTES) for gap in gaps)
    return room >= _segment_bytes_for(asked) * (1 + _ROUNDING)


def pins(segments: Iterable[Segment]) -> list[Pin]:
    """List who pins segments, the costliest first. Tensors share a segment's cost equally."""
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for segment in segments:
        used, free_bytes = [b for b in segment.blocks if not b.is_free], segment.free_bytes
        if free_bytes >= (1 - _MOST_PINNING_SHARE) * segment.size_bytes:
            for block in used:
                parts = (1, block.size_bytes, free_bytes // len(used))
                totals[block.holder] = [*map(sum, zip(totals[block.holder], parts, strict=True))]
    return sorted(
        (Pin(name, *sums) for name, sums in totals.items()), key=lambda p: -p.pinned_bytes
    )


def diagnosis(failure: FailedAllocation, segments: Sequence[Segment]) -> str:
    """Word a failure that `is_fragmented`. `segments` are the device's, soon afterwards."""
    asked, cached = failure.asked_bytes or 0, failure.cached_bytes or 0
    text = (
        f"Memory on {failure.device} is fragmented: a request for {size(asked)} failed, though "
        f"{size(cached)} was reserved and free"
    )
    if cached < asked:
        text += f" and {size(failure.unreserved_bytes or 0)} more was unreserved"
    largest = largest_free_block_bytes(segments)
    if largest is None or largest >= asked:  # The segments have changed since.
        return f"{text}."
    text += f". The largest free block is {size(largest)}."
    found = [pin for pin in pins(segments) if pin.pinned_bytes >= _LEAST_NAMED_SHARE * cached]
    if not found:
        return text
    named = [
        f"{pin.holder or 'no known holder'} ({counted(pin.count, 'tensor')} of "
        f"{size(pin.size_bytes)} in all, pinning {size(pin.pinned_bytes)})"
        for pin in found[:_MOST_PINS_NAMED]
    ]
    return f"{text} Live tensors keep mostly empty segments reserved: {', '.join(named)}."


def advice(failure: FailedAllocation) -> str:
    lasting = "long-lived tensors before the large temporary ones, or keep them on the CPU."
    needed = (failure.allocated_bytes or 0) + (failure.asked_bytes or 0)
    usable = sum(
        filter(None, (failure.allocated_bytes, failure.cached_bytes, failure.unreserved_bytes))
    )
    if needed > _NEARLY_FULL_SHARE * usable:
        lasting += (
            f" Even so, this request would leave memory {percent(needed, usable)} full, so the "
            "code may also have to need less."
        )
    if not failure.could_expand:
        return f"Allocate {lasting}"
    return (
        "Restart, and set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` in the environment "
        f"before importing torch. Or allocate {lasting}"
    )


def _segment_bytes_for(asked_bytes: int) -> int:
    """Work out what the allocator asks the driver for, when no free block fits."""
    if _MIB < asked_bytes < 10 * _MIB:
        return 20 * _MIB
    return -(-asked_bytes // (2 * _MIB)) * 2 * _MIB
