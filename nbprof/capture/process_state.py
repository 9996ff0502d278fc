"""Adding to a snapshot what only this process's frameworks know."""

from __future__ import annotations

import dataclasses
import platform
import sys
from collections.abc import Mapping

from nbprof.gpu.history import HISTORY
from nbprof.gpu.rocm import machine_has_rocm
from nbprof.gpu.snapshot import read_snapshot
from nbprof.model.notes import Note
from nbprof.model.state import STRAY_CONTEXT_NOTE, DeviceState, Snapshot
from nbprof.tensors.allocator import AllocatorCounters, read_allocator
from nbprof.tensors.private import imported_torch

_OTHER_GPU_LIBRARIES = ("cupy", "jax", "numba.cuda", "pycuda", "tensorflow", "onnxruntime", "warp")
"""Their memory and their work are invisible here, so with them no context is called stray."""


def current_state() -> Snapshot:
    return with_frameworks(read_snapshot(), read_allocator())


def with_frameworks(
    snapshot: Snapshot, allocator: Mapping[int, AllocatorCounters] | None
) -> Snapshot:
    devices = tuple(_with_allocator(device, allocator) for device in snapshot.devices)
    strays = tuple(_stray_context_note(device) for device in devices if device.context_is_stray)
    snapshot = dataclasses.replace(snapshot, devices=devices, notes=strays + snapshot.notes)
    return snapshot if devices else _on_other_hardware(snapshot)


def _stray_context_note(device: DeviceState) -> Note:
    text = (
        f"{device.label} has a context, but holds no tensors and has run nothing. A context takes "
        "hundreds of MiB until the process ends."
    )
    return Note(STRAY_CONTEXT_NOTE, text, warning=True)


def _with_allocator(
    device: DeviceState, allocator: Mapping[int, AllocatorCounters] | None
) -> DeviceState:
    if device.cuda_index is None:
        return device
    counters = (allocator or {}).get(device.cuda_index, AllocatorCounters())
    torch = imported_torch()
    has_hidden_memory = any(name in sys.modules for name in _OTHER_GPU_LIBRARIES) or (
        allocator is None and torch is not None and torch.cuda.is_initialized()
    )
    is_the_only_user = device.processes is not None and len(device.processes) <= 1
    has_worked = device.cuda_index in HISTORY.devices_seen_working or (
        is_the_only_user and bool(device.utilization_percent)
    )
    is_used = has_hidden_memory or has_worked or counters.allocations or counters.reserved_bytes
    device = dataclasses.replace(device, context_is_stray=device.primary_context and not is_used)
    if allocator is None:
        return device
    return dataclasses.replace(
        device,
        allocated_bytes=counters.allocated_bytes,
        reserved_bytes=counters.reserved_bytes,
        record_allocated_bytes=counters.peak_allocated_bytes,
    )


def _on_other_hardware(snapshot: Snapshot) -> Snapshot:
    if machine_has_rocm():
        torch = imported_torch()
        text = (
            "This machine has ROCm. Kernels can be traced, but the driver's state, contexts and "
            "device readings are available only for NVIDIA GPUs."
        )
        fork_safe = not (torch and torch.cuda.is_initialized())
        return dataclasses.replace(snapshot, fork_safe=fork_safe, notes=(Note("rocm", text),))
    if platform.system() == "Darwin":
        text = "Apple GPUs offer no contexts, device readings or kernel traces; CPU work is traced."
        return dataclasses.replace(snapshot, notes=(Note("apple-gpu", text),))
    return snapshot
