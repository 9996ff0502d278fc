"""The tables that rank kernels, operators, functions and the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import OperatorRow, ShapeRow
from nbprof.errors import Faults
from nbprof.units import byte_rate, duration, elided, size
from nbprof.views.report.profile.efficiency import efficiency_column, rate_cell
from nbprof.views.report.profile.modules import module_classes, module_tree
from nbprof.views.report.table import (
    LONGEST_DETAIL,
    Table,
    TableRow,
    count_cell,
    known_cell,
    named_row,
    ranking,
    share_cell,
    time_cell,
)
from nbprof.views.report.targets import BATCH_KEY, Target


def ranking_tables(analysis: Analysis, faults: Faults) -> list[Table]:
    """Build the tables of kernels, operators and modules, with the most useful first."""
    on_gpu = faults.attempt("sum up the GPU's work", lambda: analysis.gpu_ns > 0, False)
    rate = faults.attempt("rate the operators", lambda: efficiency_column(analysis), None)
    of_events: dict[str, Callable[[], Table]] = {
        "kernels": lambda: _kernels(analysis),
        "operators": lambda: _operators("Operators", analysis.operators, on_gpu, rate),
    }
    of_modules: dict[str, Callable[[], Table]] = {
        "modules": lambda: module_tree(analysis.modules, on_gpu, rate),
        "module classes": lambda: module_classes(analysis.module_classes, on_gpu, rate),
    }
    others: dict[str, Callable[[], Table]] = {
        "functions": lambda: _functions(analysis, on_gpu),
        "annotations": lambda: _annotations(analysis, on_gpu),
        "transforms": lambda: _transforms(analysis),
        "shapes": lambda: _operators(
            "Operators by input shape", analysis.operators_by_shape, on_gpu, rate
        ),
        "collectives": lambda: _collectives(analysis),
    }
    # A one-line trainer.train() is explained by its modules, not by its line.
    line_count = faults.attempt("make the table of lines", lambda: len(analysis.lines), 0)
    first = of_modules | of_events if 0 < line_count <= 3 else of_events | of_modules
    tables = []
    for subject, make_table in (first | others).items():
        with faults.contained(f"make the table of {subject}"):
            tables.append(make_table())
    return [table for table in tables if table.rows]


def _kernels(analysis: Analysis) -> Table:
    whole_ns = analysis.gpu_ns or 1
    rows = [
        TableRow(
            label=kernel.short_name,
            figures=(
                known_cell(kernel.total_ns, duration),
                share_cell(kernel.total_ns, whole_ns),
                count_cell(kernel.count),
                known_cell(kernel.mean_ns, duration),
                known_cell(kernel.max_ns, duration),
            ),
            share=kernel.total_ns / whole_ns,
            detail=elided(kernel.name, LONGEST_DETAIL),
            remark=f"defined at {kernel.defined_at}" if kernel.defined_at else "",
            target=Target.of("kernel", kernel.name, kernel.short_name),
        )
        for kernel in analysis.kernels
    ]
    return ranking("Kernels", ("GPU", "share", "count", "mean", "longest"), rows, True, ".kernels")


def _operators(
    title: str, operators: Sequence[OperatorRow | ShapeRow], on_gpu: bool, rate: str | None
) -> Table:
    def own_ns(operator: OperatorRow | ShapeRow) -> int:
        return operator.self_gpu_ns if on_gpu else operator.self_cpu_ns

    whole_ns = sum(map(own_ns, operators)) or 1
    rows = []
    for operator in operators:
        target = Target.of("operator", operator.name)
        if isinstance(operator, ShapeRow):
            target = Target.of("shapes", f"{operator.name} {operator.shapes}")
        figures = (
            *[time_cell(operator.self_gpu_ns)] * on_gpu,
            time_cell(operator.self_cpu_ns),
            count_cell(operator.count),
            *rate_cell(operator.work, rate),
        )
        rows.append(named_row(target.name.rstrip(), figures, own_ns(operator) / whole_ns, target))
    columns = (*["own GPU"] * on_gpu, "own host", "count", *filter(None, [rate]))
    place = ".operators" if title == "Operators" else ".operators_by_shape"
    return ranking(title, columns, rows, True, place)


def _functions(analysis: Analysis, on_gpu: bool) -> Table:
    whole_ns = sum(each.self_cpu_ns for each in analysis.functions) or 1
    rows = [
        named_row(
            f"{each.name}  {each.file}:{each.line}",
            (
                *[time_cell(each.gpu_ns)] * on_gpu,
                time_cell(each.self_cpu_ns),
                time_cell(each.cpu_ns),
                count_cell(each.count),
            ),
            each.self_cpu_ns / whole_ns,
            Target.of("function", f"{each.file}:{each.line}", each.name),
        )
        for each in analysis.functions
    ]
    columns = (*["GPU"] * on_gpu, "own host", "host", "calls")
    return ranking("Functions", columns, rows, False, ".functions")


def _annotations(analysis: Analysis, on_gpu: bool) -> Table:
    whole_ns = analysis.gpu_ns if on_gpu else analysis.traced.total_ns * len(analysis.processes)
    built_in = set().union(*(process.built_in_spans for process in analysis.processes))
    rows = [
        named_row(
            each.name,
            (*[time_cell(each.gpu_ns)] * on_gpu, time_cell(each.cpu_ns), count_cell(each.count)),
            min(1, (each.gpu_ns if on_gpu else each.cpu_ns) / (whole_ns or 1)),
            Target.of("annotation", each.name),
        )
        for each in analysis.annotations
        if each.name not in built_in
    ]
    columns = (*["GPU"] * on_gpu, "host", "count")
    return ranking("Annotations", columns, rows, on_gpu, ".annotations")


def _transforms(analysis: Analysis) -> Table:
    whole_ns = sum(w.batches.total_ns for p in analysis.processes for w in p.trace.workers) or 1
    rows = [
        named_row(
            each.name,
            (time_cell(each.total_ns), share_cell(each.total_ns, whole_ns)),
            each.total_ns / whole_ns,
            Target(BATCH_KEY, "Making a batch"),
        )
        for each in analysis.transforms
    ]
    return ranking("Transforms in workers", ("time", "share"), rows, False, ".transforms")


def _collectives(analysis: Analysis) -> Table:
    whole_ns = sum(each.total_ns for each in analysis.collectives) or 1
    rows = [
        TableRow(
            label=each.name,
            figures=(
                *(known_cell(ns, duration) for ns in (each.total_ns, each.exposed_ns, each.max_ns)),
                count_cell(each.count),
                known_cell(each.bytes, size),
                known_cell(each.bus_bytes_per_second, byte_rate),
            ),
            share=each.exposed_ns / whole_ns,
            nested_share=(each.total_ns - each.exposed_ns) / whole_ns,
            target=Target.of("collective", each.name),
        )
        for each in analysis.collectives
    ]
    columns = ("total", "not overlapped", "longest", "count", "size", "bus bandwidth")
    return ranking("Collectives", columns, rows, bool(analysis.devices), ".collectives")
