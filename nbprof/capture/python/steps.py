"""Counting training steps as they happen, for --skip and --steps."""

from __future__ import annotations


class StepCounter:
    """Counts optimizer steps until the user marks a step, and from then on only the marks."""

    def __init__(self) -> None:
        self.marks_ns: list[int] = []
        """When the marks were made, for those made while tracing."""
        self._marks = 0
        self._optimizer_steps = 0
        self._optimizer_depth = 0

    @property
    def count(self) -> int:
        return self._marks or self._optimizer_steps

    def mark(self) -> None:
        self._marks += 1

    def enter_optimizer(self) -> None:
        self._optimizer_depth += 1

    def leave_optimizer(self) -> None:
        # An optimizer that wraps another steps once.
        self._optimizer_depth = max(0, self._optimizer_depth - 1)
        self._optimizer_steps += self._optimizer_depth == 0
