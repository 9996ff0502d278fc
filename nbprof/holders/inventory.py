"""Reconciles the holders of memory with the allocator and NVML, and frees what IPython holds."""

from __future__ import annotations

import gc
import re
from collections.abc import Sequence
from traceback import walk_tb
from typing import Any

from nbprof.capture.backends.pytorch.allocator import AllocatorCounters, read_allocator
from nbprof.capture.backends.pytorch.readiness import imported_torch
from nbprof.capture.python.sources import Sources
from nbprof.gpu import driver
from nbprof.gpu.snapshot import read_snapshot
from nbprof.holders.census import take_census
from nbprof.holders.roots import drop, find_roots
from nbprof.model.holders import DeviceAccount, Holder, Inventory, OutOfMemory, Release
from nbprof.model.notes import Note
from nbprof.model.state import Device
from nbprof.shell import current_shell
from nbprof.units import size

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory")
_ASKED_FOR = re.compile(r"ried to allocate ([\d.]+ ?\w+)")


def take_inventory(cpu: bool, error: BaseException | None = None) -> Inventory:
    """List what holds memory. `cpu` adds host tensors, and `error`'s frames are searched too."""
    torch = imported_torch()
    holders: list[Holder] = []
    notes, is_cut = [], False
    if torch is None:
        notes.append(Note("PyTorch is not imported, and only its tensors can be named."))
    else:
        census = take_census(torch, current_shell(), error)
        holders = [holder for holder in census.holders if cpu or holder.device != "cpu"]
        is_cut = census.was_cut_short
        if len(holders) < len(census.holders):
            notes.append(Note("Host tensors are left out; --cpu lists them."))
    if is_cut:
        text = "The search ran out of time, so some tensors are listed without their holder."
        notes.append(Note(text, warning=True))

    readings: dict[str, Device] = {}
    if driver.devices_with_context():
        snapshot = read_snapshot()
        readings = {d.label: d for d in snapshot.devices if d.primary_context}
        notes += [note for note in snapshot.notes if "NVML" in note.text]
    allocator = {f"cuda:{i}": c for i, c in (read_allocator() or {}).items() if c.reserved_bytes}
    devices = sorted({*readings, *allocator, *(holder.device for holder in holders)})
    accounts = (_account(d, holders, allocator.get(d), readings.get(d)) for d in devices)
    return Inventory(tuple(holders), tuple(accounts), is_cut, tuple(notes))


def release(cpu: bool) -> Release:
    """Drop the tracebacks and outputs that hold tensors, collect, and empty PyTorch's cache."""
    torch, shell = imported_torch(), current_shell()
    if torch is None:
        return Release((), 0, None)
    before, reserved_bytes = take_census(torch, shell), _reserved_bytes()
    dropped = _drop_unless_variable(shell, before.holding_roots)
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    before_bytes, after_bytes = (
        sum(holder.bytes for holder in census.holders if cpu or holder.device != "cpu")
        for census in (before, take_census(torch, shell))
    )
    returned_bytes = reserved_bytes - _reserved_bytes() if torch.cuda.is_initialized() else None
    return Release(dropped, before_bytes - after_bytes, returned_bytes)


def as_out_of_memory(error: BaseException | None) -> OutOfMemory | None:
    message = error.args[0] if isinstance(error, RuntimeError) and error.args else None
    if error is None or not isinstance(message, str) or not _OUT_OF_MEMORY.search(message):
        return None
    asked_for = match[1] if (match := _ASKED_FOR.search(message)) else None
    if asked_for and asked_for.endswith(" bytes"):
        asked_for = size(int(asked_for.split()[0]))
    sources = Sources()
    for frame, number in reversed(list(walk_tb(error.__traceback__))):
        if sources.is_user_code(frame.f_code):
            line = sources.line(frame.f_code, number)
            return OutOfMemory(line.file, line.line, line.source.strip(), asked_for)
    return OutOfMemory(None, None, None, asked_for)


def _drop_unless_variable(shell: Any, names: set[str]) -> tuple[str, ...]:
    """Drop the named outputs and tracebacks. As a function, it frees its roots before gc runs."""
    roots = [r for r in find_roots(shell, None) if r.kind != "variable" and r.name in names]
    for root in roots:
        drop(shell, root)
    return tuple(dict.fromkeys(root.name for root in roots))


def _reserved_bytes() -> int:
    return sum(counters.reserved_bytes for counters in (read_allocator() or {}).values())


def _account(
    device: str,
    holders: Sequence[Holder],
    counters: AllocatorCounters | None,
    reading: Device | None,
) -> DeviceAccount:
    named = sum(h.bytes for h in holders if h.device == device and h.kind != "other")
    if counters is None and reading is None:
        return DeviceAccount(device, named)
    counters, reading = counters or AllocatorCounters(named, named), reading or Device()
    ours = next((p.memory_bytes for p in reading.processes or () if p.is_this_process), None)
    used = reading.memory_used_bytes
    return DeviceAccount(
        device=device,
        named_bytes=named,
        unnamed_bytes=max(0, counters.allocated_bytes - named),
        cached_bytes=counters.reserved_bytes - counters.allocated_bytes,
        context_bytes=None if ours is None else max(0, ours - counters.reserved_bytes),
        other_processes_bytes=None if ours is None or used is None else max(0, used - ours),
        used_bytes=used,
        total_bytes=reading.memory_total_bytes,
    )
