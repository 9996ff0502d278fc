"""The report of a comparison."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.comparison.difference import Change, Difference
from nbprof.analysis.comparison.lines import LineChange
from nbprof.analysis.core.kernel_names import short_kernel_names
from nbprof.units import duration, elided
from nbprof.views.render.layout import grid_lines, joined, paragraphs, wrapped
from nbprof.views.render.templating import template

_MOST_ROWS = 8
_MEASURES = {
    "total": "the total",
    "after_warmup": "the time without warm-up",
    "step": "the median step",
    "sample": "the time for a sample",
    "token": "the time for a token",
}


@dataclass(frozen=True)
class Grid:
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def verdict_sentence(difference: Difference, against: str = "before") -> str:
    judged, step = difference.judged, difference.step
    estimates = {each.measure: each for each in (judged, difference.total, step) if each}
    times = "; ".join(
        f"{_MEASURES[each.measure]} went from {duration(round(each.before_ns))} to "
        f"{duration(round(each.after_ns))}"
        for each in estimates.values()
    )
    times = f"{times[0].upper()}{times[1:]}."
    if judged.ratio is None or judged.interval is None:
        return f"Unclear: {difference.obstacle}. {times}"
    ratio, (low, high) = judged.ratio, judged.interval
    if judged.verdict == "unclear":
        part = " apart from the warm-up" if judged.measure == "after_warmup" else ""
        return f"No clear change{part} ({low:.2f}x to {high:.2f}x, allowing for noise). {times}"
    if judged.verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return f"{ratio:.2f}x {judged.verdict} than {against} ({low:.2f}x to {high:.2f}x). {times}"


def render_comparison_text(difference: Difference) -> str:
    return joined(
        [
            wrapped(verdict_sentence(difference), ""),
            paragraphs(difference.notes, "! "),
            *(grid_lines(grid.columns, grid.rows) for grid in _grids(difference)),
            wrapped(_footnote(difference), "- "),
        ]
    )


def render_comparison_html(difference: Difference) -> str:
    return template("comparison.html").render(
        headline=verdict_sentence(difference),
        warnings=difference.notes,
        grids=_grids(difference),
        footnote=_footnote(difference),
    )


def line_label(line: LineChange) -> str:
    mark = "" if line.status == "kept" else f" ({line.status})"
    return elided((line.source or line.before_source or "").strip(), 56) + mark


def biggest_line_changes(difference: Difference) -> list[LineChange]:
    def size(line: LineChange) -> int:
        host_ns = abs(line.after_cpu_ns - line.before_cpu_ns)
        return host_ns + abs(line.after_gpu_ns - line.before_gpu_ns)

    return sorted(difference.lines, key=size, reverse=True)[:_MOST_ROWS]


def _grids(difference: Difference) -> list[Grid]:
    on_gpu = bool(difference.kernels)
    lines = [
        (
            f"{line.file or line.before_file}:{line.line or line.before_line}",
            line_label(line),
            _arrow(line.before_cpu_ns, line.after_cpu_ns),
            *([_arrow(line.before_gpu_ns, line.after_gpu_ns)] if on_gpu else []),
        )
        for line in biggest_line_changes(difference)
    ]
    idle = [
        _row(difference.cause_labels[change.name], change)
        for change in _visible(difference, difference.idle_causes)
    ]
    short = short_kernel_names(change.name for change in difference.kernels)
    kernels = [_row(short[c.name], c) for c in _visible(difference, difference.kernels)]
    steps = [
        (name, f"{len(steps_ns):,}", *map(duration, (steps_ns[0], min(steps_ns), max(steps_ns))))
        for name, steps_ns in (
            ("before", difference.before_steps_ns),
            ("after", difference.after_steps_ns),
        )
        if steps_ns
    ]
    each = " a step" if difference.basis == "step" else ""
    return [
        Grid(("Line", "", f"host{each}", *[f"GPU{each}"] * on_gpu), lines),
        Grid(("GPU idle", f"time{each}", "change"), idle),
        Grid(("Kernel", f"time{each}", "change"), kernels),
        Grid(("Steps", "count", "first", "fastest", "slowest"), steps),
    ]


def _visible(difference: Difference, changes: list[Change]) -> list[Change]:
    least_ns = (difference.step or difference.total).before_ns / 1000
    return [each for each in changes if abs(each.after_ns - each.before_ns) > least_ns][:_MOST_ROWS]


def _row(label: str, change: Change) -> tuple[str, ...]:
    rise_ns = change.after_ns - change.before_ns
    signed = f"{'+' if rise_ns >= 0 else '-'}{duration(abs(rise_ns))}"
    return label, _arrow(change.before_ns, change.after_ns), signed


def _arrow(before_ns: int, after_ns: int) -> str:
    old, new = (duration(ns) if ns else "0" for ns in (before_ns, after_ns))
    return f"{old} → {new}" if before_ns or after_ns else ""


def _footnote(difference: Difference) -> str:
    text = "These are single timings. Mark steps with nbprof.step() for a sharper verdict."
    if difference.basis == "step":
        text = "The tables show the biggest changes, as means for one step with warm-up included."
    if compiling := _arrow(difference.compiling.before_ns, difference.compiling.after_ns):
        text += f" First compiles ({compiling}) count as warm-up, and are left out of the lines."
    return text
