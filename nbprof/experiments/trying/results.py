"""A run's losses or outputs, and how far they lie from another's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbprof.experiments.trying import private

_MOST_OUTPUTS = 4
_MOST_ROWS, _MOST_IN_A_ROW = 64, 4096


@dataclass(frozen=True)
class Results:
    """The losses of a run that trained, and otherwise parts of its models' first outputs."""

    values: Sequence[NDArray[np.float64]] = ()
    are_losses: bool = False

    @property
    def are_finite(self) -> bool:
        return all(np.isfinite(each).all() for each in self.values)

    def change_from(self, baseline: Results, most: int | None = None) -> float | None:
        """Give the mean difference of the first `most` values, as a share of their mean size.

        Batches of different sizes are compared by the rows that both have.
        """
        error = size = 0.0
        for new, old in list(zip(self.values, baseline.values, strict=False))[:most]:
            if new.shape[1:] != old.shape[1:]:
                return None
            new, old = new[: len(old)], old[: len(new)]
            is_finite = np.isfinite(new) & np.isfinite(old)
            error += np.abs(new[is_finite] - old[is_finite]).sum()
            size += np.abs(old[is_finite]).sum()
        return float(error / size) if size else None


class ResultLog:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._losses: list[Any] = []
        """They stay on their device until the run is over, since reading one waits for it."""
        self._outputs: list[NDArray[np.float64]] = []

    def add_loss(self, tensors: Any) -> None:
        loss = tensors[0] if isinstance(tensors, list | tuple) else tensors
        if isinstance(loss, self._torch.Tensor) and loss.numel() == 1:
            self._losses.append(loss.detach())

    def add_output(self, output: object) -> None:
        if len(self._outputs) < _MOST_OUTPUTS:
            tensors = private.tensors_in(self._torch, output)
            if (tensor := max(tensors[:2], key=lambda each: each.dim(), default=None)) is not None:
                with suppress(RuntimeError, TypeError):  # It is sparse, nested or being traced.
                    self._outputs.append(_on_the_host(tensor))

    def read(self) -> Results:
        if self._losses:
            return Results(list(map(_on_the_host, self._losses)), are_losses=True)
        return Results(self._outputs)


def _on_the_host(tensor: Any) -> NDArray[np.float64]:
    tensor = tensor.detach() if tensor.dim() else tensor.detach()[None]
    length = int(_MOST_IN_A_ROW ** (1 / max(tensor.dim() - 1, 1)))
    part = tensor[(slice(_MOST_ROWS), *[slice(length)] * (tensor.dim() - 1))]
    return np.array(part.cpu().double().tolist(), np.float64)
