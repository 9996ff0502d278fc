"""The modules as a tree, and by class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbprof.analysis.tables.attribution import ModuleRow
from nbprof.source.module_names import class_of, path_of, without_prefix
from nbprof.views.report.palette import colour
from nbprof.views.report.profile.efficiency import rate_cell
from nbprof.views.report.table import Table, TableRow, count_cell, named_row, ranking, time_cell
from nbprof.views.report.targets import Target

_MOST_IN_TREE = 14
_SHOWN_AT_FIRST = 10
_MOST_OF_A_CLASS = 2
"""Of the layers in a stack, which are much alike, only the costliest few are listed."""
_WRAPPED_SHARE = 0.95


def module_tree(modules: Sequence[ModuleRow], on_gpu: bool, rate: str | None) -> Table:
    """List the costliest modules, each under its caller. `modules` has the costliest first."""
    children: dict[str | None, list[ModuleRow]] = defaultdict(list)
    names = {module.name for module in modules}
    for module in modules:
        children[
            module.parent if module.parent in names and module.parent != module.name else None
        ].append(module)
    whole_ns = max((_total_ns(module, on_gpu) for module in modules), default=0)

    def visit(parent: str | None, depth: int, is_opened: bool) -> Iterator[tuple[ModuleRow, int]]:
        seen = Counter[str]()
        for module in children.pop(parent, ()) if is_opened else ():
            seen[kind := class_of(module.name)] += 1
            if seen[kind] <= _MOST_OF_A_CLASS and _total_ns(module, on_gpu) >= whole_ns / 100:
                inner = children.get(module.name, ())
                # A wrapper adds nothing to the one module that it calls.
                is_wrapper = (
                    depth > 0
                    and len(inner) == 1
                    and _total_ns(inner[0], on_gpu) > _WRAPPED_SHARE * _total_ns(module, on_gpu)
                )
                if not is_wrapper:
                    yield module, depth
                yield from visit(module.name, depth + (not is_wrapper), seen[kind] == 1)

    # No module exceeds its parent, so the costliest ones still form a tree.
    tree = list(visit(None, 0, True))
    costliest = sorted(range(len(tree)), key=lambda i: -_total_ns(tree[i][0], on_gpu))
    rows = tuple(
        _row(module, "  " * depth + _short_name(module, depth), on_gpu, rate, whole_ns)
        for module, depth in (tree[i] for i in sorted(costliest[:_MOST_IN_TREE]))
    )
    hidden = len(modules) - len(rows)
    more = f"{hidden:,} more in .modules" if hidden else ""
    return Table("Modules", _columns(on_gpu, rate), rows, colour(on_gpu), more, _MOST_IN_TREE)


def module_classes(classes: Sequence[ModuleRow], on_gpu: bool, rate: str | None) -> Table:
    whole_ns = max((_total_ns(each, on_gpu) for each in classes), default=0)
    rows = [
        replace(_row(each, each.name, on_gpu, rate, whole_ns), target=Target.of("class", each.name))
        for each in classes
    ]
    table = ranking("Modules by class", _columns(on_gpu, rate), rows, on_gpu, ".module_classes")
    return replace(table, shown_rows=_SHOWN_AT_FIRST)


def _total_ns(module: ModuleRow, on_gpu: bool) -> int:
    return (
        module.gpu_ns + module.backward_gpu_ns if on_gpu else module.cpu_ns + module.backward_cpu_ns
    )


def _short_name(module: ModuleRow, depth: int) -> str:
    """Drop the part of the path that the rows above have given."""
    path = path_of(module.parent or "") + "."
    short = without_prefix(module.name).removeprefix(path if depth else "")
    # A bare index says nothing, so it keeps the name of what it is an index into.
    return path[:-1].rpartition(".")[2] + "." + short if short[:1].isdecimal() and depth else short


def _columns(on_gpu: bool, rate: str | None) -> tuple[str, ...]:
    times = ("GPU", "backward", "itself", "host") if on_gpu else ("host", "backward", "itself")
    return *times, "calls", *filter(None, [rate])


def _row(module: ModuleRow, label: str, on_gpu: bool, rate: str | None, whole_ns: int) -> TableRow:
    times_ns: tuple[int, ...] = module.cpu_ns, module.backward_cpu_ns, module.self_cpu_ns
    if on_gpu:
        times_ns = module.gpu_ns, module.backward_gpu_ns, module.self_gpu_ns, module.cpu_ns
    figures = (*map(time_cell, times_ns), count_cell(module.count), *rate_cell(module.work, rate))
    share = _total_ns(module, on_gpu) / (whole_ns or 1)
    target = Target.of("module", module.name, without_prefix(module.name))
    return named_row(label, figures, share, target)
