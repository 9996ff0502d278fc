"""The procedure: a profile, a rehearsal of each variant, rounds in turns, and a combination."""

from __future__ import annotations

import gc
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from nbprof.analysis.comparison.verdict import Verdict
from nbprof.capture.process.signals import interrupts_handled_by
from nbprof.capture.recorder import active_recorder
from nbprof.errors import RecordingError, logged
from nbprof.experiments.rounds import Median, in_turn, paired_ratio
from nbprof.experiments.trying.cell import Cell
from nbprof.experiments.trying.ending import Ending, Refusal
from nbprof.experiments.trying.options import Setting, TryOptions, settings_in
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.runs import Runner, release_memory
from nbprof.experiments.trying.steps import Plan
from nbprof.experiments.trying.switches import SWITCHES
from nbprof.experiments.trying.switches.base import Switch
from nbprof.experiments.trying.switches.reseed import Reseed
from nbprof.tensors.private import imported_torch

_TRACED_STEPS, _STEPS_FOR_FINDINGS = 3, 10
_TIMED_NS, _FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 10**9, 5, 200
_TIMED_PER_RESTORE = 5
_MOST_EPOCH_MULTIPLE = 10
_CPU_TOLERANCE, _GPU_TOLERANCE = 1e-5, 1e-2
_NAMES_OF_TRAINING = {"backward", "fit"}
_NO_STEPS = (
    "The cell took no steps: no update, no batch, and no second call of a model. "
    "A trainer may have finished already. Mark steps with `nbprof.step()`, or use %%gputimeit."
)


class _Stopped(Exception):
    """No more runs are to be made."""


@dataclass(eq=False)
class Variant:
    settings: tuple[Setting, ...] = ()
    switches: tuple[Switch, ...] = ()
    obstacle: Obstacle | None = None
    rehearsal: Run | None = None
    """The first run, which is not timed. It has the results and the peak."""
    rounds: list[Run] = field(default_factory=list)
    baseline_rounds: list[Run] = field(default_factory=list)
    """The runs as written of the same rounds."""

    @property
    def changes_batches(self) -> bool:
        return any(each.changes_batches for each in self.switches)

    @property
    def ratio(self) -> tuple[Median, Verdict] | None:
        """Its time for a sample, or else for a step, over that of the cell as written."""
        runs = [*self.rounds, *self.baseline_rounds]
        if self.obstacle or not (self.rounds and self.baseline_rounds):
            return None
        by_sample = all(each.timing and each.timing.samples for each in runs)
        if self.changes_batches and not by_sample:
            return None
        own, others = (
            [run.time_ns(by_sample) for run in r] for r in (self.rounds, self.baseline_rounds)
        )
        return paired_ratio(own, others, has_long_rounds=True)


class Procedure:
    """`run` fills in the variants, of which the first is the cell as written."""

    def __init__(self, shell: Any, cell: Cell, options: TryOptions) -> None:
        if active_recorder():
            raise RecordingError("a cell cannot be tried while it is being profiled")
        self.variants = [Variant()]
        self.profiled = Run()
        """The first run of all, which was traced."""
        self.reseeded: Run | None = None
        self.skipped: Sequence[str] = ()
        self.has_escaped = False
        """Whether runs as written gave different results."""
        self.untried: Sequence[str] = ()
        """If the findings chose the switches, the titles of those that have none."""
        self._shell, self._cell, self._options = shell, cell, options
        self._ending = Ending(cell.code)
        self._plan = Plan(_TRACED_STEPS)
        self._runs_done = self._runs_planned = 0

    @property
    def was_interrupted(self) -> bool:
        return self._ending.was_interrupted

    def run(self, progress: Callable[[int, int], None]) -> None:
        """`progress` is given the runs so far, and an estimate of them all."""
        self._progress = progress
        try:
            self._cell.check()
            self._torch = self._find_torch()
            with _older_objects_frozen():
                self._runner = Runner(self._torch, self._shell, self._cell, self._ending)
                with interrupts_handled_by(self._ending.on_interrupt), suppress(_Stopped):
                    try:
                        self._try_all()
                    finally:
                        self.skipped = list(self._runner.guard.skipped)
                        del self._runner
                        release_memory()
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else logged("try the cell", error)
            self.variants[0].obstacle = Obstacle("refused", reason)
        if self.variants[0].obstacle:
            del self.variants[1:]

    def helpful(self) -> list[Variant]:
        """List the variants that were faster and whose results stayed finite, the fastest first."""
        baseline = self.variants[0].rehearsal
        was_finite = baseline is not None and baseline.results.are_finite
        ratios = {
            each: ratio[0].value
            for each in self.variants
            if (ratio := each.ratio) and ratio[1] == "faster"
            if each.rehearsal and (each.rehearsal.results.are_finite or not was_finite)
        }
        return [] if self.has_escaped else sorted(ratios, key=ratios.__getitem__)

    def _find_torch(self) -> Any:
        if "torch" in self._cell.imported_packages:
            importlib.import_module("torch")
        if (torch := imported_torch()) is None:
            raise Refusal("Only PyTorch can be tried, and it has not been imported.")
        for name in ("torch.optim.optimizer", "torch.utils.data", "torch.utils._pytree"):
            importlib.import_module(name)
        return torch

    def _try_all(self) -> None:
        baseline = self.variants[0]
        self._profile()
        settings = self._options.settings or self._suggestions()
        self.variants += (self._variant([each]) for each in settings)
        runnable = [each for each in self.variants if not each.obstacle]
        self._runs_planned = 2 + len(runnable) * (1 + self._options.rounds)
        for variant in runnable:
            self._rehearse(variant)
            self._plan = replace(self._plan, may_end_at_a_refusal=True)
        rivals = [each for each in self.variants[1:] if not each.obstacle]
        if rivals:
            self.reseeded = self._run(Variant(switches=(Reseed(self._torch, None, self.profiled),)))
        self._choose_epochs()
        self._run_rounds(rivals, baseline.rounds)
        if len(winners := self._winners()) > 1:
            self.variants.append(combined := self._variant(winners))
            self._runs_planned = self._runs_done + 1 + 2 * self._options.rounds
            self._rehearse(combined)
            self._run_rounds([combined], [])

    def _profile(self) -> None:
        """Learn what a step is, which loader feeds it, and about how long it takes."""
        steps = _TRACED_STEPS if self._options.settings else _STEPS_FOR_FINDINGS
        may_train = not _NAMES_OF_TRAINING.isdisjoint(self._runner.snapshot.names)
        self._runs_planned = (len(self._options.settings) + 1) * (self._options.rounds + 1)
        plan = Plan(steps, may_train=may_train)
        first = self.profiled = self._run(self.variants[0], plan, is_traced=True)
        is_fitting = (
            "fit" in self._runner.snapshot.names and first.process.program.library == "Lightning"
        )
        if is_fitting and not first.trains:  # Only its sanity check ran.
            raise Refusal(_NO_STEPS)
        timed_ns = max(_TIMED_NS, _TIMED_PER_RESTORE * self._runner.restore_ns)
        steps = round(timed_ns / (first.last_step_ns or 1))
        steps = self._options.steps or min(max(steps, _FEWEST_TIMED_STEPS), _MOST_TIMED_STEPS)
        self._plan = Plan(steps, warms_up=True, basis=first.basis, loader=first.loader_number)

    def _choose_epochs(self) -> None:
        """If any variant reached an epoch's end, time whole epochs, unless they are too long."""
        if any(each.rehearsal and each.rehearsal.has_crossed_epochs for each in self.variants):
            first, length = (
                self.variants[0].rehearsal,
                self.profiled.loader and self.profiled.loader.length,
            )
            is_short = (length or math.inf) <= _MOST_EPOCH_MULTIPLE * self._plan.steps
            is_short |= first is not None and first.has_crossed_epochs
            self._plan = replace(self._plan, epochs="whole" if is_short else "one")

    def _suggestions(self) -> Sequence[Setting]:
        assert self.profiled.profile
        findings = self.profiled.profile.findings
        self.untried = [each.title for each in findings if not each.try_with]
        return settings_in(" ".join(each.try_with or "" for each in findings))

    def _variant(self, settings: Sequence[Setting]) -> Variant:
        switches = tuple(SWITCHES[s.switch](self._torch, s.value, self.profiled) for s in settings)
        obstacles = (
            each.obstacle() or (Obstacle("already_on") if each.is_on(self.profiled) else None)
            for each in switches
        )
        return Variant(tuple(settings), switches, next(filter(None, obstacles), None))

    def _winners(self) -> list[Setting]:
        """Take each helpful switch at its best value.

        Compiling at a second batch size would make the user's own later compile dynamic.
        """
        best: dict[str, Setting] = {}
        for (setting,) in (each.settings for each in self.helpful()):
            if not {"compile", "batch"} <= {*best, setting.switch}:
                best.setdefault(setting.switch, setting)
        return [best[name] for name in SWITCHES if name in best]

    def _rehearse(self, variant: Variant) -> None:
        """This run compiles, warms up and may run out of memory, and so is not timed."""
        variant.rehearsal = run = self._run(variant, finds_peak=True)
        if len(variant.switches) != 1 or variant.obstacle:
            return
        if (switch := variant.switches[0]).is_seen_in_operators:
            self._runs_planned += 1
            plan = replace(
                self._plan, steps=_TRACED_STEPS, warms_up=False, may_end_at_a_refusal=False
            )
            run = self._run(variant, plan, is_traced=True)
        if not (variant.obstacle or switch.is_on(run)):
            variant.obstacle = Obstacle("no_effect", switch.why_no_effect)

    def _run_rounds(self, rivals: Sequence[Variant], baseline_rounds: list[Run]) -> None:
        baseline = self.variants[0]
        for rival in rivals:
            rival.baseline_rounds = baseline_rounds
        for number in range(self._options.rounds):
            for variant in in_turn([baseline, *(r for r in rivals if not r.obstacle)], number):
                run = self._run(variant)
                if not variant.obstacle:
                    (baseline_rounds if variant is baseline else variant.rounds).append(run)
            self._check_for_escapes(baseline_rounds)

    def _check_for_escapes(self, rounds: Sequence[Run]) -> None:
        """A GPU's sums vary, and training magnifies that, so there the first value must drift."""
        runs = [self.profiled, self.variants[0].rehearsal or self.profiled, *rounds]
        results = [each.results for each in runs]
        if self.profiled.process.program.device == "cpu":
            changes = (
                each.change_from(results[0]) or results[1].change_from(each) for each in results
            )
            self.has_escaped |= any((each or 0) > _CPU_TOLERANCE for each in changes)
        else:
            changes = (a.change_from(b, most=1) for a, b in combinations(results[:3], 2))
            self.has_escaped |= all((each or 0) > _GPU_TOLERANCE for each in changes)
        if self.has_escaped:
            raise _Stopped  # Each further run would change that state again.

    def _run(
        self,
        variant: Variant,
        plan: Plan | None = None,
        is_traced: bool = False,
        finds_peak: bool = False,
    ) -> Run:
        """Make a run. If it cannot be used, that becomes the variant's obstacle."""
        if self.was_interrupted:
            raise _Stopped
        run = self._runner.run(variant.switches, plan or self._plan, finds_peak, is_traced)
        if self.was_interrupted:
            raise _Stopped
        variant.obstacle = run.obstacle or (None if run.timing else Obstacle("refused", _NO_STEPS))
        if self.variants[0].obstacle:
            raise _Stopped
        self._runs_done += 1
        self._progress(self._runs_done, max(self._runs_planned, self._runs_done))
        return run


@contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """Keep collections quick, by having them look only at what the trials make."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
