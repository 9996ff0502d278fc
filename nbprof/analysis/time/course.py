"""The course of a whole run: its pace and memory from first step to last, and their trends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbprof.analysis.time.steps import StepRow
from nbprof.analysis.time.trends import Change, Growth, Paces, memory_growth, slowing
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class Pace:
    first_step: int
    steps: int
    step_ns: int
    """Their mean time on the host."""
    allocated_bytes: int | None
    traced: bool


@dataclass(frozen=True)
class RunTotals:
    """Of the whole cell, traced or not. What is unknown is None."""

    steps: int | None
    first_step_ns: int | None
    """This and the next are typical of the steady start, and of the end."""
    last_step_ns: int | None
    memory_growth_bytes_per_step: int | None
    planned_steps: int | None
    """How many the loop would have taken, if --stop ended it and that is known."""


class Course:
    def __init__(self, trace: Trace, steps: Sequence[StepRow], generates: bool) -> None:
        """Generation is left alone: each token costs more than the last, and keeps more memory."""
        self._trace, self._steps = trace, steps
        self._are_tokens = generates and any(step.kind == "decode" for step in steps)
        self.rows = trace.run.rows if trace.run else ()
        self.steady = [step for step in steps if step.steady]

    @property
    def pace(self) -> list[Pace]:
        return [
            Pace(r.first_step, r.steps, r.total_ns // r.steps, r.allocated_bytes, r.is_traced)
            for r in self.rows
        ]

    @cached_property
    def in_trace(self) -> Change | None:
        """How the traced steps slowed, if they did, and their inputs did not grow as much."""
        change = None if self._are_tokens else slowing(self._traced)
        tenth = max(len(self.steady) // 10, 1)
        first, last = (
            sum(step.size.tokens or step.size.input_elements or 0 for step in part)
            for part in (self.steady[:tenth], self.steady[-tenth:])
        )
        return _unless_explained(change, first, last)

    @cached_property
    def after_trace(self) -> Change | None:
        """The same for the steps that were only watched."""
        samples = [row.samples or 0 for row in self.rows if not row.is_traced] or [0]
        # An epoch's last batch can be short.
        change = _unless_explained(slowing(self._watched), max(samples[:3]), max(samples[-3:]))
        # The host may at first have run ahead of a GPU that was always this slow.
        return change if change and change.last.typical_ns > 1.5 * self._first_gpu_ns else None

    @cached_property
    def growth(self) -> Growth | None:
        return None if self._are_tokens else memory_growth(self.rows)

    @property
    def leak(self) -> Growth | None:
        return self.growth if self.growth and self.growth.is_a_leak else None

    @cached_property
    def figures(self) -> RunTotals:
        run, traced, watched = self._trace.run, self._traced, self._watched
        if len(watched) < min(len(traced), 3) or self._are_tokens:
            watched = watched.take(np.arange(0))
        # Tracing only slows steps, so the start was no slower than either of these.
        starts_ns = [each.part(0, 0.1).typical_ns for each in (traced, watched) if len(each)]
        ends_ns = [each.part(0.9, 1).typical_ns for each in (traced, watched) if len(each)]
        if self.after_trace:
            ends_ns.append(self.after_trace.last.typical_ns)
        is_whole = run.is_whole if run else not self._trace.gaps.truncated
        count = max(run.steps if run else 0, len(self._steps))
        return RunTotals(
            count if is_whole else None,
            round(max(min(starts_ns), self._first_gpu_ns)) if starts_ns else None,
            round(ends_ns[-1]) if ends_ns and is_whole else None,
            self.growth.bytes_per_step if self.growth else None,
            run.length.steps if run and run.length and run.length.of == "run" else None,
        )

    @cached_property
    def _watched(self) -> Paces:
        return Paces.of_watched(self.rows)

    @cached_property
    def _traced(self) -> Paces:
        times = np.array([(s.done_ns - s.elapsed_ns, s.done_ns) for s in self.steady], float)
        start_ns, end_ns = times.reshape(-1, 2).T
        samples = self._trace.facts.host_samples
        known = np.array([(each.time_ns, each.core_wait_ns) for each in samples] or [(0, 0)])
        wait_ns = np.diff(np.interp([start_ns, end_ns], known[:, 0], known[:, 1]), axis=0)[0]
        return Paces(end_ns - start_ns, wait_ns, end_ns - start_ns)

    @property
    def _first_gpu_ns(self) -> float:
        steps = self.steady[: max(len(self.steady) // 10, 3)]
        return float(np.median([min(s.gpu_ns, s.elapsed_ns) for s in steps] or [0]))


def _unless_explained(change: Change | None, first_size: int, last_size: int) -> Change | None:
    """Steps whose inputs grew about as much as their time are no slower."""
    if change and first_size and 2 * (last_size / first_size - 1) > change.ratio - 1:
        return None
    return change
