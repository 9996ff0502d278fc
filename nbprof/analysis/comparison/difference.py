"""The result of comparing two runs: a verdict, and what changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from nbprof.analysis.comparison.lines import LineChange, line_changes
from nbprof.analysis.comparison.run_figures import RunFigures
from nbprof.analysis.comparison.verdict import Estimate, Judge
from nbprof.errors import Faults
from nbprof.model.plain import plain

_CLOCK_TOLERANCE = 0.1


@dataclass(frozen=True)
class Change:
    name: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True)
class Difference:
    deciding: Estimate
    """The one behind the verdict."""
    obstacle: str | None
    """Why there can be no verdict, as a clause."""
    total: Estimate
    step: Estimate | None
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
    def basis(self) -> Literal["step", "traced"]:
        """If it is "step", the tables hold means for one step."""
        return "step" if self.step else "traced"

    def to_dict(self) -> dict[str, Any]:
        deciding, basis = self.deciding, self.step or self.total
        tables = ("lines", "kernels", "idle_causes", "before_steps_ns", "after_steps_ns")
        return {
            "verdict": deciding.verdict,
            "ratio": deciding.ratio,
            "interval": plain(deciding.interval),
            "judged_by": deciding.measure,
            "cannot_judge": self.obstacle,
            "total_ratio": self.total.ratio,
            "step_ratio": self.step and self.step.ratio,
            "basis": self.basis,
            "before_ns": int(basis.before_ns),
            "after_ns": int(basis.after_ns),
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
    counts = (len(before.steps), len(after.steps)) if judge.step else (1, 1)

    def changes(old: Mapping[str, int] | None, new: Mapping[str, int] | None) -> list[Change]:
        if old is None or new is None:
            return []
        rows = [
            Change(name, old.get(name, 0) // counts[0], new.get(name, 0) // counts[1])
            for name in {**old, **new}
            if old.get(name) or new.get(name)
        ]
        return sorted(rows, key=lambda row: -abs(row.after_ns - row.before_ns))

    faults = Faults()
    lines: list[LineChange] = faults.attempt(
        "pair the lines", lambda: line_changes(before, after, counts), []
    )
    return Difference(
        *judge.decide(),
        total=judge.total,
        step=judge.step,
        compiling=Change("compiling", before.compiling.total_ns, after.compiling.total_ns),
        lines=lines,
        kernels=changes(before.kernels_ns, after.kernels_ns),
        demangled_names={**before.demangled_names, **after.demangled_names},
        idle_causes=changes(before.idle_ns, after.idle_ns),
        cause_labels=after.labels,
        before_steps_ns=[step.elapsed_ns for step in before.steps],
        after_steps_ns=[step.elapsed_ns for step in after.steps],
        notes=list(_differences_in_conditions(before, after)),
        faults=tuple(dict.fromkeys((*before.faults, *after.faults, *faults.warnings))),
    )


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
    if before.options is not None and after.options is not None and before.options != after.options:
        old, new = (" ".join(run.options or ()) or "none" for run in (before, after))
        yield f"The options differed, and so did tracing's overhead: {old}, then {new}."
    if {before.status, after.status} & {"partial", "missing"}:
        yield "GPU records are missing from a run, so its GPU times are too low."
