"""The user's source, annotated with time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import LineRow, line_identity
from nbprof.analysis.time.causes import CAUSES, Cause
from nbprof.model.lines import enclosing_lines
from nbprof.units import counted, duration, elided
from nbprof.views.report.palette import colour
from nbprof.views.report.profile.efficiency import efficiency_cell, efficiency_column
from nbprof.views.report.profile.headline import LEAST_SECOND_LOSS
from nbprof.views.report.table import IDLE_COLUMN, Figure, Table, TableRow, time_cell
from nbprof.views.report.targets import Target, line_key

_LONGEST_SOURCE, _LONGEST_REASON = 160, 70
_ONE_CAUSE = 0.95


def source_table(
    analysis: Analysis, lines: Sequence[LineRow], title: str, most_rows: int
) -> Table | None:
    """Tabulate the costliest lines in reading order, with their context if there is room."""
    if not lines:
        return None
    on_gpu = any(line.gpu_ns for line in lines)
    devices = max(process.device_count for process in analysis.processes)
    costs = [_cost(line, devices) if on_gpu else _cost_to_host(line) for line in lines]
    whole_ns = sum(cost.work_ns + cost.idle_ns for cost in costs) or 1
    longest_ns = max(map(sum, costs)) or 1
    cpu_ns = sum(line.self_cpu_ns for line in lines) or 1

    named = _named_above(analysis)

    def weight(index: int) -> tuple[int, float]:
        line = lines[index]
        share = (
            sum(costs[index]) + line.backward_gpu_ns + line.fused_ns / 2
        ) / whole_ns + line.cpu_ns / cpu_ns
        return -named.get(line_identity(line), len(named)), share + bool(line.graph_break) / 10

    heaviest = sorted(sorted(range(len(lines)), key=weight, reverse=True)[:most_rows])
    shown = [lines[index] for index in heaviest]
    cost_of = {(lines[index].file, lines[index].line): costs[index] for index in heaviest}
    context = _context(shown, analysis.cells)
    if len(shown) + sum(map(len, context.values())) > most_rows:
        context = {}

    backward = [line.backward_gpu_ns if on_gpu else line.backward_cpu_ns for line in lines]
    is_shown = {"GPU": on_gpu, "backward": any(backward), IDLE_COLUMN: on_gpu}
    # A file's stacks do not show how often a line ran.
    rate, is_live = efficiency_column(analysis) or "", analysis.processes[0].trace.is_live
    is_shown["charged"] = any(line.charged_ns != line.cpu_ns for line in lines)
    is_shown |= {"host (CPU)": True, "runs": is_live, rate: bool(rate)}
    columns = tuple(column for column in is_shown if is_shown[column])

    def row(line: LineRow) -> TableRow:
        cost, runs = (
            cost_of[line.file, line.line],
            f"{'≥ ' * line.hits_are_lower_bound}{_count(line.hits)}",
        )
        figures = {
            "GPU": time_cell(line.gpu_ns),
            "backward": time_cell(line.backward_gpu_ns if on_gpu else line.backward_cpu_ns),
            IDLE_COLUMN: time_cell(_idle_ns(line)),
            rate: efficiency_cell(line.work),
            "charged": time_cell(line.charged_ns),
            "host (CPU)": time_cell(line.cpu_ns),
            "runs": Figure(runs if line.hits else "", line.hits),
        }
        return TableRow(
            label=_code(line.source),
            figures=tuple(figures[column] for column in columns),
            share=cost.work_ns / longest_ns,
            idle_share=cost.idle_ns / longest_ns,
            nested_share=cost.nested_ns / longest_ns,
            number=str(line.line),
            idle_cause=line.idle_cause,
            idle_label=_idle_label(line),
            remark=_remark(line),
            target=Target(line_key(line), f"{line.file} line {line.line}"),
        )

    rows = []
    for file, in_file in groupby(shown, key=lambda line: line.file):
        by_number = {
            n: TableRow(_code(text), number=str(n)) for n, text in context.get(file, {}).items()
        }
        by_number |= {line.line: row(line) for line in in_file}
        rows += [TableRow(file, is_heading=True), *(by_number[n] for n in sorted(by_number))]
    hidden = len(lines) - len(shown)
    left_out = f"{counted(hidden, 'quicker line')} in .lines" if hidden else ""
    reserve = None if hidden else ()
    return Table(title, columns, tuple(rows), colour(on_gpu), left_out, reserve=reserve, bar="cost")


def _named_above(analysis: Analysis) -> dict[Hashable, int]:
    """Rank the lines that the headline and the findings can name. The table must show them."""
    costs = [problem.measured.cost for problem in analysis.diagnosis.problems]
    if time := analysis.breakdown:
        losses = [time.largest_loss] if time.share(time.largest_loss) >= LEAST_SECOND_LOSS else []
        costs[:0] = map(analysis.cost_of, dict.fromkeys([time.bottleneck, *losses, Cause.COMPUTE]))
    lines = dict.fromkeys(line_identity(line) for cost in costs for line in cost.named_lines)
    return {line: rank for rank, line in enumerate(lines)}


class _Cost(NamedTuple):
    """What a line cost the run."""

    work_ns: int
    idle_ns: int
    nested_ns: int
    """Time that is another line's cost, or that ran beside the loop."""


def _cost(line: LineRow, devices: int) -> _Cost:
    nested_ns = line.gpu_ns - line.self_gpu_ns
    return _Cost(line.self_gpu_ns // devices, line.idle_ns, nested_ns // devices)


def _cost_to_host(line: LineRow) -> _Cost:
    own_ns = max(0, line.self_charged_ns - line.worker_ns)
    return _Cost(own_ns, 0, line.charged_ns - own_ns)


def _count(hits: float) -> str:
    """A line that runs in only some steps has a fraction for each."""
    return f"{round(hits):,}" if hits >= 10 else f"{hits:.2g}"


def _remark(line: LineRow) -> str:
    if line.graph_break:
        cost = duration(line.graph_break_ns)
        return f"graph break, {cost} on the host: {elided(line.graph_break, _LONGEST_REASON)}"
    if line.fused_into:
        file = "" if line.fused_into_file == line.file else f"{line.fused_into_file} "
        return f"fused into {file}line {line.fused_into}, {duration(line.fused_ns)}"
    return ""


def _idle_ns(line: LineRow) -> int:
    """Idle time that is labelled with one cause is that cause's own, as in its finding."""
    largest_ns = max(line.idle_by_cause.values(), default=0)
    return largest_ns if largest_ns > _ONE_CAUSE * line.idle_ns else line.idle_ns


def _idle_label(line: LineRow) -> str:
    """Name the largest cause, without passing the line's other idle time off as that."""
    if line.idle_cause is None:
        return ""
    share = line.idle_by_cause[line.idle_cause] / line.idle_ns
    qualifier = "" if share > _ONE_CAUSE else "mostly " if share > 0.5 else "partly "
    return qualifier + CAUSES[line.idle_cause].label


def _context(
    shown: list[LineRow], cells: Mapping[str, tuple[str, ...]]
) -> dict[str, dict[int, str]]:
    """Find, for each cell, the lines not yet shown that a shown line is indented under."""
    context: dict[str, dict[int, str]] = {}
    for file in {line.file for line in shown} & cells.keys():
        enclosing = enclosing_lines(cells[file])
        ran = {line.line for line in shown if line.file == file}
        headers = {header for number in ran for header in enclosing.get(number, ())}
        context[file] = {number: cells[file][number - 1] for number in headers - ran}
    return context


def _code(source: str) -> str:
    return elided(source.expandtabs(4).rstrip(), _LONGEST_SOURCE)
