"""The memory that PyTorch's allocator has reserved on a GPU, and the requests that it refused."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.model.origin import SourceLine

_SMALLEST_BLOCK_BYTES = 512


def block_bytes(size_bytes: int) -> int:
    """Round a size up, as the allocator does."""
    return -(-size_bytes // _SMALLEST_BLOCK_BYTES) * _SMALLEST_BLOCK_BYTES


@dataclass(frozen=True)
class Block:
    address: int
    size_bytes: int
    is_free: bool
    holder: str = ""
    """The variable that holds it, or the line that allocated it, if either is known."""


@dataclass(frozen=True)
class Segment:
    """One allocation from the driver, which can go back only when all its blocks are free."""

    device: int
    blocks: tuple[Block, ...]
    """In order of address, with no gaps."""
    is_for_small: bool = False
    """Whether it serves only requests of up to 1 MiB. The others serve only larger ones."""
    is_private: bool = False
    """Whether it belongs to a CUDA graph or another private pool."""
    is_expandable: bool = False
    stream: int = 0
    """Its free blocks serve only requests on this stream. The default stream is 0."""

    @property
    def size_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks)

    @property
    def free_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks if block.is_free)

    @property
    def largest_free_bytes(self) -> int:
        return max((block.size_bytes for block in self.blocks if block.is_free), default=0)


@dataclass(frozen=True)
class FailedAllocation:
    """The figures are those at the moment of failure. One that was not reported is None."""

    device: str
    """ "cpu", "cuda:1", or "cuda" if the error does not say which."""
    asked_bytes: int | None = None
    allocated_bytes: int | None = None
    """With the free blocks of private pools, as PyTorch's error counts it."""
    cached_bytes: int | None = None
    """Reserved by PyTorch, but not allocated."""
    unreserved_bytes: int | None = None
    """What the driver could still have given to this process."""
    total_bytes: int | None = None
    could_expand: bool = False
    """Whether `expandable_segments` exists on that platform and was off."""
    line: SourceLine | None = None
    is_rounded: bool = False
    """Whether `asked_bytes` is the size of the segment needed, as in PyTorch's error."""
    stream: int | None = None
    own_bytes: int | None = None
    """What the code that failed had built for itself, and would build again. Not its weights."""
    in_model: bool = False
    """Whether it failed in a forward or backward pass, which a smaller batch would make smaller."""
