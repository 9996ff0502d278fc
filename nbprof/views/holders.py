"""The report of `%gpumemory`, and of an out-of-memory error."""

from __future__ import annotations

from collections import Counter

from nbprof.model.holders import DeviceAccount, Holder, Inventory, OutOfMemory, Release
from nbprof.units import counted, elided, known, size
from nbprof.views.render.layout import grid_lines, joined, paragraphs, wrapped
from nbprof.views.render.templating import template
from nbprof.views.render.text import table_lines
from nbprof.views.report.table import Table, TableRow

_MOST_HOLDERS = 12
_MOST_DETAILS = 10
_ACCOUNT_COLUMNS = ("device", "named", "unnamed", "cached", "context", "other processes", "used")
_EXPLANATION = (
    "Unnamed memory is allocated but reached from no name: autograd graphs and workspaces. "
    "Cached memory is free for PyTorch's own reuse."
)


def render_holders_text(inventory: Inventory, occasion: Release | OutOfMemory | None) -> str:
    table = _holders_table(inventory)
    return joined(
        [
            wrapped(_headline(inventory, occasion), ""),
            paragraphs(_warnings(inventory), "! "),
            table_lines(table, len(table.rows)) if table.rows else [],
            grid_lines(_ACCOUNT_COLUMNS, _account_rows(inventory)),
            paragraphs(_footnotes(inventory), "- "),
        ]
    )


def render_holders_html(inventory: Inventory, occasion: Release | OutOfMemory | None) -> str:
    return template("holders.html").render(
        headline=_headline(inventory, occasion),
        warnings=_warnings(inventory),
        table=_holders_table(inventory),
        columns=_ACCOUNT_COLUMNS,
        accounts=_account_rows(inventory),
        footnotes=_footnotes(inventory),
    )


def _headline(inventory: Inventory, occasion: Release | OutOfMemory | None) -> str:
    holders = inventory.holders
    held = "No tensors are held on a GPU."
    if holders:
        total = size(sum(holder.bytes for holder in holders))
        held = f"Tensors hold {total}, of which {size(holders[0].bytes)} is in {holders[0].name}."
    if isinstance(occasion, OutOfMemory):
        place = f" at {occasion.file} line {occasion.line} ({occasion.source})"
        asked = f", asking for {occasion.asked_for}" if occasion.asked_for else ""
        return f"Out of memory{place if occasion.line else ''}{asked}. {held}"
    if isinstance(occasion, Release):
        dropped = elided(", ".join(occasion.dropped), 80) or "nothing"
        returned = occasion.returned_bytes
        to_driver = "" if returned is None else f" and returning {size(returned)} to the driver"
        return f"Dropped {dropped}, freeing {size(occasion.freed_bytes)}{to_driver}. {held}"
    return held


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
    on_gpu = any(holder.device != "cpu" for holder in holders)
    columns = ("size", "device", "kind")
    return Table("Holder", columns, tuple(rows), on_gpu, left_out if rest else "")


def _in_brief(holder: Holder) -> str:
    storages, parts = holder.storages, []
    if len(storages) == 1:
        if storages[0].path != holder.name:
            parts.append(storages[0].path.removeprefix(f"{holder.name}, "))
    else:
        parts.append(counted(len(storages), "tensor"))
    if gradient_bytes := sum(each.bytes for each in storages if each.path.endswith(".grad")):
        parts.append(f"{size(gradient_bytes)} of gradients")
    others = Counter(name for each in storages for name in each.also_held_by)
    if others:
        parts.append("also in " + ", ".join(name for name, _ in others.most_common(3)))
    return f"  ({'; '.join(parts)})" if parts else ""


def _in_detail(holder: Holder) -> str:
    if len(holder.storages) == 1 or holder.kind == "other":
        return ""
    lines = [f"{size(each.bytes):>10}  {each.path}" for each in holder.storages[:_MOST_DETAILS]]
    return "\n".join([*lines, "…"] if len(holder.storages) > _MOST_DETAILS else lines)


def _account_rows(inventory: Inventory) -> list[tuple[str, ...]]:
    return [_account_row(account) for account in inventory.devices if account.device != "cpu"]


def _account_row(account: DeviceAccount) -> tuple[str, ...]:
    parts = (
        *(account.named_bytes, account.unnamed_bytes, account.cached_bytes),
        *(account.context_bytes, account.other_processes_bytes),
    )
    total = f" of {size(account.total_bytes)}" if account.total_bytes else ""
    return account.device, *(known(p, size) for p in parts), known(account.used_bytes, size) + total


def _warnings(inventory: Inventory) -> list[str]:
    return [note.text for note in inventory.notes if note.warning]


def _footnotes(inventory: Inventory) -> list[str]:
    footnotes = [note.text for note in inventory.notes if not note.warning]
    if spare := sum(h.bytes for h in inventory.holders if h.kind in ("output", "traceback")):
        footnotes.insert(
            0, f"%gpumemory --release frees the {size(spare)} in outputs and tracebacks."
        )
    return [*footnotes, _EXPLANATION] if _account_rows(inventory) else footnotes
