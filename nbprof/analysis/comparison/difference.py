"""The result of comparing two runs: a verdict, and what changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbprof.analysis.comparison.lines import LineChange, RunLines, line_changes
from nbprof.analysis.comparison.run_figures import RunFigures
from nbprof.analysis.comparison.verdict import Estimate, Judge, Unit
from nbprof.errors import Faults
from nbprof.model.plain import plain
from nbprof.units import percent

_CLOCK_TOLERANCE = 0.1
_CORE_WAIT_TOLERANCE = 0.25


@dataclass(frozen=True)
class Change:
    name: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True)
class Peaks:
    """Each run's peak of allocated memory. One that is not known is None."""

    before_bytes: int | None
    after_bytes: int | None

    @property
    def ratio(self) -> float | None:
        if not self.before_bytes or self.after_bytes is None:
            return None
        return self.after_bytes / self.before_bytes


@dataclass(frozen=True)
class Difference:
    deciding: Estimate
    """The one behind the verdict."""
    obstacle: str | None
    """Why there can be no verdict, as a clause."""
    is_unfinished: bool
    """Whether a run ended in an error or an interrupt."""
    unit: Unit
    """What the times in the tables are for."""
    omits_warmup: bool
    """Whether a run had a warm-up that the tables leave out."""
    unit_ns: float
    """The time for one of those, in the faster run."""
    total: Estimate
    step: Estimate | None
    peaks: Peaks
    core_wait_share: float
    """The larger of the two runs'."""
    compiling: Change
    lines: list[LineChange]
    kernels: list[Change]
    demangled_names: Mapping[str, str]
    idle_causes: list[Change]
    cause_labels: Mapping[str, str]
    before_steps_ns: list[int]
    after_steps_ns: list[int]
    notes: list[str]
    faults: tuple[str, ...]
    """Warnings for the tables that are empty because nbprof failed to make them."""

    @property
    def steps_differ(self) -> bool:
        """Whether the runs took different numbers of steps."""
        return len(self.before_steps_ns) != len(self.after_steps_ns)

    def to_dict(self) -> dict[str, Any]:
        deciding = self.deciding
        tables = ("lines", "kernels", "idle_causes", "before_steps_ns", "after_steps_ns")
        return {
            "verdict": deciding.verdict,
            "ratio": deciding.ratio,
            "interval": plain(deciding.interval),
            "judged_by": deciding.measure,
            "cannot_judge": self.obstacle,
            "total_ratio": self.total.ratio,
            "step_ratio": self.step and self.step.ratio,
            "memory_ratio": self.peaks.ratio,
            "before_peak_bytes": self.peaks.before_bytes,
            "after_peak_bytes": self.peaks.after_bytes,
            "unit": self.unit,
            "before_ns": int(deciding.before_ns),
            "after_ns": int(deciding.after_ns),
            "before_total_ns": int(self.total.before_ns),
            "after_total_ns": int(self.total.after_ns),
            "before_compile_ns": self.compiling.before_ns,
            "after_compile_ns": self.compiling.after_ns,
            **{name: plain(getattr(self, name)) for name in tables},
            "notes": [*self.notes, *self.faults],
        }


def compare_runs(
    before: RunFigures, after: RunFigures, noise_percent: float | None = None
) -> Difference:
    judge = Judge(before, after, noise_percent)
    decision = judge.decide()
    counts, runs = decision.counts, (before, after)
    old, new = (run.tables if decision.unit == "cell" else run.tables_after_warmup for run in runs)

    def changes(old: Mapping[str, int] | None, new: Mapping[str, int] | None) -> list[Change]:
        if old is None or new is None:
            return []
        rows = [
            Change(name, old.get(name, 0) // counts[0], new.get(name, 0) // counts[1])
            for name in {**old, **new}
            if old.get(name) or new.get(name)
        ]
        return sorted(rows, key=lambda row: -abs(row.after_ns - row.before_ns))

    def pair_lines() -> list[LineChange]:
        if old.lines is None or new.lines is None:
            return []
        earlier = RunLines(old.lines, before.cells, counts[0])
        return line_changes(earlier, RunLines(new.lines, after.cells, counts[1]))

    faults = Faults()
    lines: list[LineChange] = faults.attempt("pair the lines", pair_lines, [])
    return Difference(
        deciding=decision.estimate,
        obstacle=decision.obstacle,
        is_unfinished=bool(before.error or after.error),
        unit=decision.unit,
        omits_warmup=decision.unit != "cell" and any(run.warmups for run in runs),
        unit_ns=min(
            run.time_after_ns(run.warmups) / n for run, n in zip(runs, counts, strict=True)
        ),
        peaks=_peaks(before, after),
        core_wait_share=max(before.core_wait_share, after.core_wait_share),
        total=judge.total,
        step=judge.step,
        compiling=Change("compiling", before.compiling.total_ns, after.compiling.total_ns),
        lines=lines,
        kernels=changes(old.kernels_ns, new.kernels_ns),
        demangled_names={**before.demangled_names, **after.demangled_names},
        idle_causes=changes(old.idle_ns, new.idle_ns),
        cause_labels=after.labels,
        before_steps_ns=[step.elapsed_ns for step in before.steps],
        after_steps_ns=[step.elapsed_ns for step in after.steps],
        notes=list(_differences_in_conditions(before, after)),
        faults=tuple(dict.fromkeys((*before.faults, *after.faults, *faults.warnings))),
    )


def _peaks(before: RunFigures, after: RunFigures) -> Peaks:
    """Take each run's fullest GPU, or the host if neither run has one."""
    gpus = {*before.peak_bytes, *after.peak_bytes} - {"cpu"}
    known = ([run.peak_bytes.get(name) for name in gpus or ["cpu"]] for run in (before, after))
    return Peaks(*(max((n for n in peaks if n is not None), default=None) for peaks in known))


def _differences_in_conditions(before: RunFigures, after: RunFigures) -> Iterator[str]:
    if before.devices != after.devices:
        old, new = (", ".join(run.devices) or "no GPU" for run in (before, after))
        yield f"The runs used different devices: {old}, then {new}."
    if (
        before.clock_mhz
        and after.clock_mhz
        and abs(after.clock_mhz / before.clock_mhz - 1) > _CLOCK_TOLERANCE
    ):
        yield f"The clocks differed: {before.clock_mhz:.0f} MHz, then {after.clock_mhz:.0f} MHz."
    if abs(before.core_wait_share - after.core_wait_share) > _CORE_WAIT_TOLERANCE:
        old, new = (percent(run.core_wait_share, 1) for run in (before, after))
        yield f"The waits for a CPU core differed: {old} of the time, then {new}."
    if before.options is not None and after.options is not None and before.options != after.options:
        old, new = (" ".join(run.options or ()) or "none" for run in (before, after))
        yield f"The options differed, and so did tracing's overhead: {old}, then {new}."
    if {before.status, after.status} & {"partial", "missing"}:
        yield "GPU records are missing from a run, so its GPU times are too low."
