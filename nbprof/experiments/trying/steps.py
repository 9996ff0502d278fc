"""Counting and timing a run's steps, and ending it when it has taken enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nbprof import clock
from nbprof.experiments.queues import torch_gpus
from nbprof.experiments.trying.ending import Ending
from nbprof.steps import Sign, StepCounter

WARMUP_STEPS = 2
_PATIENCE_NS = 30 * 10**9
"""A cell that seems to train is given this long to make its first update."""
_BETTER_SIGNS = {
    Sign.UPDATE: {Sign.MARK},
    Sign.BATCH: {Sign.MARK, Sign.UPDATE},
    Sign.CALL: {Sign.MARK, Sign.UPDATE, Sign.FETCH, Sign.BATCH, Sign.BATCH_USED},
}


@dataclass(frozen=True)
class Plan:
    steps: int
    warms_up: bool = False
    basis: Sign | None = None
    """The sign by which steps are told. The first run finds it, and `loader`."""
    loader: int | None = None
    """The DataLoader that feeds the steps, numbered in the order in which they are first used."""
    may_train: bool = False
    epochs: Literal["any", "whole", "one"] = "any"
    """A larger batch reaches an epoch's end sooner, so variants time all such ends or none."""
    may_end_at_a_refusal: bool = False
    """The steps as written met none, so one that comes later only ends the run."""


class Timing(NamedTuple):
    steps: int
    total_ns: float
    samples: int | None


class _Boundary(NamedTuple):
    time: Any
    """On the host's clock, or an event on the GPU's, so that no step has to wait for it."""
    steps: int
    batches: int
    backward_passes: int


class Steps:
    def __init__(
        self, torch: Any, plan: Plan, ending: Ending, when_warm: Callable[[], None]
    ) -> None:
        self.backward_passes = 0
        self._plan, self._ending, self._when_warm = plan, ending, when_warm
        self._event = torch.cuda.Event if torch_gpus() else None
        self._counter, self._start_ns = StepCounter(), clock.now_ns()
        self._boundaries: list[_Boundary] = []
        """The start, and then the end of each step."""
        self.passes: list[_Boundary] = []
        """When each pass over the loader began."""
        self._batches: list[tuple[int, int | None]] = []
        """The loader and the size of each."""
        self._marked_samples: list[int | None] = []
        self._trained_on = Counter[int]()
        self._warmup, self._timed = WARMUP_STEPS * plan.warms_up, plan.steps
        self._ignored = _BETTER_SIGNS.get(plan.basis, set()) if plan.basis is not None else set()

    @property
    def count(self) -> int:
        return max(len(self._boundaries) - 1, 0)

    @property
    def basis(self) -> Sign | None:
        return self._counter.basis

    @property
    def loader(self) -> int | None:
        if self._plan.basis is not None:
            return self._plan.loader
        counts = self._trained_on or Counter(loader for loader, _ in self._batches)
        return max(counts, key=counts.__getitem__, default=None)

    def begin(self) -> None:
        """Start the clock again, unless a step has ended."""
        if not self.count:
            self._boundaries = [self._boundary()]

    def begin_a_pass(self) -> None:
        self.begin()
        self.passes = [each for each in self.passes if each.steps < self.count] + [self._boundary()]
        has_enough = self._plan.epochs == "whole" and self.count >= self._plan.steps
        if self.count and (has_enough or self._plan.epochs == "one"):
            self._ending.end()

    def allow_for_workers(self, workers: int, prefetched: int) -> None:
        """Batches that were made during a slow first step are free, and they come in bursts."""
        if self._plan.warms_up and workers:
            self._warmup = max(WARMUP_STEPS, workers * (prefetched + 1))
            self._timed = -(-self._plan.steps // workers) * workers

    def add_batch(self, loader: int, size: int | None) -> None:
        self._batches.append((loader, size))
        self.add(Sign.BATCH)

    def add_backward_pass(self) -> None:
        self.backward_passes += 1
        self._trained_on.update(loader for loader, _ in self._batches[-1:])

    def add_mark(self, samples: int | None) -> None:
        self._marked_samples.append(samples)
        self.add(Sign.MARK)

    def add(self, sign: Sign, source: int = 0) -> None:
        self._ending.check()
        if sign in self._ignored or self._counter.can_ignore(sign):
            return
        basis = self.basis
        self._counter.add(clock.now_ns(), sign, source)
        if self.basis is not basis:
            del self._boundaries[1:]
        if self._plan.basis in (None, self.basis) and self._counter.count > self.count:
            self._boundaries.append(self._boundary()._replace(steps=self.count + 1))
            if self.count == WARMUP_STEPS:
                self._when_warm()
            has_enough = self.count >= self._warmup + self._timed and self._plan.epochs != "whole"
            if has_enough and not self._awaits_update():
                self._ending.end()

    def timing(self) -> Timing | None:
        """A cell that ends too soon to spare its warm-up is timed from its start."""
        if not self.count:
            return None
        if self._plan.epochs == "whole" and self.passes[1:]:
            return self._between(self.passes[0], self.passes[-1])
        last = min(self.count, self._warmup + self._timed)
        is_long_enough = last >= min(2 * self._warmup, self._warmup + self._timed)
        first = self._warmup if is_long_enough else 0
        return self._between(self._boundaries[first], self._boundaries[last])

    def last_step_ns(self) -> float:
        return self._between(*self._boundaries[-2:]).total_ns if self.count else 0

    def _awaits_update(self) -> bool:
        """An evaluation can come before the training, and many batches before the first update."""
        if self._plan.basis is not None or self.basis in (Sign.MARK, Sign.UPDATE):
            return False
        may_train = self._plan.may_train or self.backward_passes > 0
        return may_train and clock.now_ns() - self._start_ns < _PATIENCE_NS

    def _boundary(self) -> _Boundary:
        time: Any = self._event(enable_timing=True) if self._event else clock.now_ns()
        if self._event:
            time.record()
        return _Boundary(time, self.count, len(self._batches), self.backward_passes)

    def _between(self, first: _Boundary, last: _Boundary) -> Timing:
        if self._event:
            last.time.synchronize()
        total_ns = (
            first.time.elapsed_time(last.time) * 1e6 if self._event else last.time - first.time
        )
        sizes = self._marked_samples[first.steps : last.steps]
        if not sizes or None in sizes:
            sizes = self._sizes_used(last)[len(self._sizes_used(first)) :]
        samples = sum(filter(None, sizes)) if sizes and None not in sizes else None
        return Timing(last.steps - first.steps, total_ns, samples)

    def _sizes_used(self, boundary: _Boundary) -> list[int | None]:
        main = self.loader
        sizes = [size for loader, size in self._batches[: boundary.batches] if loader == main]
        is_ahead = len(sizes) - 1 == boundary.backward_passes > 0  # As Accelerate's loader keeps.
        return sizes[:-1] if is_ahead else sizes
