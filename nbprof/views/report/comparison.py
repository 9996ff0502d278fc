"""The report of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from nbprof.analysis.comparison.difference import Change, Difference
from nbprof.analysis.comparison.lines import LineChange
from nbprof.errors import Faults
from nbprof.source.kernel_names import short_kernel_names
from nbprof.units import duration, elided
from nbprof.views.report.blocks import (
    INCOMPLETE,
    Grid,
    Headline,
    Report,
    Sentences,
    Warnings,
    each_alone,
)

_MOST_ROWS = 8
# A row's change is shown if it is this share of the whole time,
_NOTABLE_SHARE = 0.01
# or if it is this share of the row's own time and not a speck of the whole.
_NOTABLE_OWN_SHARE, _LEAST_SHARE = 0.1, 0.001
_MEASURES = {
    "total": "the total",
    "after_warmup": "the time without warm-up",
    "step": "the median step",
    "sample": "the time for a sample",
    "token": "the time for a token",
}


def comparison_report(difference: Difference) -> Report:
    faults, footnotes = Faults(), []
    headline = faults.attempt("word the verdict", lambda: verdict_sentence(difference), INCOMPLETE)
    grids = each_alone(_GRIDS, difference, faults)
    # With a table missing, the footnote could say that nothing changed.
    if not (difference.faults or faults.warnings):
        with faults.contained("write the footnote"):
            footnotes.append(_footnote(difference))
    warnings = Warnings((*difference.notes, *difference.faults, *faults.warnings))
    return Report([Headline(headline), warnings, *grids, Sentences(footnotes, "footnote", "- ")])


def verdict_sentence(difference: Difference, against: str = "before") -> str:
    deciding, step = difference.deciding, difference.step
    estimates = {each.measure: each for each in (deciding, difference.total, step) if each}
    times = "; ".join(
        f"{_MEASURES[each.measure]} went from {duration(round(each.before_ns))} to "
        f"{duration(round(each.after_ns))}"
        for each in estimates.values()
    )
    times = f"{times[0].upper()}{times[1:]}."
    if deciding.ratio is None or deciding.interval is None:
        return f"Unclear: {difference.obstacle}. {times}"
    ratio, (low, high) = deciding.ratio, deciding.interval
    if deciding.verdict == "unclear":
        part = " apart from the warm-up" if deciding.measure == "after_warmup" else ""
        span = f"anything from {1 / low:.2f}x faster to {high:.2f}x slower"
        return f"No clear change{part}: noise allows {span}. {times}"
    if deciding.verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return f"{ratio:.2f}x {deciding.verdict} than {against} ({low:.2f}x to {high:.2f}x). {times}"


def line_label(line: LineChange) -> str:
    mark = "" if line.status == "kept" else f" ({line.status})"
    return elided((line.source or line.before_source or "").strip(), 56) + mark


def changed_lines(difference: Difference) -> list[LineChange]:
    def times(line: LineChange) -> list[tuple[int, int]]:
        return [(line.before_cpu_ns, line.after_cpu_ns), (line.before_gpu_ns, line.after_gpu_ns)]

    lines = [c for c in difference.lines if any(_is_notable(difference, *ns) for ns in times(c))]
    lines.sort(key=lambda line: -sum(abs(after - before) for before, after in times(line)))
    return lines[:_MOST_ROWS]


def changed_causes(difference: Difference) -> list[Change]:
    return _labelled(difference, difference.idle_causes, difference.cause_labels)


def changed_kernels(difference: Difference) -> list[Change]:
    short = short_kernel_names(difference.demangled_names)
    return _labelled(difference, difference.kernels, short)


def _labelled(
    difference: Difference, changes: list[Change], labels: Mapping[str, str]
) -> list[Change]:
    notable = [c for c in changes if _is_notable(difference, c.before_ns, c.after_ns)]
    return [replace(change, name=labels[change.name]) for change in notable[:_MOST_ROWS]]


def _is_notable(difference: Difference, before_ns: int, after_ns: int) -> bool:
    whole = difference.step or difference.total
    whole_ns = min(whole.before_ns, whole.after_ns)
    own_ns = max(_NOTABLE_OWN_SHARE * max(before_ns, after_ns), _LEAST_SHARE * whole_ns)
    return abs(after_ns - before_ns) > min(own_ns, _NOTABLE_SHARE * whole_ns)


def _line_grid(difference: Difference) -> Grid:
    on_gpu, each = bool(difference.kernels), _per_step(difference)
    rows = [
        (
            f"{line.file or line.before_file}:{line.line or line.before_line}",
            line_label(line),
            _arrow(line.before_cpu_ns, line.after_cpu_ns),
            *([_arrow(line.before_gpu_ns, line.after_gpu_ns)] if on_gpu else []),
        )
        for line in changed_lines(difference)
    ]
    return Grid(("Line", "", f"host{each}", *[f"GPU{each}"] * on_gpu), rows, first_figure=2)


def _change_grid(title: str, changes: list[Change], difference: Difference) -> Grid:
    columns = (title, f"time{_per_step(difference)}", "change")
    return Grid(columns, list(map(_row, changes)), first_figure=1)


def _step_grid(difference: Difference) -> Grid:
    runs = {"before": difference.before_steps_ns, "after": difference.after_steps_ns}
    rows = [
        (name, f"{len(steps_ns):,}", *map(duration, (steps_ns[0], min(steps_ns), max(steps_ns))))
        for name, steps_ns in runs.items()
        if steps_ns
    ]
    return Grid(("Steps", "count", "first", "fastest", "slowest"), rows, first_figure=1)


_GRIDS: dict[str, Callable[[Difference], Grid]] = {
    "compare the lines": _line_grid,
    "compare the idle time": lambda difference: _change_grid(
        "GPU idle", changed_causes(difference), difference
    ),
    "compare the kernels": lambda difference: _change_grid(
        "Kernel", changed_kernels(difference), difference
    ),
    "compare the steps": _step_grid,
}


def _per_step(difference: Difference) -> str:
    return " a step" if difference.basis == "step" else ""


def _row(change: Change) -> tuple[str, ...]:
    rise_ns = change.after_ns - change.before_ns
    signed = f"{'+' if rise_ns >= 0 else '-'}{duration(abs(rise_ns))}"
    return change.name, _arrow(change.before_ns, change.after_ns), signed


def _arrow(before_ns: int, after_ns: int) -> str:
    old, new = (duration(ns) if ns else "0" for ns in (before_ns, after_ns))
    return f"{old} → {new}" if before_ns or after_ns else ""


def _footnote(difference: Difference) -> str:
    text = f"No line, kernel or kind of idle time changed by over {_NOTABLE_SHARE:.0%} of the time."
    if changed_lines(difference) or changed_causes(difference) or changed_kernels(difference):
        means = ", as means for one step with warm-up included" if difference.step else ""
        text = f"The tables show the biggest changes{means}."
    if not difference.step:
        text += " These are single timings. Mark steps with `nbprof.step()` for a sharper verdict."
    if compiling := _arrow(difference.compiling.before_ns, difference.compiling.after_ns):
        text += f" First compiles ({compiling}) count as warm-up, and are left out of the lines."
    return text
