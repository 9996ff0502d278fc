"""The tables of top kernels, operators, modules and collectives."""

from __future__ import annotations

from collections.abc import Sequence

from nbprof.analysis.efficiency.work import Work
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import ModuleRow, OperatorRow, ShapeRow
from nbprof.paths import without_home
from nbprof.units import byte_rate, duration, elided, known, percent, size
from nbprof.views.kernel_names import LONGEST, short_kernel_names
from nbprof.views.report.outlook import efficiency_cell, efficiency_column
from nbprof.views.report.table import Table, TableRow, time_cell
from nbprof.views.targets import Target, key_of

_MOST_ROWS = 15
_LONGEST_DETAIL = 6000


def ranking_tables(analysis: Analysis) -> list[Table]:
    """Build the tables of kernels, operators and modules, with the most useful first."""
    on_gpu = analysis.gpu_ns > 0
    kernels, rate = _kernels(analysis), efficiency_column(analysis)
    modules = _modules(analysis.modules, on_gpu, rate)
    operators = _operators("Operators", analysis.operators, on_gpu, rate)
    by_shape = _operators("Operators by input shape", analysis.operators_by_shape, on_gpu, rate)
    # A one-line trainer.train() is explained by its modules, not by its line.
    has_few_lines = 0 < len(analysis.lines) <= 3
    tables = [modules, kernels, operators] if has_few_lines else [kernels, operators, modules]
    return [table for table in (*tables, by_shape, _collectives(analysis)) if table.rows]


def _kernels(analysis: Analysis) -> Table:
    names = short_kernel_names(kernel.name for kernel in analysis.kernels)
    rows = [
        TableRow(
            label=names[kernel.name],
            figures=(
                duration(kernel.total_ns),
                percent(kernel.total_ns, analysis.gpu_ns),
                f"{kernel.count:,}",
                duration(kernel.total_ns // kernel.count),
            ),
            share=kernel.total_ns / (analysis.gpu_ns or 1),
            detail=elided(without_home(kernel.name), _LONGEST_DETAIL),
            target=Target(key_of("kernel", kernel.name)),
        )
        for kernel in analysis.kernels[:_MOST_ROWS]
    ]
    columns = ("GPU", "share", "count", "mean")
    return Table(
        "Kernels", columns, tuple(rows), True, _left_out(len(analysis.kernels), ".kernels")
    )


def _operators(
    title: str, operators: Sequence[OperatorRow | ShapeRow], on_gpu: bool, rate: str | None
) -> Table:
    def own_ns(operator: OperatorRow | ShapeRow) -> int:
        return operator.self_gpu_ns if on_gpu else operator.self_cpu_ns

    whole_ns = sum(map(own_ns, operators)) or 1
    rows = []
    for operator in operators[:_MOST_ROWS]:
        name = f"{operator.name} {getattr(operator, 'shapes', '')}".rstrip()
        gpu = (time_cell(operator.self_gpu_ns),) if on_gpu else ()
        figures = (
            *gpu,
            time_cell(operator.self_cpu_ns),
            f"{operator.count:,}",
            *_rate_cell(operator.work, rate),
        )
        key = key_of("operator", operator.name)
        rows.append(_named_row(name, figures, own_ns(operator) / whole_ns, key))
    columns = ("own GPU", "own host", "count") if on_gpu else ("own host", "count")
    place = ".operators" if title == "Operators" else ".operators_by_shape"
    return Table(
        title,
        (*columns, *filter(None, [rate])),
        tuple(rows),
        on_gpu,
        _left_out(len(operators), place),
    )


def _modules(modules: Sequence[ModuleRow], on_gpu: bool, rate: str | None) -> Table:
    def times_ns(module: ModuleRow) -> tuple[int, int]:
        if on_gpu:
            return module.gpu_ns, module.backward_gpu_ns
        return module.cpu_ns, module.backward_cpu_ns

    whole_ns = max((sum(times_ns(module)) for module in modules), default=0) or 1
    rows = []
    for module in modules[:_MOST_ROWS]:
        name, key = module.name.removeprefix("nn.Module: "), key_of("module", module.name)
        host = (time_cell(module.cpu_ns),) if on_gpu else ()
        figures = (
            *map(time_cell, times_ns(module)),
            *host,
            f"{module.count:,}",
            *_rate_cell(module.work, rate),
        )
        rows.append(_named_row(name, figures, sum(times_ns(module)) / whole_ns, key))
    columns = ("GPU", "backward", "host", "calls") if on_gpu else ("host", "backward", "calls")
    return Table(
        "Modules",
        (*columns, *filter(None, [rate])),
        tuple(rows),
        on_gpu,
        _left_out(len(modules), ".modules"),
    )


def _rate_cell(work: Work, column: str | None) -> tuple[str, ...]:
    return (efficiency_cell(work),) if column else ()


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


def _named_row(name: str, figures: tuple[str, ...], share: float, key: str) -> TableRow:
    detail = elided(name, _LONGEST_DETAIL)
    return TableRow(elided(name, LONGEST), figures, share, detail=detail, target=Target(key))


def _left_out(count: int, place: str) -> str:
    return f"{count - _MOST_ROWS:,} more in {place}" if count > _MOST_ROWS else ""
