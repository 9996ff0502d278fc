"""The tables that rank kernels, operators, functions and the rest."""

from __future__ import annotations

from collections.abc import Sequence

from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import OperatorRow, ShapeRow
from nbprof.model.markers import BUILT_IN_SPAN
from nbprof.paths import without_home
from nbprof.units import byte_rate, duration, elided, known, percent, size
from nbprof.views.report.modules import module_classes, module_tree
from nbprof.views.report.outlook import efficiency_column, rate_cell
from nbprof.views.report.table import (
    LONGEST_DETAIL,
    MOST_ROWS,
    Table,
    TableRow,
    left_out,
    named_row,
    time_cell,
)
from nbprof.views.targets import Target, key_of


def ranking_tables(analysis: Analysis) -> list[Table]:
    """Build the tables of kernels, operators and modules, with the most useful first."""
    on_gpu = analysis.gpu_ns > 0
    kernels, rate = _kernels(analysis), efficiency_column(analysis)
    modules = module_tree(analysis.modules, on_gpu, rate)
    operators = _operators("Operators", analysis.operators, on_gpu, rate)
    by_shape = _operators("Operators by input shape", analysis.operators_by_shape, on_gpu, rate)
    # A one-line trainer.train() is explained by its modules, not by its line.
    has_few_lines = 0 < len(analysis.lines) <= 3
    classes = module_classes(analysis.module_classes, on_gpu, rate)
    tables = (
        [modules, classes, kernels, operators]
        if has_few_lines
        else [kernels, operators, modules, classes]
    )
    tables += [_functions(analysis, on_gpu), _annotations(analysis, on_gpu), _transforms(analysis)]
    return [table for table in (*tables, by_shape, _collectives(analysis)) if table.rows]


def _kernels(analysis: Analysis) -> Table:
    rows = [
        TableRow(
            label=kernel.short_name,
            figures=(
                duration(kernel.total_ns),
                percent(kernel.total_ns, analysis.gpu_ns),
                f"{kernel.count:,}",
                duration(kernel.mean_ns),
            ),
            share=kernel.total_ns / (analysis.gpu_ns or 1),
            detail=elided(without_home(kernel.name), LONGEST_DETAIL),
            target=Target(key_of("kernel", kernel.name)),
        )
        for kernel in analysis.kernels[:MOST_ROWS]
    ]
    columns = ("GPU", "share", "count", "mean")
    return Table("Kernels", columns, tuple(rows), True, left_out(len(analysis.kernels), ".kernels"))


def _operators(
    title: str, operators: Sequence[OperatorRow | ShapeRow], on_gpu: bool, rate: str | None
) -> Table:
    def own_ns(operator: OperatorRow | ShapeRow) -> int:
        return operator.self_gpu_ns if on_gpu else operator.self_cpu_ns

    whole_ns = sum(map(own_ns, operators)) or 1
    rows = []
    for operator in operators[:MOST_ROWS]:
        name = f"{operator.name} {getattr(operator, 'shapes', '')}".rstrip()
        gpu = (time_cell(operator.self_gpu_ns),) if on_gpu else ()
        figures = (
            *gpu,
            time_cell(operator.self_cpu_ns),
            f"{operator.count:,}",
            *rate_cell(operator.work, rate),
        )
        key = key_of("operator", operator.name)
        rows.append(named_row(name, figures, own_ns(operator) / whole_ns, key))
    columns = ("own GPU", "own host", "count") if on_gpu else ("own host", "count")
    place = ".operators" if title == "Operators" else ".operators_by_shape"
    return Table(
        title,
        (*columns, *filter(None, [rate])),
        tuple(rows),
        on_gpu,
        left_out(len(operators), place),
    )


def _functions(analysis: Analysis, on_gpu: bool) -> Table:
    whole_ns = sum(each.self_cpu_ns for each in analysis.functions) or 1
    rows = tuple(
        named_row(
            f"{each.name}  {each.file}:{each.line}",
            (
                *[time_cell(each.gpu_ns)] * on_gpu,
                time_cell(each.self_cpu_ns),
                time_cell(each.cpu_ns),
                f"{each.count:,}",
            ),
            each.self_cpu_ns / whole_ns,
        )
        for each in analysis.functions[:MOST_ROWS]
    )
    columns = (*["GPU"] * on_gpu, "own host", "host", "calls")
    return Table("Functions", columns, rows, False, left_out(len(analysis.functions), ".functions"))


def _annotations(analysis: Analysis, on_gpu: bool) -> Table:
    own = [each for each in analysis.annotations if not BUILT_IN_SPAN.search(each.name)]
    whole_ns = (
        analysis.gpu_ns if on_gpu else analysis.traced.total_ns * len(analysis.processes)
    ) or 1
    rows = tuple(
        named_row(
            without_home(each.name),
            (*[time_cell(each.gpu_ns)] * on_gpu, time_cell(each.cpu_ns), f"{each.count:,}"),
            min(1, (each.gpu_ns if on_gpu else each.cpu_ns) / whole_ns),
        )
        for each in own[:MOST_ROWS]
    )
    columns = (*["GPU"] * on_gpu, "host", "count")
    return Table("Annotations", columns, rows, on_gpu, left_out(len(own), ".annotations"))


def _transforms(analysis: Analysis) -> Table:
    whole_ns = sum(w.batches.total_ns for p in analysis.processes for w in p.trace.workers) or 1
    rows = tuple(
        named_row(
            each.name,
            (duration(each.total_ns), percent(each.total_ns, whole_ns)),
            each.total_ns / whole_ns,
        )
        for each in analysis.transforms[:MOST_ROWS]
    )
    return Table(
        "Transforms in workers",
        ("time", "share"),
        rows,
        False,
        left_out(len(analysis.transforms), ".transforms"),
    )


def _collectives(analysis: Analysis) -> Table:
    whole_ns = sum(each.total_ns for each in analysis.collectives) or 1
    rows = tuple(
        TableRow(
            label=each.name,
            figures=(
                *map(duration, (each.total_ns, each.exposed_ns, each.max_ns)),
                *(
                    f"{each.count:,}",
                    known(each.bytes, size),
                    known(each.bus_bytes_per_second, byte_rate),
                ),
            ),
            share=each.exposed_ns / whole_ns,
            nested_share=(each.total_ns - each.exposed_ns) / whole_ns,
        )
        for each in analysis.collectives
    )
    columns = ("total", "exposed", "longest", "count", "size", "bus bandwidth")
    return Table("Collectives", columns, rows, bool(analysis.devices))
