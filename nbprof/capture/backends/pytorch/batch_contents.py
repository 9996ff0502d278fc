"""Reading what a batch holds, with no operator, no wait for the GPU and no reference kept."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from nbprof.tensors.private import overrides_disabled

_BATCH_FIRST = ("input_ids", "pixel_values", "input_features", "input_values", "inputs_embeds")
"""Transformers' inputs, whose first dimension is always the samples."""
_MOST_PARTS, _DEEPEST = 16, 2


class BatchContents:
    """A DataLoader's batch, or the arguments of a call. What it does not show is None."""

    def __init__(self, torch: Any, batch: object) -> None:
        self._torch = torch
        self._graphs: int | None = None
        self._tensors: dict[object, Any] = {}
        """The first tensor of each name. Those in a sequence have the name None."""
        with suppress(Exception):  # A mapping may be the user's own, and refuse to be read.
            for name, part in _parts(None, batch, _DEEPEST):
                if type(part) is torch.Tensor:
                    self._tensors.setdefault(name, part)
                elif hasattr(type(part), "num_graphs"):  # PyTorch Geometric's batch.
                    self._graphs = int(part.num_graphs)
        # Tokens are often given by position, beside a mask that is named.
        if len(shape := self._shape("attention_mask")) == 2 and shape == self._shape(None):
            self._tensors.setdefault("input_ids", self._tensors[None])

    @property
    def samples(self) -> int | None:
        shapes = (self._shape(name) for name in _BATCH_FIRST)
        return next((shape[0] for shape in shapes if len(shape) > 1), self._graphs)

    @property
    def leading_dimension(self) -> int | None:
        """That of the first tensor. It may count samples, positions or anything else."""
        return next(iter(self._shape(next(iter(self._tensors), None))), None)

    @property
    def elements(self) -> int | None:
        """Count the elements of the first tensor."""
        return self._elements(next(iter(self._tensors), None))

    @property
    def tokens(self) -> int | None:
        return self._elements("input_ids")

    @property
    def padding(self) -> int | None:
        """Count the zeros of an attention mask on the host that covers just these tokens."""
        shape = self._shape("attention_mask")
        if len(shape) != 2 or shape != self._shape("input_ids") or 0 in shape:
            return None
        mask = self._tensors["attention_mask"]
        with suppress(RuntimeError), overrides_disabled(self._torch):  # It may have no storage.
            if mask.is_cpu and mask.data_ptr():
                return _zeros_at(mask.data_ptr(), shape, mask.stride(), mask.element_size())
        return None

    def _elements(self, name: object) -> int | None:
        return shape.numel() if (shape := self._shape(name)) else None

    def _shape(self, name: object) -> Any:
        # Under torch.jit.trace, asking for a shape would add to the user's graph.
        if name not in self._tensors or self._torch.jit.is_tracing():
            return ()
        with suppress(RuntimeError), overrides_disabled(self._torch):  # A nested one has none.
            return self._tensors[name].shape
        return ()


def _parts(name: object, value: object, depth: int) -> Iterator[tuple[object, Any]]:
    if not (depth and isinstance(value, Mapping | list | tuple)):
        yield name, value
        return
    items = value.items() if isinstance(value, Mapping) else ((None, each) for each in value)
    for inner_name, item in islice(items, _MOST_PARTS):
        yield from _parts(inner_name, item, depth - 1)


def _zeros_at(address: int, shape: tuple[int, ...], strides: tuple[int, ...], width: int) -> int:
    """Read the memory directly. `sum()` and `numpy()` would both put operators in the trace."""
    import numpy as np

    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory = memoryview((ctypes.c_char * ((last + 1) * width)).from_address(address))
    values = np.ndarray(shape, f"i{width}", memory, strides=[each * width for each in strides])
    return values.size - int(np.count_nonzero(values))
