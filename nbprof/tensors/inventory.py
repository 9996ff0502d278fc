"""Reconciles the holders of memory with the allocator and NVML, and frees what IPython holds."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nbprof.fragmentation import largest_free_block_bytes, on_device, private_bytes
from nbprof.gpu import driver
from nbprof.gpu.snapshot import read_snapshot
from nbprof.model.holders import DeviceAccount, Holder, Inventory, Release
from nbprof.model.notes import Note
from nbprof.model.segments import FailedAllocation, Segment
from nbprof.model.state import NVML_NOTE, DeviceState
from nbprof.shell import current_shell
from nbprof.tensors import private
from nbprof.tensors.allocator import (
    AllocatorCounters,
    read_allocator,
    read_segments,
)
from nbprof.tensors.census import UNSORTED, Census, collector_paused, take_census
from nbprof.tensors.cleanup import Planner, without_promise
from nbprof.tensors.failed_code import read_failed_code
from nbprof.tensors.out_of_memory import was_making_optimizer_state
from nbprof.tensors.private import imported_torch
from nbprof.tensors.roots import drop, find_roots

_LEAST_UNSORTED_SHARE = 0.05
_LEAST_GRAPH_SHARE = 0.1
_LEAST_GRAPH_BYTES = 1 << 20


def take_inventory(cpu: bool) -> Inventory:
    """List what holds GPU memory, and with `cpu` host memory too."""
    return _inventory(_kinds(cpu), None, None)


def inventory_at_failure(failure: FailedAllocation, error: BaseException | None) -> Inventory:
    """List what holds memory on the device that ran out. `error`'s frames are searched too."""
    is_unknown = failure.device == "cuda"
    return _inventory(_kinds(False) if is_unknown else failure.device.__eq__, failure, error)


def release(cpu: bool) -> Release:
    """Drop the tracebacks and outputs that hold such memory, collect, and empty PyTorch's cache."""
    torch, shell = imported_torch(), current_shell()
    if torch is None:
        return Release((), 0, None)

    def host_bytes(census: Census) -> int:
        return sum(claim.storage.size_bytes for claim in census.on("cpu".__eq__).claims)

    census, before = take_census(torch, shell).on(_kinds(cpu)), _gpu_totals()
    names = {name.name for claim in census.claims for name in claim.holders}
    dropped = _drop_unless_variable(shell, names)
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    freed_bytes, returned_bytes = (
        old - new for old, new in zip(before, _gpu_totals(), strict=True)
    )
    if cpu:
        freed_bytes += host_bytes(census) - host_bytes(take_census(torch, shell))
    return Release(dropped, freed_bytes, returned_bytes if torch.cuda.is_initialized() else None)


def _kinds(cpu: bool) -> Callable[[str], bool]:
    return lambda device: cpu or device != "cpu"


@collector_paused()  # Or garbage could be in the census, and gone when the allocator is read.
def _inventory(
    is_wanted: Callable[[str], bool], failure: FailedAllocation | None, error: BaseException | None
) -> Inventory:
    torch, shell = imported_torch(), current_shell()
    whole = Census([]) if torch is None else take_census(torch, shell, error)
    census = whole.on(is_wanted)
    holders, notes = census.holders(), _notes(torch, whole, is_wanted("cpu") or bool(failure))
    unsorted_bytes = sum(holder.bytes for holder in holders if holder.name == UNSORTED)
    if is_unsorted := unsorted_bytes > _LEAST_UNSORTED_SHARE * sum(h.bytes for h in holders):
        text = (
            "There was no time to tell which tensors are garbage. `%gpumemory --release` frees any."
        )
        notes.append(Note("garbage-unsorted", text, warning=True))
    segments = [each for each in read_segments() if is_wanted(f"cuda:{each.device}")]

    readings: dict[str, DeviceState] = {}
    if driver.devices_with_context():
        snapshot = read_snapshot()
        readings = {d.label: d for d in snapshot.devices if d.primary_context}
        notes += [note for note in snapshot.notes if note.code == NVML_NOTE]
    allocator = {f"cuda:{i}": c for i, c in (read_allocator() or {}).items() if c.reserved_bytes}
    devices = filter(is_wanted, sorted({*readings, *allocator, *(h.device for h in holders)}))
    accounts = tuple(
        _account(device, holders, allocator.get(device), readings.get(device), segments)
        for device in devices
    )
    code = read_failed_code(torch, shell, error)
    keepers = _graph_keepers(holders)
    planner = Planner(census, keepers, segments, code, shell is not None)
    if failure:
        failure = replace(failure, own_bytes=planner.own_bytes(failure))
    inventory = Inventory(
        tuple(holders),
        accounts,
        census.was_cut_short or census.met_backward or census.met_deep_graph,
        tuple(notes),
        failure=failure,
        segments=_with_holders(segments, census) if failure else (),
        broke_optimizer=failure is not None and was_making_optimizer_state(error),
        graph_keepers=keepers,
    )
    if census.was_cut_short or census.met_backward:
        return inventory
    if census.met_deep_graph:
        return replace(inventory, cleanup=without_promise(planner.for_graphs()))
    cleanup = planner.for_failure(failure) if failure else planner.for_graphs()
    if is_unsorted and cleanup and not cleanup.is_enough:
        cleanup = replace(cleanup, is_enough=None)
    return replace(inventory, releasable_bytes=planner.freed_bytes(), cleanup=cleanup)


def _graph_keepers(holders: Sequence[Holder]) -> tuple[Holder, ...]:
    least_bytes = max(_LEAST_GRAPH_BYTES, _LEAST_GRAPH_SHARE * sum(h.bytes for h in holders))
    return tuple(replace(h, storages=()) for h in holders if h.graph_bytes >= least_bytes)


def _notes(torch: Any, census: Census, is_host_settled: bool) -> list[Note]:
    if torch is None:
        return [Note("no-torch", "PyTorch is not imported, and only its tensors can be named.")]
    notes = []
    if census.was_cut_short:
        text = "The search ran out of time, so some holders hold more than is shown."
        notes.append(Note("search-cut-short", text, warning=True))
    if census.met_backward:
        text = (
            "A thread was in a backward pass or working on gradients, so graphs and gradients "
            "could not be read safely and were skipped. Some holders hold more than is shown."
        )
        notes.append(Note("backward-running", text, warning=True))
    if census.met_deep_graph:
        text = (
            "An autograd graph was too deep to read safely, and its older part was skipped, so "
            "some holders hold more than is shown. A running sum such as `total += loss` makes "
            "such a graph; add `loss.item()` instead."
        )
        notes.append(Note("graph-too-deep", text, warning=True))
    if not private.can_read_graphs(torch):
        text = "This PyTorch is too old to show what autograd graphs keep, so that is unnamed."
        notes.append(Note("graphs-unreadable", text, warning=True))
    if not is_host_settled and census.on("cpu".__eq__).claims:
        notes.append(Note("host-left-out", "Host tensors are left out; `--cpu` lists them."))
    return notes


def _with_holders(segments: Sequence[Segment], census: Census) -> tuple[Segment, ...]:
    owners = {claim.storage.address: claim.owner.name for claim in census.claims}
    return tuple(
        replace(
            each, blocks=tuple(replace(b, holder=owners.get(b.address, "")) for b in each.blocks)
        )
        for each in segments
    )


def _drop_unless_variable(shell: Any, names: set[str]) -> tuple[str, ...]:
    """Drop the named outputs and tracebacks. As a function, it frees its roots before gc runs."""
    roots = [r for r in find_roots(shell, None) if r.kind != "variable" and r.name in names]
    for root in roots:
        drop(shell, root)
    return tuple(dict.fromkeys(root.name for root in roots))


def _gpu_totals() -> tuple[int, int]:
    """Sum the allocated and the reserved bytes."""
    counters = (read_allocator() or {}).values()
    return sum(c.allocated_bytes for c in counters), sum(c.reserved_bytes for c in counters)


def _account(
    device: str,
    holders: Sequence[Holder],
    counters: AllocatorCounters | None,
    reading: DeviceState | None,
    segments: Sequence[Segment],
) -> DeviceAccount:
    named = sum(h.bytes for h in holders if h.device == device and h.kind != "other")
    if counters is None and reading is None:
        return DeviceAccount(device, named)
    counters, reading = counters or AllocatorCounters(named, named), reading or DeviceState()
    ours = next((p.memory_bytes for p in reading.processes or () if p.is_this_process), None)
    used, own = reading.memory_used_bytes, on_device(segments, device)
    return DeviceAccount(
        device=device,
        named_bytes=named,
        unnamed_bytes=max(0, counters.allocated_bytes - named),
        cached_bytes=counters.reserved_bytes - counters.allocated_bytes - private_bytes(own),
        context_bytes=None if ours is None else max(0, ours - counters.reserved_bytes),
        other_processes_bytes=None if ours is None or used is None else max(0, used - ours),
        used_bytes=used,
        total_bytes=reading.memory_total_bytes,
        largest_free_block_bytes=largest_free_block_bytes(own),
        private_bytes=private_bytes(own),
    )
