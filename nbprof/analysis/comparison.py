"""Compares two runs' figures, and gives a verdict that allows for timing noise."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import LineRow
from nbprof.analysis.time.steps import steady_paces_ns
from nbprof.model.columns import Ints

Verdict: TypeAlias = Literal["faster", "slower", "unclear"]

# Half-widths of the interval, on a log scale.
_DRIFT = 0.12
"""The usual drift between two runs of the same code, which no number of steps can reveal."""
_SINGLE_TIMING = math.log(2.1)
"""The noise assumed without steps. Identical code has differed this much on a busy machine."""
_STANDARD_ERRORS = 1.96
_FEWEST_STEPS = 3
_SHORTEST_SINGLE_TIMING_NS = 10_000_000
_BLOCKS = 4
_LEAST_SIMILARITY = 0.5
_CLOCK_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class RunFigures:
    """The figures that a comparison needs. They are small, so they can outlive their profile."""

    traced_ns: int
    truncated: bool
    status: str
    steps_ns: Ints
    steady_ns: Ints
    lines: Sequence[LineRow]
    kernels_ns: Mapping[str, int]
    idle_ns: Mapping[str, int]
    devices: tuple[str, ...]
    clock_mhz: float | None
    options: tuple[str, ...] | None

    @classmethod
    def of(cls, analysis: Analysis) -> RunFigures:
        usage = (row for process in analysis.processes for row in process.device_usage)
        clocks = [row.mean_sm_clock_mhz for row in usage if row.mean_sm_clock_mhz]
        return cls(
            traced_ns=analysis.traced.total_ns,
            truncated=analysis.truncated,
            status=analysis.coverage.status,
            steps_ns=np.array([step.elapsed_ns for step in analysis.steps], np.int64),
            steady_ns=steady_paces_ns(analysis.steps),
            lines=analysis.lines,
            kernels_ns={kernel.name: kernel.total_ns for kernel in analysis.kernels},
            idle_ns=analysis.breakdown.idle_by_cause if analysis.devices else {},
            devices=tuple(device.name or "an unnamed GPU" for device in analysis.devices),
            clock_mhz=max(clocks, default=None),
            options=analysis.processes[0].trace.options,
        )


@dataclass(frozen=True)
class Change:
    name: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True)
class LineChange:
    """One line's times in both runs. Its place is None for a run that does not have the line."""

    file: str | None
    line: int | None
    source: str | None
    before_file: str | None
    before_line: int | None
    before_source: str | None
    before_cpu_ns: int
    after_cpu_ns: int
    before_gpu_ns: int
    after_gpu_ns: int


@dataclass(frozen=True)
class Difference:
    """The result of comparing two runs. If `basis` is "step", its tables hold means per step."""

    verdict: Verdict
    ratio: float | None
    interval: tuple[float, float] | None
    basis: Literal["step", "traced"]
    before_ns: int
    after_ns: int
    lines: list[LineChange]
    kernels: list[Change]
    idle_causes: list[Change]
    before_steps_ns: list[int]
    after_steps_ns: list[int]
    notes: list[str]


def compare_runs(before: RunFigures, after: RunFigures) -> Difference:
    by_step = bool(len(before.steady_ns) and len(after.steady_ns))
    before_ns, after_ns = (
        int(np.median(run.steady_ns)) if by_step else run.traced_ns for run in (before, after)
    )
    ratio = after_ns / before_ns if before_ns and after_ns else None
    half_width = _log_half_width(before, after, by_step, max(before_ns, after_ns))
    interval = (
        (ratio / math.exp(half_width), ratio * math.exp(half_width))
        if ratio and half_width
        else None
    )
    low, high = interval or (1, 1)
    before_count, after_count = (len(run.steps_ns) if by_step else 1 for run in (before, after))

    def changes(old: Mapping[str, int], new: Mapping[str, int]) -> list[Change]:
        rows = [
            Change(name, old.get(name, 0) // before_count, new.get(name, 0) // after_count)
            for name in {**old, **new}
            if old.get(name) or new.get(name)
        ]
        return sorted(rows, key=lambda row: -abs(row.after_ns - row.before_ns))

    return Difference(
        verdict="slower" if low > 1 else "faster" if high < 1 else "unclear",
        ratio=ratio,
        interval=interval,
        basis="step" if by_step else "traced",
        before_ns=before_ns,
        after_ns=after_ns,
        lines=[
            _line_change(*pair, before_count, after_count)
            for pair in _paired_lines(before.lines, after.lines)
        ],
        kernels=changes(before.kernels_ns, after.kernels_ns),
        idle_causes=changes(before.idle_ns, after.idle_ns),
        before_steps_ns=before.steps_ns.tolist(),
        after_steps_ns=after.steps_ns.tolist(),
        notes=list(_differences_in_conditions(before, after, by_step)),
    )


def _log_half_width(
    before: RunFigures, after: RunFigures, by_step: bool, longer_ns: int
) -> float | None:
    """Estimate the interval's half-width on a log scale, or None if the runs cannot be compared."""
    if by_step and min(len(before.steady_ns), len(after.steady_ns)) >= _FEWEST_STEPS:
        errors = (_STANDARD_ERRORS * _error_of_median(run.steady_ns) for run in (before, after))
        return math.hypot(_DRIFT, *errors)
    is_cut = not by_step and (before.truncated or after.truncated)
    return None if is_cut or longer_ns < _SHORTEST_SINGLE_TIMING_NS else _SINGLE_TIMING


def _error_of_median(steps_ns: Ints) -> float:
    """Estimate the standard error of the median step time, on a log scale.

    Steps are not independent, since a slow machine stays slow for a while, so the scatter between
    blocks of steps is a lower bound.
    """
    logs = np.log(steps_ns.clip(1))
    deviation = 1.4826 * np.median(np.abs(logs - np.median(logs)))
    if len(logs) < 2 * _BLOCKS:
        deviation = max(deviation, logs.std(ddof=1))
    independent = 1.2533 * deviation / math.sqrt(len(logs))
    blocks = [np.median(block) for block in np.array_split(logs, min(_BLOCKS, len(logs)))]
    return float(max(independent, np.std(blocks)))


def _paired_lines(
    before: Sequence[LineRow], after: Sequence[LineRow]
) -> Iterator[tuple[LineRow | None, LineRow | None]]:
    """Pair two runs' lines by text, because edits move lines and each run renumbers a cell."""
    old, new = ([line.source.strip() for line in lines] for lines in (before, after))
    partner: dict[int, int] = {}
    for block in difflib.SequenceMatcher(a=old, b=new, autojunk=False).get_matching_blocks():
        partner |= {block.b + offset: block.a + offset for offset in range(block.size)}
    # What is left was moved, edited, added or removed.
    spare = {index: text for index, text in enumerate(old) if index not in set(partner.values())}
    for cutoff in (1, _LEAST_SIMILARITY):
        for index in (index for index in range(len(new)) if index not in partner):
            for text in difflib.get_close_matches(new[index], spare.values(), 1, cutoff):
                partner[index] = next(i for i, each in spare.items() if each == text)
                del spare[partner[index]]
    yield from (
        (before[partner[i]] if i in partner else None, line) for i, line in enumerate(after)
    )
    yield from ((before[index], None) for index in spare)


def _line_change(
    old: LineRow | None, new: LineRow | None, before_count: int, after_count: int
) -> LineChange:
    return LineChange(
        file=new.file if new else None,
        line=new.line if new else None,
        source=new.source if new else None,
        before_file=old.file if old else None,
        before_line=old.line if old else None,
        before_source=old.source if old else None,
        before_cpu_ns=old.cpu_ns // before_count if old else 0,
        after_cpu_ns=new.cpu_ns // after_count if new else 0,
        before_gpu_ns=old.gpu_ns // before_count if old else 0,
        after_gpu_ns=new.gpu_ns // after_count if new else 0,
    )


def _differences_in_conditions(
    before: RunFigures, after: RunFigures, by_step: bool
) -> Iterator[str]:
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
    if not by_step and (before.truncated or after.truncated):
        yield "A run was only partly traced, and has no steps to compare."
