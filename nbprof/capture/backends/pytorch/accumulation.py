"""Telling a loop that accumulates gradients for an optimizer from one that updates by hand.

Both begin with batches and backward passes and no optimizer's step, and --skip and --steps cannot
wait to see whether one comes.
"""

from __future__ import annotations

import operator
import sys
import weakref
from types import FrameType
from typing import Any

from nbprof.capture.backends.pytorch import private
from nbprof.tensors.backward_guard import BackwardIsRunning, read_safely
from nbprof.tensors.storages import instances_of


class AccumulationWatch:
    """Looks at the gradients of every optimizer's weights, around each backward pass."""

    def __init__(self) -> None:
        optim = sys.modules.get("torch.optim")
        found = instances_of(optim.Optimizer) if optim else []
        self._optimizers = [weakref.ref(each) for each in found]
        self._before: dict[int, tuple[int, int]] | None = None
        self._given: set[int] = set()
        """The weights to which the last pass gave gradients."""

    def on_new_optimizer(self, frame: FrameType) -> None:
        self._optimizers = [each for each in self._optimizers if each() is not None]
        self._optimizers.append(weakref.ref(frame.f_locals["self"]))

    def before_backward(self) -> None:
        self._before = self._gradients()

    def is_accumulating(self) -> bool:
        """After a pass, say whether it gave an optimizer gradients, with the last pass's kept."""
        before, after = self._before, self._gradients()
        if before is None or after is None:
            return True
        were_dropped = bool(self._given) and self._given.isdisjoint(before)
        self._given = {weight for weight in after if after[weight] != before.get(weight)}
        return bool(self._given) and not were_dropped

    def _gradients(self) -> dict[int, tuple[int, int]] | None:
        """Give each gradient's id and version by its weight's id, or None if that is unsafe."""
        optimizers: list[Any] = [each() for each in self._optimizers]
        groups = (g for each in optimizers if each for g in vars(each).get("param_groups", ()))
        weights = [weight for group in groups for weight in group["params"]]
        try:
            gradients = read_safely(sys.modules["torch"], map(operator.attrgetter("grad"), weights))
        except BackwardIsRunning:
            return None
        pairs = zip(weights, gradients, strict=True)
        return {id(w): (id(grad), private.version(grad)) for w, grad in pairs if grad is not None}
