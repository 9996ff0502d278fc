"""Who holds tensor memory at one moment. Only names and sizes: never the tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from nbprof.model.notes import Note

HolderKind: TypeAlias = Literal["variable", "output", "traceback", "other"]


@dataclass(frozen=True)
class HeldStorage:
    """One block of memory, however many tensors view it."""

    path: str
    """The expression that reaches it, such as "model.head.weight.grad"."""
    bytes: int
    also_held_by: tuple[str, ...]


@dataclass(frozen=True)
class Holder:
    name: str
    kind: HolderKind
    device: str
    bytes: int
    storages: tuple[HeldStorage, ...]
    """Largest first."""


@dataclass(frozen=True)
class DeviceAccount:
    """Where a device's used memory is. A part that cannot be known is None."""

    device: str
    named_bytes: int
    unnamed_bytes: int | None = None
    """Allocated, but reached from no name: autograd graphs, workspaces and rounding."""
    cached_bytes: int | None = None
    context_bytes: int | None = None
    """This process's memory outside PyTorch's allocator."""
    other_processes_bytes: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None


@dataclass(frozen=True)
class Inventory:
    holders: tuple[Holder, ...]
    """Largest first."""
    devices: tuple[DeviceAccount, ...]
    truncated: bool = False
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Release:
    dropped: tuple[str, ...]
    freed_bytes: int
    """The size of the tensors that were freed."""
    returned_bytes: int | None
    """What PyTorch's cache returned to the driver. None if no GPU is in use."""


@dataclass(frozen=True)
class OutOfMemory:
    file: str | None
    line: int | None
    source: str | None
    asked_for: str | None
    """In the allocator's own words, such as "20.00 GiB"."""
