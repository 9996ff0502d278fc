"""Who holds tensor memory at one moment. Only names and sizes: never the tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from nbprof.model.notes import Note
from nbprof.model.segments import FailedAllocation, Segment

HolderKind: TypeAlias = Literal["variable", "output", "traceback", "garbage", "other"]

TRACEBACK, EARLIER_TRACEBACK = "the last traceback", "an earlier traceback"


@dataclass(frozen=True)
class HeldStorage:
    """One block of memory, however many tensors view it."""

    path: str
    """The expression that reaches it, such as "model.head.weight.grad"."""
    bytes: int
    also_held_by: tuple[str, ...]
    in_graph: bool = False
    """Whether the holder keeps it only through an autograd graph."""


@dataclass(frozen=True)
class Holder:
    name: str
    kind: HolderKind
    device: str
    bytes: int
    storages: tuple[HeldStorage, ...]
    """Largest first."""
    graph_bytes: int = 0
    """The part of `bytes` that it keeps through autograd graphs."""


@dataclass(frozen=True)
class DeviceAccount:
    """Where a device's used memory is. A part that cannot be known is None."""

    device: str
    named_bytes: int
    unnamed_bytes: int | None = None
    """Allocated, but reached from no name: workspaces, libraries' own tensors and rounding."""
    cached_bytes: int | None = None
    context_bytes: int | None = None
    """This process's memory outside PyTorch's allocator."""
    other_processes_bytes: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    largest_free_block_bytes: int | None = None
    """The largest piece of `cached_bytes`."""
    private_bytes: int | None = None
    """Free in the pools of CUDA graphs or of a `MemPool`, and so of no use to other code."""


@dataclass(frozen=True)
class Cleanup:
    """Code that frees memory."""

    code: tuple[str, ...]
    """Statements, to be run in order."""
    freed_bytes: int | None
    """None if what the search skipped may hold the same tensors."""
    is_enough: bool | None = None
    """Whether the code would then get past the allocation that failed. None if unknown."""
    lost: tuple[str, ...] = ()
    """What the user loses by it, as phrases such as "the weights in best_model"."""
    refilled: tuple[str, ...] = ()
    """The containers that it empties and that would fill up again, though they keep no graphs."""


@dataclass(frozen=True)
class Inventory:
    holders: tuple[Holder, ...]
    """Largest first."""
    devices: tuple[DeviceAccount, ...]
    truncated: bool = False
    notes: tuple[Note, ...] = ()
    releasable_bytes: int | None = None
    """What `%gpumemory --release` would free. None if the search was cut short."""
    cleanup: Cleanup | None = None
    """What frees the graphs that are kept, or makes room for the allocation that failed."""
    failure: FailedAllocation | None = None
    segments: tuple[Segment, ...] = ()
    broke_optimizer: bool = False
    """Whether the failure left an optimizer's state half built."""
    graph_keepers: tuple[Holder, ...] = ()
    """The holders of large autograd graphs, without their `storages`."""


@dataclass(frozen=True)
class Release:
    dropped: tuple[str, ...]
    freed_bytes: int
    """The size of the tensors that were freed."""
    returned_bytes: int | None
    """What PyTorch's cache returned to the driver. None if no GPU is in use."""
