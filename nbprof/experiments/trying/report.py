"""The report of `%%gputry`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from nbprof.experiments.trying.table import CHANGES_TRAINING, TrialRow, TrialTable
from nbprof.units import counted, known, rounded, size
from nbprof.views.report.blocks import Code, Grid, Group, Headline, Report, Sentences, Warnings

_STATUSES = {
    "already_on": "already on",
    "no_effect": "no effect",
    "out_of_memory": "out of memory",
    "refused": "refused",
    "failed": "failed",
}
_MOST_SKIPPED, _MOST_UNTRIED = 4, 2
_LEAST_CHANGE_SHOWN = 1e-4


def trial_report(table: TrialTable) -> Report:
    headline = Headline(" ".join(_headline(table)))
    if table.rows[0].status != "ran":
        return Report([headline, Warnings(table.warnings)])
    best = next((row for row in table.rows if row.name == table.best), None)
    code = best.fix.splitlines() if best and best.fix else []
    return Report(
        [
            headline,
            Warnings(table.warnings),
            _grid(table),
            Sentences([*_remarks(table), _untried(table)], "small"),
            Group([Sentences([best.advice or ""]), Code(code)] if best else []),
            Sentences(list(_footnotes(table)), "footnote", "- "),
        ]
    )


def speedup_in_words(row: TrialRow) -> str:
    if row.speedup is None or row.verdict is None:
        return ""
    return f"{row.speedup:.2f}x{' (unclear)' * (row.verdict == 'unclear')}"


def _headline(table: TrialTable) -> Iterator[str]:
    first, *others = table.rows
    if first.status != "ran":
        lead = {"refused": "Not tried.", "failed": "The cell fails as written."}
        yield lead.get(first.status, "The cell runs out of memory as written.")
        yield from filter(None, [first.reason])
        return
    if table.was_interrupted:
        yield f"Stopped after {counted(first.rounds, 'round')}."
    if table.has_escaped:
        results = "losses" if table.has_losses else "outputs"
        yield f"No verdict: two runs as written gave different {results}."
        yield "Either some state escaped the restore and has changed, or a generator has no seed."
    elif best := next((row for row in others if row.name == table.best), None):
        assert best.speedup
        yield f"`{best.name}` is {best.speedup:.2f}x faster than the cell as written."
    elif any(row.speedup for row in others):
        is_too_soon = all(row.interval is None for row in others)
        yield "One round is too few to judge." if is_too_soon else "Nothing was clearly faster."
    elif not table.was_interrupted:
        yield (
            "No switch could be timed."
            if others
            else "The findings suggest no switch. Name some, as in `%%gputry --amp --batch 128`."
        )


def _untried(table: TrialTable) -> str:
    titles = ", ".join(f'"{each}"' for each in table.untried[:_MOST_UNTRIED])
    return titles and f"No switch tries the advice for {titles}. `%%gpuprofile` gives it."


def _grid(table: TrialTable) -> Grid:
    rows = table.rows
    if not (timed := [row for row in rows if row.rounds]):
        return Grid((), ())
    has_samples, has_rivals = any(row.samples_per_second for row in timed), bool(timed[1:])
    figures: dict[str, Callable[[TrialRow], str] | None] = {
        "samples/s": (lambda row: known(row.samples_per_second, rounded)) if has_samples else None,
        "steps/s": None if has_samples else lambda row: known(row.steps_per_second, rounded),
        "speed-up": speedup_in_words if any(row.verdict for row in rows) else None,
        "interval": _interval if any(row.interval and row.verdict for row in rows) else None,
        "peak": (lambda row: known(row.peak_bytes, size)) if rows[0].peak_bytes else None,
        _moved(table): _result if has_rivals and not table.has_escaped else None,
    }
    shown = {title: cell for title, cell in figures.items() if cell}

    def cells(row: TrialRow) -> list[str]:
        if not row.rounds:
            return [_STATUSES.get(row.status, "not timed"), *[""] * (len(shown) - 1)]
        return [cell(row) for cell in shown.values()]

    lines = [[row.name, *cells(row)] for row in rows]
    if _moved(table) in shown and table.seed_change:
        lines.insert(1, ["another seed", *[""] * (len(shown) - 1), _share(table.seed_change)])
    return Grid(["Variant", *shown], lines, first_figure=1)


def _moved(table: TrialTable) -> str:
    return "loss moved" if table.has_losses else "outputs moved"


def _interval(row: TrialRow) -> str:
    return "{:.2f}x to {:.2f}x".format(*row.interval) if row.interval else ""


def _result(row: TrialRow) -> str:
    if row.reason:
        return "not compared" if row.reason == CHANGES_TRAINING else "not finite"
    return known(row.result_change, _share) if row.verdict else ""


def _share(share: float) -> str:
    if share >= _LEAST_CHANGE_SHOWN:
        return f"{rounded(100 * share, 2)}%"
    return f"<{100 * _LEAST_CHANGE_SHOWN:g}%" if share else "0"


def _remarks(table: TrialTable) -> Iterator[str]:
    reasons = {
        row.reason if row.reason == CHANGES_TRAINING else f"`{row.name}`: {row.reason}": None
        for row in table.rows
        if row.reason
    }
    yield from reasons


def _footnotes(table: TrialTable) -> Iterator[str]:
    if rounds := table.rows[0].rounds:
        steps = counted(table.timed_steps or 0, "step")
        undone = (
            "" if table.has_escaped else " Each run was undone, so the cell has still to be run."
        )
        yield f"Timed over {steps}, in {counted(rounds, 'round')}.{undone}"
    if skipped := table.skipped:
        more = f" and {len(skipped) - _MOST_SKIPPED} more" if skipped[_MOST_SKIPPED:] else ""
        yield f"Skipped, and so not in the times: {', '.join(skipped[:_MOST_SKIPPED])}{more}."
