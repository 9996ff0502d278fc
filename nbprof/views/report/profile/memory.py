"""The memory of a recording, for its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from nbprof.analysis.memory.advice import bytes_by_use, peak_advice, snapshot_advice
from nbprof.analysis.memory.fragmentation import request_text
from nbprof.analysis.memory.history import MemoryRow, gpus_or_host
from nbprof.analysis.memory.peak import PeakRow, Use
from nbprof.analysis.process import ProcessAnalysis
from nbprof.fragmentation import is_fragmented
from nbprof.model.origin import SourceLine
from nbprof.source.kernel_names import LONGEST
from nbprof.units import counted, elided, percent, size
from nbprof.views.report.palette import MEMORY_COLOUR
from nbprof.views.report.segments import segments_table
from nbprof.views.report.table import MOST_ROWS, Table, TableRow
from nbprof.views.report.targets import Target, line_key

_LEAST_NAMED_SHARE = 0.05
_OLDER = f"({Use.OLDER.label})"


def memory_sentences(process: ProcessAnalysis) -> tuple[str, ...]:
    if process.trace.is_memory_snapshot:
        return tuple(map(_at_the_end, process.memory))
    return tuple(
        " ".join(filter(None, [_totals(row, process), _parts(row, process)]))
        for row in rows_shown(process)
    )


def memory_advice(process: ProcessAnalysis) -> list[str]:
    if process.trace.is_memory_snapshot:
        row = _fullest(process)
        known = (
            row and row.peak_allocated_bytes is not None and snapshot_advice(process, row.device)
        )
        return [known] if known else []
    divided = (row for row in rows_shown(process) if _parts(row, process))
    advice = filter(None, (peak_advice(process, row.device) for row in divided))
    return [f"If memory is short: {each}" for each in dict.fromkeys(advice)]


def _fullest(process: ProcessAnalysis) -> MemoryRow | None:
    return max(
        process.memory,
        key=lambda r: r.peak_allocated_bytes or r.allocated_after_bytes or 0,
        default=None,
    )


def snapshot_headline(process: ProcessAnalysis) -> Iterator[str]:
    if failure := process.trace.memory.failed_allocation:
        place = f" at {failure.line.place}" if failure.line else ""
        asked = request_text(failure)
        yield f"{failure.device} ran out of memory{place}, asking for {asked}"
    row = _fullest(process)
    if row is None or row.peak_allocated_bytes is None:
        yield "This memory snapshot has no history of allocations, so its peak is not known"
        return
    yield f"In this memory snapshot, {row.device} peaked at {size(row.peak_allocated_bytes)}"
    lines = _sums([each for each in process.peak_tensors if each.device == row.device], _place)
    del lines[None]
    for line, size_bytes in lines.most_common(1):
        share = percent(size_bytes, row.peak_allocated_bytes)
        yield f"The line that allocated the most of that ({share}) is {line}"


def memory_tables(process: ProcessAnalysis) -> list[Table]:
    """Split the peak in each way that the trace allows, and draw the segments if they matter."""
    trace, labels = process.trace, {each.label for each in gpus_or_host(process.memory_histories)}
    rows = [row for row in process.peak_tensors if row.device in labels]
    splits: dict[str, tuple[Callable[[PeakRow], str | None], str]] = {
        "line": (_line, "(no line of yours)"),
        "use": (lambda row: row.use if process.program.has_operators else None, ""),
        "module": (lambda row: row.module, "(outside any module)"),
        "operator": (lambda row: row.operator, "(outside any operator)"),
        "phase": (lambda row: row.phase, ""),
    }
    tables = [_split(by, rows, *splits[by]) for by in splits]
    tables.append(_largest(rows))
    if peak_ns := next((each.peak_ns for each in rows_shown(process)), None):
        margin_ns = trace.wall_ns // 50
        peak = Target(range_ns=(max(0, peak_ns - margin_ns), peak_ns + margin_ns))
        tables = [each and _leading_to(peak, each) for each in tables]
    if trace.is_memory_snapshot and not rows:
        tables.append(_at_the_end_by_line(process))
    failure = trace.memory.failed_allocation
    if trace.is_memory_snapshot or (failure and is_fragmented(failure)):
        tables.append(segments_table(trace.memory.segments))
    return list(filter(None, tables))


def _leading_to(peak: Target, table: Table) -> Table:
    """A click on a row zooms to the peak, and lights the row's line, module or operator."""
    targets = (replace(each.target or peak, range_ns=peak.range_ns) for each in table.rows)
    rows = (replace(row, target=target) for row, target in zip(table.rows, targets, strict=True))
    return replace(table, rows=tuple(rows))


def _target_of(by: str, row: PeakRow) -> Target | None:
    if by == "line" and row.file and row.line:
        line = SourceLine(row.file, row.line, row.source or "")
        return Target(line_key(line), line.place)
    if by == "module" and row.module:
        return Target.of("module", row.module)
    return Target.of("operator", row.operator) if by == "operator" and row.operator else None


def rows_shown(process: ProcessAnalysis) -> list[MemoryRow]:
    return [row for row in process.memory if row.device != "cpu"] or process.memory


def _totals(row: MemoryRow, process: ProcessAnalysis) -> str:
    peak_bytes = row.peak_allocated_bytes
    if row.allocated_before_bytes is None:
        return f"Tensors made on {row.device} while tracing peaked at {size(peak_bytes or 0)}."
    before, after = size(row.allocated_before_bytes), size(row.allocated_after_bytes or 0)
    text = f"Tensors on {row.device} took {before} before and {after} after"
    if before == after:
        text = f"Tensors on {row.device} took {after} before and after"
    if row.reserved_after_bytes is not None:
        text += f", when PyTorch had reserved {size(row.reserved_after_bytes)}"
    if peak_bytes is not None:
        return f"{text}. They peaked at {size(peak_bytes)}."
    could_record = process.program.takes_our_options and process.trace.memory.known_storages is None
    return f"{text}. `--memory` finds the peak." if could_record else f"{text}."


def _parts(row: MemoryRow, process: ProcessAnalysis) -> str:
    sums = bytes_by_use(process, row.device)
    least_bytes = _LEAST_NAMED_SHARE * sums.total()
    parts = [f"{use.label} {size(n)}" for use, n in sums.most_common() if n >= least_bytes]
    if not parts or set(sums) <= {Use.OTHER}:
        return ""
    if rest_bytes := sum(n for n in sums.values() if n < least_bytes):
        parts.append(f"the rest {size(rest_bytes)}")
    return f"At the peak: {', '.join(parts)}."


def _at_the_end(row: MemoryRow) -> str:
    text = (
        f"At the end, tensors on {row.device} took {size(row.allocated_after_bytes or 0)} of the "
        f"{size(row.reserved_after_bytes or 0)} that PyTorch had reserved."
    )
    largest = row.largest_free_block_bytes
    return f"{text} The largest free block was {size(largest)}." if largest else text


def _place(row: PeakRow) -> str | None:
    return f"{row.file} line {row.line}" if row.file else None


def _line(row: PeakRow) -> str | None:
    return f"{row.file}:{row.line}  {(row.source or '').strip()}" if row.file else None


def _sums(rows: Sequence[PeakRow], key: Callable[[PeakRow], str | None]) -> Counter[str | None]:
    sums = Counter[str | None]()
    for row in rows:
        sums[key(row)] += row.bytes
    return sums


def _split(
    by: str, rows: Sequence[PeakRow], key: Callable[[PeakRow], str | None], unknown: str
) -> Table | None:
    def label(row: PeakRow) -> str:
        is_older = row.count is None or (row.phase is None and row.use != Use.OTHER.label)
        return key(row) or (_OLDER if is_older else unknown)

    if not any(map(key, rows)):
        return None
    targets: dict[str | None, Target | None] = {label(row): _target_of(by, row) for row in rows}
    title = f"Memory at the peak, by {by}"
    return _table_of_sizes(title, _sums(rows, label), ".peak_tensors", targets)


def _at_the_end_by_line(process: ProcessAnalysis) -> Table | None:
    sums = Counter[str | None]()
    for block in (
        b for each in process.trace.memory.segments for b in each.blocks if not b.is_free
    ):
        sums[block.holder or "(no stack recorded)"] += block.size_bytes
    return _table_of_sizes("Memory at the end, by line", sums, "the file", {}) if sums else None


def _table_of_sizes(
    title: str,
    sums: Counter[str | None],
    place: str,
    targets: Mapping[str | None, Target | None],
) -> Table:
    whole, parts = sums.total() or 1, sums.most_common()
    rows = tuple(
        TableRow(
            elided(label or "", LONGEST + 16),
            (size(n), percent(n, whole)),
            n / whole,
            target=targets.get(label),
        )
        for label, n in parts[:MOST_ROWS]
    )
    rest = parts[MOST_ROWS:]
    left_out = f"{len(rest):,} more ({size(sum(n for _, n in rest))}) in {place}" if rest else ""
    return Table(title, ("size", "share"), rows, MEMORY_COLOUR, left_out)


def _largest(rows: Sequence[PeakRow]) -> Table | None:
    known = sorted((row for row in rows if row.count), key=lambda row: -(row.tensor_bytes or 0))
    if not known:
        return None
    shown = tuple(
        TableRow(
            elided(" · ".join(filter(None, _origin(row))) or "(origin not recorded)", LONGEST + 40),
            (size(row.tensor_bytes or 0), f"{row.count:,}"),
            (row.tensor_bytes or 0) / (known[0].tensor_bytes or 1),
        )
        for row in known[:MOST_ROWS]
    )
    hidden = sum(row.count or 0 for row in known[MOST_ROWS:])
    left_out = f"{counted(hidden, 'more tensor')} in .peak_tensors" if hidden else ""
    return Table("Largest tensors at the peak", ("size", "count"), shown, MEMORY_COLOUR, left_out)


def _origin(row: PeakRow) -> tuple[str | None, ...]:
    return row.use if row.use != Use.OTHER.label else None, row.module, row.operator, _place(row)
