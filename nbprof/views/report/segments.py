"""A drawing of the allocator's segments, with those that waste the most first."""

from __future__ import annotations

from collections.abc import Sequence

from nbprof.analysis.memory.fragmentation import MOST_HOLDERS_NAMED, holders_of, worst_and_rest
from nbprof.model.segments import Segment
from nbprof.units import counted, size
from nbprof.views.report.palette import MEMORY_COLOUR
from nbprof.views.report.table import Table, TableRow

_CELLS = 100


def segments_table(segments: Sequence[Segment]) -> Table | None:
    if not segments:
        return None
    shown, rest = worst_and_rest(segments)
    longest = max(segment.size_bytes for segment in shown)
    names_devices = len({segment.device for segment in segments}) > 1
    rows = tuple(
        TableRow(
            label=f"cuda:{each.device}: " * names_devices
            + "private pool: " * each.is_private
            + _holders(each),
            figures=tuple(map(size, (each.size_bytes, each.free_bytes, each.largest_free_bytes))),
            nested_share=each.size_bytes / longest,
            pieces=_pieces(each, longest),
        )
        for each in shown
    )
    rest_bytes, free_bytes = sum(s.size_bytes for s in rest), sum(s.free_bytes for s in rest)
    left_out = f"{len(rest):,} more, of {size(rest_bytes)} with {size(free_bytes)} free"
    columns = ("size", "free", "largest gap")
    return Table("Segments (solid: in use)", columns, rows, MEMORY_COLOUR, left_out if rest else "")


def _holders(segment: Segment) -> str:
    used = [block for block in segment.blocks if not block.is_free]
    if not used:
        return "empty"
    holders = holders_of(segment)
    names = ", ".join(holders[:MOST_HOLDERS_NAMED]) + ", …" * (len(holders) > MOST_HOLDERS_NAMED)
    return counted(len(used), "tensor") + (f": {names}" if names else "")


def _pieces(segment: Segment, longest_bytes: int) -> tuple[tuple[float, float], ...]:
    """Snap the used blocks outwards to a grid, so that the smallest still shows."""
    cells: list[list[int]] = []
    offset = 0
    for block in segment.blocks:
        first, offset = offset * _CELLS // longest_bytes, offset + block.size_bytes
        last = -(-offset * _CELLS // longest_bytes)
        if block.is_free:
            continue
        if cells and first <= cells[-1][1]:
            cells[-1][1] = last
        else:
            cells.append([first, last])
    return tuple((first / _CELLS, (last - first) / _CELLS) for first, last in cells)
