"""Reading the counters of PyTorch's CUDA allocator, which creates no context and resets nothing."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.capture.backends.pytorch.readiness import imported_torch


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
