"""The segments of a snapshot, whether it was taken just now or read from a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import msgspec

from nbprof.model.segments import Block, Segment

Device: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**15)]
Address: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**42)]
Stream: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Block(msgspec.Struct):
    size: Size
    state: str
    frames: Any = None


class _Segment(msgspec.Struct):
    address: Address
    blocks: list[_Block]
    device: Device = 0
    segment_type: str = "large"
    segment_pool_id: tuple[int, int] = (0, 0)
    is_expandable: bool = False
    stream: Stream = 0


def segments_of(listed: object, name: Callable[[Any], str] = lambda _: "") -> tuple[Segment, ...]:
    """Convert PyTorch's list. `name` gives the holder for the frames that allocated a block."""
    segments = []
    for each in msgspec.convert(listed, list[_Segment]):
        address, blocks = each.address, []
        for block in each.blocks:
            # One that awaits the end of some GPU work no longer counts as allocated.
            is_free = block.state != "active_allocated"
            blocks.append(
                Block(address, block.size, is_free, "" if is_free else name(block.frames))
            )
            address += block.size
        is_for_small, is_private = each.segment_type == "small", any(each.segment_pool_id)
        if address > each.address:
            pool = is_for_small, is_private, each.is_expandable, each.stream
            segments.append(Segment(each.device, tuple(blocks), *pool))
    return tuple(segments)
