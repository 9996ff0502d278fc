"""What the trials have measured, as plain figures that hold none of the user's objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from nbprof.analysis.comparison.verdict import Verdict
from nbprof.analysis.findings.fixes.edits import Change, Edit, Fix, as_code, followed_by
from nbprof.analysis.findings.program import Program
from nbprof.errors import Faults
from nbprof.experiments.trying.outcomes import Run, Status
from nbprof.experiments.trying.procedure import Procedure, Variant

AS_WRITTEN = "as written"
CHANGES_TRAINING = "Another batch size changes the training, so its loss is not compared."


@dataclass(frozen=True)
class TrialRow:
    """One variant. What is unknown is None."""

    name: str
    status: Status = "ran"
    reason: str | None = None
    rounds: int = 0
    samples_per_second: float | None = None
    steps_per_second: float | None = None
    speedup: float | None = None
    """Its speed over that of the cell as written, in the same rounds."""
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    peak_bytes: int | None = None
    result_change: float | None = None
    """The mean difference of its losses, or else its outputs, as a share of their mean size."""
    advice: str | None = None
    fix: str | None = None
    """Code to copy. A comment above each part says where it goes."""


@dataclass(frozen=True)
class TrialTable:
    rows: Sequence[TrialRow]
    best: str | None
    seed_change: float | None
    """The `result_change` of the cell as written, with another seed."""
    has_losses: bool
    timed_steps: int | None
    skipped: Sequence[str]
    warnings: Sequence[str]
    has_escaped: bool
    was_interrupted: bool
    untried: Sequence[str]
    """The titles of the findings for which there is no switch."""

    @classmethod
    def of(cls, procedure: Procedure) -> TrialTable:
        faults, first = Faults(), procedure.variants[0].rehearsal or Run()
        rows = {each: _row(each, first, procedure.has_escaped) for each in procedure.variants}
        for variant, row in rows.items():
            if variant.switches and not variant.obstacle:
                with faults.contained("write the edit"):
                    change = _change(variant, procedure.profiled.process.program)
                    rows[variant] = replace(row, advice=change.sentence, fix=as_code(change.fix))
        best, reseeded = next(iter(procedure.helpful()), None), procedure.reseeded
        return cls(
            list(rows.values()),
            rows[best].name if best else None,
            reseeded.results.change_from(first.results) if reseeded else None,
            first.results.are_losses,
            next((each.timing.steps for each in procedure.variants[0].rounds if each.timing), None),
            procedure.skipped,
            faults.warnings,
            procedure.has_escaped,
            procedure.was_interrupted,
            procedure.untried,
        )


def _row(variant: Variant, baseline: Run, has_escaped: bool) -> TrialRow:
    row = TrialRow(" + ".join(map(str, variant.settings)) or AS_WRITTEN)
    if variant.obstacle:
        return replace(row, status=variant.obstacle.status, reason=variant.obstacle.reason or None)
    if timings := [each.timing for each in variant.rounds if each.timing]:
        samples = [1e9 * each.samples / each.total_ns for each in timings if each.samples]
        row = replace(
            row,
            rounds=len(timings),
            samples_per_second=geometric_mean(samples) if samples else None,
            steps_per_second=geometric_mean(1e9 * each.steps / each.total_ns for each in timings),
            speedup=None if variant.switches else 1.0,
        )
    if judged := variant.ratio:
        (ratio, interval), verdict = judged
        interval = interval and (1 / interval[1], 1 / interval[0])
        row = replace(
            row, speedup=1 / ratio, interval=interval, verdict=None if has_escaped else verdict
        )
    if (run := variant.rehearsal) is None:
        return row
    row = replace(row, peak_bytes=run.peak_bytes)
    if not variant.switches or has_escaped:
        return row
    if baseline.results.are_finite and not run.results.are_finite:
        return replace(row, reason="Its results were not all finite numbers.")
    if variant.changes_batches and run.trains:
        return replace(row, reason=CHANGES_TRAINING)
    most = 1 if variant.changes_batches else None
    return replace(row, result_change=run.results.change_from(baseline.results, most))


def _change(variant: Variant, program: Program) -> Change:
    """Make each edit on top of the last. Code is given only if it does the whole of the variant."""
    changes: list[Change] = []
    fix: Fix = ()
    for switch in variant.switches:
        changes.append(switch.change(replace(program, code=program.code.after(fix))))
        fix = followed_by(fix, changes[-1].fix)
    words = " ".join(each.sentence for each in changes).removesuffix(".")
    is_whole = all(each.fix for each in changes)
    return Change(words, tuple(sorted(fix, key=_in_reading_order)) if is_whole else ())


def _in_reading_order(edit: Edit) -> tuple[int, str, int]:
    return len(edit.file), edit.file, edit.line
