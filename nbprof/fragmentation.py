"""Whether reserved memory can serve a request, and which tensors keep it in pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from nbprof.model.segments import FailedAllocation, Segment

_MIB = 1 << 20
_LEAST_CACHED_SHARE = 0.05
"""Every full card has some crumbs. Less than this share of the reserved memory is only those."""
_MOST_PINNING_SHARE = 0.5
_EXPANDABLE_PAGE_BYTES = 20 * _MIB
_ROUNDING = 0.01
"""The error gives its sizes to as few as three digits."""
_MARGIN_BYTES = 16 * _MIB
"""Under a memory fraction, the unreserved memory is worked out from three such sizes."""
_FEWEST_REQUESTS_CACHED = 2
"""Code that fills the GPU by itself gains little from a cache with room for fewer such requests."""
_SMALL_SEGMENT_BYTES, _MEDIUM_SEGMENT_BYTES = 2 * _MIB, 20 * _MIB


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
    return max(
        (0 if each.is_private else each.largest_free_bytes for each in segments), default=None
    )


def private_bytes(segments: Iterable[Segment]) -> int:
    """Sum the free blocks of private pools, which serve no ordinary request and stay reserved."""
    return sum(segment.free_bytes for segment in segments if segment.is_private)


def freed_since_bytes(failure: FailedAllocation, segments: Sequence[Segment]) -> int:
    """Work out what the error itself freed, such as the operands of the line that failed."""
    then = failure.allocated_bytes or 0
    now = sum(each.size_bytes - each.free_bytes for each in segments) + private_bytes(segments)
    return then - now if segments and then - now > _ROUNDING * then else 0


def is_too_large(failure: FailedAllocation) -> bool:
    """Say whether the code that failed had taken most of the memory itself.

    A pass through a model goes on after the request, so there the request counts as taken.
    """
    own = failure.own_bytes
    if not own or failure.allocated_bytes is None:
        return False
    return own + failure.in_model * (failure.asked_bytes or 0) > failure.allocated_bytes - own


def is_fragmented(failure: FailedAllocation) -> bool:
    """Say whether enough memory was free, though not in one piece, and that is worth mending."""
    asked, cached = failure.asked_bytes, failure.cached_bytes
    if not asked or not cached or failure.allocated_bytes is None:
        return False
    if is_too_large(failure) and cached < _FEWEST_REQUESTS_CACHED * asked:
        return False
    is_much = cached >= _LEAST_CACHED_SHARE * (cached + failure.allocated_bytes)
    unreserved = failure.unreserved_bytes or 0
    return is_much and unreserved < _segment_bytes(failure) and cached + unreserved >= asked


def would_fit(
    failure: FailedAllocation, segments: Sequence[Segment], freed: Container[int]
) -> bool | None:
    """Say whether the request would succeed once the blocks at these addresses were freed.

    Return None if that depends on its exact size or its stream, and they are not known.
    """
    if not segments or failure.asked_bytes is None or failure.unreserved_bytes is None:
        return None
    least, most = request_bytes(failure)
    streams = {segment.stream for segment in segments if not segment.is_private}
    sure_streams = streams if failure.stream is None and len(streams) == 1 else {failure.stream}
    room, may_fit = max(0, failure.unreserved_bytes - _MARGIN_BYTES), False
    for segment in (each for each in segments if not each.is_private):
        runs = groupby(segment.blocks, lambda block: block.is_free or block.address in freed)
        gaps = [sum(block.size_bytes for block in run) for is_free, run in runs if is_free]
        if gaps == [segment.size_bytes]:
            room += segment.size_bytes
        elif segment.is_expandable:  # All but the pages at a gap's two ends can be unmapped.
            room += sum(max(0, gap - 2 * _EXPANDABLE_PAGE_BYTES) for gap in gaps)
        if could_serve(segment, failure) and (gap := max(gaps, default=0)) >= least:
            if gap >= most and segment.stream in sure_streams:
                return True
            may_fit |= gap > segment.largest_free_bytes
    return room >= _segment_bytes(failure) * (1 + _ROUNDING) or (None if may_fit else False)


def pins(segments: Iterable[Segment]) -> list[Pin]:
    """List who pins segments, the costliest first. Tensors share a segment's cost equally."""
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for segment in segments:
        used, free_bytes = [b for b in segment.blocks if not b.is_free], segment.free_bytes
        if not segment.is_private and free_bytes >= (1 - _MOST_PINNING_SHARE) * segment.size_bytes:
            for block in used:
                parts = (1, block.size_bytes, free_bytes // len(used))
                totals[block.holder] = [*map(sum, zip(totals[block.holder], parts, strict=True))]
    return sorted(
        (Pin(name, *sums) for name, sums in totals.items()), key=lambda p: -p.pinned_bytes
    )


def could_serve(segment: Segment, failure: FailedAllocation) -> bool:
    is_its_pool = segment.is_for_small == (request_bytes(failure)[1] <= _MIB)
    return is_its_pool and not segment.is_private and failure.stream in (None, segment.stream)


def request_bytes(failure: FailedAllocation) -> tuple[int, int]:
    """Give the least and the most that was asked for. Smaller requests share two segment sizes."""
    asked = failure.asked_bytes or 0
    if failure.is_rounded and asked == _SMALL_SEGMENT_BYTES:
        return 1, _MIB
    if failure.is_rounded and asked == _MEDIUM_SEGMENT_BYTES:
        return _MIB + 1, asked
    return asked, asked


def _segment_bytes(failure: FailedAllocation) -> int:
    """Work out what the allocator asks the driver for, when no free block fits."""
    most = request_bytes(failure)[1]
    if _MIB < most < 10 * _MIB:
        return _MEDIUM_SEGMENT_BYTES
    return -(-most // _SMALL_SEGMENT_BYTES) * _SMALL_SEGMENT_BYTES
