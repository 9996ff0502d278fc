"""The report of `%%gputimeit`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from nbprof.analysis.comparison.verdict import Verdict
from nbprof.experiments.rounds import Median
from nbprof.experiments.timing.table import TimingRow, TimingTable
from nbprof.units import counted, duration, known, rounded, size
from nbprof.views.report.blocks import Grid, Headline, Report, Sentences, Warnings
from nbprof.views.report.verdict import change_in_words, range_in_words

_LEAST_GPU_FACTOR = 1.1


def timing_report(table: TimingTable) -> Report:
    failures = [f"{_label(row)}: {row.error}" for row in table.rows if row.error]
    is_lone_failure = len(table.rows) == len(failures) == 1
    return Report(
        [
            Headline(" ".join(_headline(table))),
            Warnings(table.warnings),
            Grid((), ()) if is_lone_failure else _grid(table),
            Sentences([] if is_lone_failure else failures, "small"),
            Sentences(list(_footnote(table)), "footnote", "- "),
        ]
    )


def point_in_words(row: TimingRow) -> str:
    return ", ".join(f"{name}={value}" for name, value in row.parameters.items())


def _label(row: TimingRow) -> str:
    return f"`{row.name}` at {point_in_words(row)}" if row.parameters else f"`{row.name}`"


def _ranked(rows: Sequence[TimingRow]) -> list[TimingRow]:
    return sorted(rows, key=lambda row: (row.wall_ns is None, row.wall_ns))


def _headline(table: TimingTable) -> Iterator[str]:
    timed = [row for row in table.rows if row.wall_ns is not None]
    if table.was_interrupted:
        rounds = min((row.rounds for row in timed), default=0)
        yield f"Stopped after {counted(rounds, 'round')}."
    if not timed:
        if not table.was_interrupted:
            yield (
                "Every candidate failed." if table.rows[1:] else f"It failed: {table.rows[0].error}"
            )
    elif table.groups[1:]:
        yield _winners(table)
    elif len({row.name for row in table.rows}) == 1 and timed[1:]:
        first, last = timed[0], timed[-1]
        yield (
            f"A call takes {_wall(first)} at {point_in_words(first)}, and {_wall(last)} at "
            f"{point_in_words(last)}."
        )
    elif lead := table.leads[0]:
        yield from _contest(_ranked(timed), *lead)
    else:
        subject = f"Only {_label(timed[0])} ran. " if table.rows[1:] else ""
        pace = f", and the {timed[0].paced_by} sets the pace" if timed[0].gpu_ns else ""
        yield f"{subject}A call takes {_wall(timed[0])}{pace}."
    if differing := [row for row in timed if row.results_agree is False]:
        labels = list(dict.fromkeys(f"`{row.name}`" for row in differing))
        yield f"The result differs from the first candidate's for {', '.join(labels)}."


def _contest(ranked: Sequence[TimingRow], ratio: Median, verdict: Verdict) -> Iterator[str]:
    best, second = ranked[:2]
    if verdict == "faster" and ratio.interval:
        yield (
            f"{_label(best)} is {change_in_words(ratio.value)} than {_label(second)} "
            f"({range_in_words(ratio.value, ratio.interval)})."
        )
    elif ratio.interval is None:
        yield f"{_label(best)} leads, but it is too soon to judge."
    else:
        yield f"No clear difference between {_label(best)} and {_label(second)}."
        if best.gpu_ns and second.gpu_ns and best.paced_by == second.paced_by == "host":
            least, most = sorted((best, second), key=lambda row: row.gpu_ns or 0)
            factor = (most.gpu_ns or 0) / (least.gpu_ns or 1)
            if factor >= _LEAST_GPU_FACTOR:
                saving = f"{_label(least)} needs {factor:.2f}x less GPU time"
                yield f"The host sets the pace, though {saving}."


def _winners(table: TimingTable) -> str:
    """Say which candidate is the fastest at each point of a sweep."""
    points: dict[str | None, list[str]] = {}
    for rows, lead in zip(table.groups, table.leads, strict=True):
        if (best := _ranked(rows)[0]).wall_ns is not None:
            is_clear = lead is None or lead[1] == "faster"
            points.setdefault(best.name if is_clear else None, []).append(point_in_words(best))
    separator = "; " if len(table.rows[0].parameters) > 1 else ", "
    return " ".join(
        f"{f'`{name}` is the fastest' if name else 'There is no clear winner'} at "
        f"{'every point' if len(own) == len(table.groups) else separator.join(own)}."
        for name, own in points.items()
    )


def _grid(table: TimingTable) -> Grid:
    has_rivals = len({row.name for row in table.rows}) > 1
    rows = [row for group in table.groups for row in (_ranked(group) if has_rivals else group)]
    on_gpu = table.has_gpu and any(row.gpu_ns != 0 for row in rows)
    names: dict[str, Callable[[TimingRow], str]] = (
        {"": point_in_words} if rows[0].parameters else {}
    )
    names["Code"] = lambda row: row.name
    figures: dict[str, Callable[[TimingRow], str] | None] = {
        "wall": _wall,
        "interval": _interval,
        "against the first": _against_first if rows[1:] else None,
        "GPU": (lambda row: known(row.gpu_ns, duration)) if on_gpu else None,
        "host": (lambda row: known(row.host_ns, duration))
        if on_gpu or any(row.host_ns != row.wall_ns for row in rows)
        else None,
        "kernels": (lambda row: known(row.kernels, "{:,}".format)) if on_gpu else None,
        "pace": (lambda row: known(row.paced_by, str)) if on_gpu else None,
        "peak": (lambda row: known(row.peak_bytes, size))
        if any(row.peak_bytes is not None for row in rows)
        else None,
        "result": _result if has_rivals else None,
    }
    shown = {title: cell for title, cell in figures.items() if cell}

    def cells(row: TimingRow) -> list[str]:
        if row.wall_ns is None:
            return ["failed" if row.error else "not timed", *[""] * (len(shown) - 1)]
        return [cell(row) for cell in shown.values()]

    lines = [[*(name(row) for name in names.values()), *cells(row)] for row in rows]
    return Grid([*names, *shown], lines, first_figure=len(names))


def _wall(row: TimingRow) -> str:
    return known(row.wall_ns, duration)


def _interval(row: TimingRow) -> str:
    return known(row.interval_ns, lambda ends: " to ".join(map(duration, ends)))


def _against_first(row: TimingRow) -> str:
    if row.verdict is None or row.ratio is None:
        return "first"
    return "unclear" if row.verdict == "unclear" else change_in_words(row.ratio)


def _result(row: TimingRow) -> str:
    if row.results_agree is None:
        return "?" if row.verdict else ""
    if row.results_agree:
        return "agrees"
    share = row.result_difference
    return f"differs by {rounded(100 * share, 2)}%" if share else "differs in shape or kind"


def _footnote(table: TimingTable) -> Iterator[str]:
    if table.has_gpu and any(row.wall_ns is not None and row.gpu_ns != 0 for row in table.rows):
        cache = "was emptied before each call" if table.empties_cache else "was left warm"
        yield f"The GPU's cache {cache}."
