"""The memory that PyTorch's allocator has reserved on a GPU, and the requests that it refused."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.model.origin import SourceLine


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
    cached_bytes: int | None = None
    """Reserved by PyTorch, but not allocated."""
    unreserved_bytes: int | None = None
    """What the driver could still have given to this process."""
    total_bytes: int | None = None
    could_expand: bool = False
    """Whether `expandable_segments` exists on that platform and was off."""
    line: SourceLine | None = None
