"""What a report says about fragmentation, and which segments and holders it shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from nbprof.fragmentation import (
    Pin,
    could_serve,
    is_fragmented,
    largest_free_block_bytes,
    on_device,
    pins,
    request_bytes,
)
from nbprof.model.segments import FailedAllocation, Segment
from nbprof.units import counted, percent, size

_MOST_PINS_NAMED = 3
_MOST_SEGMENTS_DRAWN = 15
MOST_HOLDERS_NAMED = 2
"""In one segment."""
_LEAST_NAMED_SHARE = 0.02
_NEARLY_FULL_SHARE = 0.85


def request_text(failure: FailedAllocation) -> str:
    least, most = request_bytes(failure)
    return "up to " * (least < most) + size(failure.asked_bytes or 0)


def _worst_pins(failure: FailedAllocation, segments: Iterable[Segment]) -> list[Pin]:
    least_bytes = _LEAST_NAMED_SHARE * (failure.cached_bytes or 0)
    return [pin for pin in pins(segments) if pin.pinned_bytes >= least_bytes][:_MOST_PINS_NAMED]


def worst_and_rest(segments: Iterable[Segment]) -> tuple[list[Segment], list[Segment]]:
    """Split off the segments that waste the most, which a report draws."""
    # The allocator gives an empty segment back before it fails, so only the others matter.
    ordered = sorted(segments, key=lambda s: (s.free_bytes == s.size_bytes, -s.free_bytes))
    return ordered[:_MOST_SEGMENTS_DRAWN], ordered[_MOST_SEGMENTS_DRAWN:]


def holders_of(segment: Segment) -> list[str]:
    """List the known holders, the largest first."""
    sizes = Counter[str]()
    for block in segment.blocks:
        sizes[block.holder] += block.size_bytes
    return [name for name, _ in sizes.most_common() if name]


def holders_shown(failure: FailedAllocation | None, segments: Sequence[Segment]) -> set[str]:
    """Give the holders that a profile names, in its diagnosis and its drawing of the segments."""
    if failure is None or not is_fragmented(failure):
        return set()
    drawn, _ = worst_and_rest(segments)
    names = {name for each in drawn for name in holders_of(each)[:MOST_HOLDERS_NAMED]}
    return names | {p.holder for p in _worst_pins(failure, on_device(segments, failure.device))}


def diagnosis(failure: FailedAllocation, segments: Sequence[Segment]) -> str:
    """Word a failure that `is_fragmented`. `segments` are the device's, soon afterwards."""
    asked, cached = failure.asked_bytes or 0, failure.cached_bytes or 0
    text = (
        f"Memory on {failure.device} is fragmented: a request for {request_text(failure)} failed, "
        f"though {size(cached)} was reserved and free"
    )
    if cached < asked:
        text += f" and {size(failure.unreserved_bytes or 0)} more was unreserved"
    largest = largest_free_block_bytes(s for s in segments if could_serve(s, failure))
    if largest is None or largest >= asked:  # It is another stream's, or has been freed since.
        return f"{text}."
    text += f". The largest free block is {size(largest)}."
    if not (found := _worst_pins(failure, segments)):
        return text
    named = [
        f"{pin.holder or 'no known holder'} ({counted(pin.count, 'tensor')} of "
        f"{size(pin.size_bytes)} in all, pinning {size(pin.pinned_bytes)})"
        for pin in found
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
