"""Reading PyTorch's CUDA allocator, which creates no context and resets nothing."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass

from nbprof.model.segments import Segment
from nbprof.tensors.private import imported_torch

_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
_EXPANDS = re.compile(r"expandable_segments\s*:\s*True")


@dataclass(frozen=True)
class AllocatorCounters:
    allocated_bytes: int = 0
    reserved_bytes: int = 0
    peak_allocated_bytes: int = 0
    """Since the process began, or since the user last reset it."""
    allocations: int = 0


def read_allocator() -> dict[int, AllocatorCounters] | None:
    """By device. Devices that PyTorch has not used may be left out. None without a GPU build."""
    torch = imported_torch()
    if torch is None or not (torch.version.cuda or torch.version.hip):
        return None
    counters = {}
    for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        try:
            stats = torch.cuda.memory_stats_as_nested_dict(device)
            counters[device] = AllocatorCounters(
                allocated_bytes=stats["allocated_bytes"]["all"]["current"],
                reserved_bytes=stats["reserved_bytes"]["all"]["current"],
                peak_allocated_bytes=stats["allocated_bytes"]["all"]["peak"],
                allocations=stats["allocation"]["all"]["allocated"],
            )
        except (RuntimeError, KeyError):  # A plugged-in allocator need not keep statistics.
            return None
    return counters


def read_segments() -> tuple[Segment, ...]:
    """List the reserved memory of all devices. Another allocator than PyTorch's own gives none."""
    from nbprof.formats.allocator.segments import segments_of

    torch = imported_torch()
    if torch is None or not torch.cuda.is_initialized():
        return ()
    try:
        try:
            listed = torch.cuda.memory_snapshot(include_traces=False)
        except TypeError:  # Older releases copy any history too, which is only slower.
            listed = torch.cuda.memory_snapshot()
    except RuntimeError:
        return ()
    return segments_of(listed)


def could_expand_segments() -> bool:
    """Say whether `expandable_segments` exists on this platform and is not yet asked for."""
    is_set = any(_EXPANDS.search(os.environ.get(name, "")) for name in _SETTINGS)
    if is_set or sys.platform != "linux":
        return False
    return not any(segment.is_expandable for segment in read_segments())
