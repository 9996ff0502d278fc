"""The report of `%gpumemory`, and of an out-of-memory error."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator

from nbprof.analysis.memory import fragmentation
from nbprof.errors import Faults
from nbprof.fragmentation import is_fragmented, is_too_large
from nbprof.model.holders import (
    EARLIER_TRACEBACK,
    TRACEBACK,
    DeviceAccount,
    Holder,
    Inventory,
    Release,
)
from nbprof.model.segments import FailedAllocation
from nbprof.units import counted, elided, known, size
from nbprof.views.report.blocks import (
    INCOMPLETE,
    Block,
    Code,
    Grid,
    Group,
    Headline,
    Report,
    Sentences,
    Warnings,
    each_alone,
)
from nbprof.views.report.palette import MEMORY_COLOUR
from nbprof.views.report.segments import segments_table
from nbprof.views.report.table import Table, TableRow

_MOST_HOLDERS = 12
_MOST_DETAILS = 10
_LEAST_UNLIMITED_SHARE = 0.9
_PARTS = {
    "named": "named_bytes",
    "unnamed": "unnamed_bytes",
    "cached": "cached_bytes",
    "private pools": "private_bytes",
    "context": "context_bytes",
    "other processes": "other_processes_bytes",
}
_PRIVATE_POOLS = (
    "Private pools are free memory that only a CUDA graph or a `MemPool` can use. It stays "
    "reserved until that is deleted. `torch.compile`'s `reduce-overhead` mode makes such graphs."
)
_EXPLANATION = (
    "Unnamed memory is allocated but reached from no name, as the workspaces of libraries are. "
    "Cached memory is free for PyTorch's own reuse. The context is the driver's share."
)


def memory_report(inventory: Inventory, released: Release | None) -> Report:
    faults = Faults()
    headline = faults.attempt(
        "make the headline", lambda: _headline(inventory, released), INCOMPLETE
    )
    makers: dict[str, Callable[[Inventory], Block | None]] = {
        "word the advice": _advice,
        "make the table of holders": _holders_table,
        "make the table of segments": _segments,
        "make the table of devices": _accounts,
        "write the footnotes": lambda each: Sentences(list(_footnotes(each)), "footnote", "- "),
    }
    body = each_alone(makers, inventory, faults)
    warnings = [note.text for note in inventory.notes if note.warning]
    return Report([Headline(headline), Warnings((*warnings, *faults.warnings)), *body])


def _headline(inventory: Inventory, released: Release | None) -> str:
    failure = inventory.failure
    occasion = _failed(failure) if failure else _released(released) if released else ""
    return f"{occasion} {_held(inventory)}".lstrip()


def _failed(failure: FailedAllocation) -> str:
    text = "Out of memory"
    if line := failure.line:
        text += f" at {line.place} (`{elided(line.source.strip(), 80)}`)"
    if failure.asked_bytes:
        text += f", asking for {fragmentation.request_text(failure)}"
    device = {"cpu": "the host", "cuda": "a GPU"}.get(failure.device, failure.device)
    return f"{text} on {device}."


def _released(release: Release) -> str:
    """Lead with the driver's share, which includes whatever was deleted just before."""
    dropped = elided(", ".join(release.dropped), 80)
    text = f"Dropped {dropped} and collected garbage" if dropped else "Collected garbage"
    if release.freed_bytes or not release.returned_bytes:
        text += f", freeing {size(release.freed_bytes)}"
    if release.returned_bytes:
        text = f"Returned {size(release.returned_bytes)} to the driver. {text}"
    return f"{text}."


def _held(inventory: Inventory) -> str:
    """Sum the holders' table, and name its first row."""
    if not inventory.holders:
        return "No tensors were found."
    first, total = inventory.holders[0], sum(holder.bytes for holder in inventory.holders)
    is_one_device = len({holder.device for holder in inventory.holders}) == 1
    where = {"garbage": f"is {first.name}", "other": "belongs to no variable"}
    part = where.get(first.kind, f"is in {first.name}")
    on_device = "" if is_one_device else f" on {first.device}"
    return f"Tensors hold {size(total)}, of which {size(first.bytes)}{on_device} {part}."


def _advice(inventory: Inventory) -> Group:
    code = inventory.cleanup.code if inventory.cleanup else ()
    return Group([Sentences([*_causes(inventory), *_cleanup(inventory)]), Code(code)])


def _causes(inventory: Inventory) -> Iterator[str]:
    failure, cleanup = inventory.failure, inventory.cleanup
    if failure:
        yield from _need(inventory, failure)
    if inventory.broke_optimizer:
        yield "Make the optimizer again before you rerun: the error left its state half built."
    if failure and is_fragmented(failure):
        yield fragmentation.diagnosis(failure, inventory.segments)
        yield fragmentation.advice(failure)
    keepers = [
        f"{each.name} keeps {size(each.graph_bytes)}"
        for each in inventory.graph_keepers
        if each.kind in ("variable", "traceback")
        and each.name not in (TRACEBACK, EARLIER_TRACEBACK)
    ]
    if keepers:
        yield (
            f"Through autograd graphs, {', and '.join(keepers)} of activations alive. Unless a "
            "backward pass is still to come, keep `.item()` or `.detach()` of a result, not the "
            "tensor itself."
        )
    if failure and cleanup and cleanup.refilled:
        yield (
            f"Results pile up in {' and '.join(cleanup.refilled)}, and will again. Keep `.item()` "
            "or `.cpu()` of each: even a small slice keeps its whole tensor on the GPU."
        )
    card_bytes = max((account.total_bytes or 0 for account in inventory.devices), default=0)
    if failure and 0 < (failure.total_bytes or 0) < _LEAST_UNLIMITED_SHARE * card_bytes:
        limit = size(failure.total_bytes or 0)
        yield f"PyTorch is limited to {limit} of this GPU's {size(card_bytes)}."


def _need(inventory: Inventory, failure: FailedAllocation) -> Iterator[str]:
    """Say that the code must need less, unless the clean-up is enough or may be."""
    is_enough = inventory.cleanup.is_enough if inventory.cleanup else None
    if (failure.asked_bytes or 0) > (failure.total_bytes or math.inf):
        cause = f"That is more than all the {size(failure.total_bytes or 0)} that PyTorch can use."
    elif is_too_large(failure) and not is_enough:
        own = size(failure.own_bytes or 0)
        cause = f"The code had itself built {own} when it failed, and would fail again as it is."
    elif is_enough is False:
        cause = "No variable that can be spared would make room for it."
    else:
        return
    saves = any(each.graph_bytes for each in inventory.holders)
    if saves and failure.in_model:
        yield (
            f"{cause} Use a smaller batch, or activation checkpointing. If no backward pass "
            "follows, use `torch.no_grad()`."
        )
    elif failure.in_model:
        yield f"{cause} Use a smaller batch."
    else:
        no_grad = ", or use `torch.no_grad()` if no backward pass follows" * saves
        yield f"{cause} The code must need less: try a smaller batch or smaller tensors{no_grad}."


def _cleanup(inventory: Inventory) -> Iterator[str]:
    cleanup = inventory.cleanup
    if not cleanup or not cleanup.code:
        return
    if cleanup.lost:
        yield f"The code below loses {', and '.join(cleanup.lost)}. Save what you need first."
    if cleanup.freed_bytes is None:
        yield "This lets go of the graphs:"
    else:
        enough = ", which makes room for that request" if cleanup.is_enough else ""
        yield f"This frees {size(cleanup.freed_bytes)}{enough}:"


def _holders_table(inventory: Inventory) -> Table:
    holders = inventory.holders
    rows = [
        TableRow(
            label=elided(holder.name + _in_brief(holder), 90),
            figures=(size(holder.bytes), holder.device, holder.kind),
            share=holder.bytes / holders[0].bytes,
            detail=_in_detail(holder),
        )
        for holder in holders[:_MOST_HOLDERS]
    ]
    rest = holders[_MOST_HOLDERS:]
    left_out = f"{len(rest):,} more ({size(sum(h.bytes for h in rest))}) in nbprof.memory()"
    columns = ("size", "device", "kind")
    return Table("Holder", columns, tuple(rows), MEMORY_COLOUR, left_out if rest else "")


def _in_brief(holder: Holder) -> str:
    storages, parts = holder.storages, []
    if len(storages) == 1 and not holder.graph_bytes:
        if storages[0].path != holder.name:
            parts.append(storages[0].path.removeprefix(f"{holder.name}, "))
    else:
        parts.append(counted(len(storages), "tensor"))
    if holder.graph_bytes:
        parts.append(f"{size(holder.graph_bytes)} in autograd graphs")
    if gradient_bytes := sum(each.bytes for each in storages if each.path.endswith(".grad")):
        parts.append(f"{size(gradient_bytes)} of gradients")
    others = Counter(name for each in storages for name in each.also_held_by)
    if others:
        parts.append("also in " + ", ".join(name for name, _ in others.most_common(3)))
    return f"  ({'; '.join(parts)})" if parts else ""


def _in_detail(holder: Holder) -> str:
    if len(holder.storages) == 1 or holder.kind in ("other", "garbage"):
        return ""
    lines = [f"{size(each.bytes):>10}  {each.path}" for each in holder.storages[:_MOST_DETAILS]]
    return "\n".join([*lines, "…"] if len(holder.storages) > _MOST_DETAILS else lines)


def _segments(inventory: Inventory) -> Table | None:
    failure = inventory.failure
    return segments_table(inventory.segments) if failure and is_fragmented(failure) else None


def _accounts(inventory: Inventory) -> Grid:
    parts = [part for part in _PARTS if part != "private pools" or _has_pools(inventory)]
    rows = [_account_row(each, parts) for each in inventory.devices if each.device != "cpu"]
    return Grid(("device", *parts, "used"), rows)


def _has_pools(inventory: Inventory) -> bool:
    return any(account.private_bytes for account in inventory.devices)


def _account_row(account: DeviceAccount, parts: list[str]) -> tuple[str, ...]:
    sizes = (known(getattr(account, _PARTS[part]), size) for part in parts)
    total = f" of {size(account.total_bytes)}" if account.total_bytes else ""
    return account.device, *sizes, known(account.used_bytes, size) + total


def _footnotes(inventory: Inventory) -> Iterator[str]:
    if inventory.releasable_bytes and not inventory.cleanup:
        flag = " --cpu" * any(holder.device == "cpu" for holder in inventory.holders)
        yield (
            f"`%gpumemory --release{flag}` frees the {size(inventory.releasable_bytes)} that only "
            "outputs, tracebacks and garbage hold."
        )
    yield from (note.text for note in inventory.notes if not note.warning)
    if any(account.device != "cpu" for account in inventory.devices):
        yield _EXPLANATION
    if _has_pools(inventory):
        yield _PRIVATE_POOLS
