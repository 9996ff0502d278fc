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
from nbprof.views.report.verdict import verdict_sentence

_MOST_ROWS = 8
# A row's change is shown if it is this share of the whole time,
_NOTABLE_SHARE = 0.01
# or if it is this share of the row's own time and not a speck of the whole.
_NOTABLE_OWN_SHARE, _LEAST_SHARE = 0.1, 0.001


def comparison_report(difference: Difference) -> Report:
    faults, footnotes = Faults(), list[str]()
    headline = faults.attempt("word the verdict", lambda: verdict_sentence(difference), INCOMPLETE)
    grids = each_alone(_GRIDS, difference, faults)
    # With a table missing, the footnote could say that nothing changed.
    if not (difference.faults or faults.warnings):
        with faults.contained("write the footnote"):
            footnotes += filter(None, [_footnote(difference)])
    warnings = Warnings((*difference.notes, *difference.faults, *faults.warnings))
    return Report([Headline(headline), warnings, *grids, Sentences(footnotes, "footnote", "- ")])


def line_label(line: LineChange) -> str:
    # A line may have run unseen, on a thread that was not traced.
    status = "not seen to run" if line.status == "did not run" else line.status
    mark = "" if status == "kept" else f" ({status})"
    return elided((line.source or line.before_source or "").strip(), 56) + mark


def changed_lines(difference: Difference) -> list[LineChange]:
    def times(line: LineChange) -> list[tuple[int, int]]:
        return [(line.before_cpu_ns, line.after_cpu_ns), (line.before_gpu_ns, line.after_gpu_ns)]

    def saved_ns(line: LineChange) -> int:
        return line.saved_ns * (abs(line.saved_ns) > _NOTABLE_SHARE * difference.unit_ns)

    lines = [c for c in difference.lines if any(_is_notable(difference, *ns) for ns in times(c))]
    lines.sort(key=lambda line: -sum(abs(after - before) for before, after in times(line)))
    # The lines that made the difference lead. The others only called them, or waited for them.
    lines.sort(key=lambda line: -abs(saved_ns(line)))
    is_slower = (difference.deciding.ratio or 1) > 1
    return sorted(lines[:_MOST_ROWS], key=lambda line: saved_ns(line) * (1 if is_slower else -1))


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
    whole_ns = difference.unit_ns
    own_ns = max(_NOTABLE_OWN_SHARE * max(before_ns, after_ns), _LEAST_SHARE * whole_ns)
    return abs(after_ns - before_ns) > min(own_ns, _NOTABLE_SHARE * whole_ns)


def _line_grid(difference: Difference) -> Grid:
    on_gpu, each = bool(difference.kernels), per_unit(difference)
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
    columns = (title, f"time{per_unit(difference)}", "change")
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


def per_unit(difference: Difference) -> str:
    return "" if difference.unit == "cell" else f" a {difference.unit}"


def _row(change: Change) -> tuple[str, ...]:
    rise_ns = change.after_ns - change.before_ns
    signed = f"{'+' if rise_ns >= 0 else '-'}{duration(abs(rise_ns))}"
    return change.name, _arrow(change.before_ns, change.after_ns), signed


def _arrow(before_ns: int, after_ns: int) -> str:
    old, new = (duration(ns) if ns else "0" for ns in (before_ns, after_ns))
    return f"{old} → {new}" if before_ns or after_ns else ""


def _footnote(difference: Difference) -> str:
    sentences = []
    if not (changed_lines(difference) or changed_causes(difference) or changed_kernels(difference)):
        share = f"{_NOTABLE_SHARE:.0%} of the time"
        sentences.append(f"No line, kernel or kind of idle time changed by over {share}.")
    elif difference.omits_warmup:
        sentences.append("The tables leave out the warm-up.")
    if compiling := _arrow(difference.compiling.before_ns, difference.compiling.after_ns):
        sentences.append(f"First compiles ({compiling}) count as warm-up, and are in no table.")
    if difference.peaks.before_bytes and difference.peaks.after_bytes is None:
        sentences.append("To compare peak memory too, profile with `--memory`.")
    return " ".join(sentences)
