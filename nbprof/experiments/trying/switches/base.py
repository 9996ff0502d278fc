"""The base class of the switches."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    from nbprof.analysis.findings.fixes.edits import Change
    from nbprof.analysis.findings.program import Program
    from nbprof.analysis.process import ProcessAnalysis
    from nbprof.experiments.trying.outcomes import Obstacle, Run

Call: TypeAlias = Callable[..., Any]
NO_LOADER = "No DataLoader feeds the steps."


class Switch:
    """A change to how the cell runs. The methods from `begin` on are called during each run."""

    is_seen_in_operators: ClassVar[bool] = True
    """If so, `is_on` is given a run that was traced."""
    why_no_effect: ClassVar[str] = ""
    changes_batches: ClassVar[bool] = False

    def __init__(self, torch: Any, value: int | None, baseline: Run) -> None:
        """`baseline` is a traced run of the cell as written."""
        self.torch, self.value, self.baseline = torch, value, baseline

    @property
    def process(self) -> ProcessAnalysis:
        return self.baseline.process

    def obstacle(self) -> Obstacle | None:
        """Say why it cannot be tried on this cell, if it cannot."""
        return None

    def is_on(self, run: Run) -> bool:
        raise NotImplementedError

    def change(self, program: Program) -> Change:
        """Word the edit that does the same for good."""
        raise NotImplementedError

    def begin(self, undo: ExitStack) -> None:
        self.undo = undo

    def before_the_steps(self) -> None:
        """The cell is about to use its first loader or model."""

    def on_loader(self, loader: Any) -> None:
        """Hear of the DataLoader that feeds the steps, before it is used."""

    def around_model(self, model: Any, forward: Call) -> Call:
        """Give what to call in place of `forward`. Each model is asked for once."""
        return forward

    def around_backward(self, backward: Call) -> Call:
        return backward

    def before_update(self, optimizer: Any) -> None:
        pass
