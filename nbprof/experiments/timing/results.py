"""Copies of what candidates returned, and whether two agree."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbprof.tensors.private import imported_torch

_MOST_VALUES = 2**22
"""Of a larger result, evenly spaced values are compared."""
_MOST_PARTS = 1000
_TOLERANCES = {"float8": 0.2, "bfloat16": 3e-2, "float16": 5e-3, "float32": 1e-4, "complex64": 1e-4}
_DOUBLE_TOLERANCE = 1e-7


class Agreement(NamedTuple):
    agree: bool | None = None
    """None if the results cannot be compared."""
    difference: float | None = None
    """The largest, as a share of that value plus the median one. None if the shapes differ."""


@dataclass(frozen=True, eq=False)
class _Part:
    shape: tuple[int, ...]
    values: NDArray[Any]
    type_name: str


class Result:
    """A copy on the host, which later calls cannot change and which holds no GPU memory."""

    def __init__(self, value: object) -> None:
        self._parts: list[_Part] | None = None
        with suppress(TypeError, RuntimeError):  # It is no array, or too odd a one.
            leaves = list(islice(_leaves(value), _MOST_PARTS))
            self._parts = [_copied(leaf, _MOST_VALUES // len(leaves)) for leaf in leaves]

    def against(self, first: Result) -> Agreement:
        ours, theirs = self._parts, first._parts
        if not ours or not theirs or len(ours) != len(theirs):
            return Agreement()
        if any(a.shape != b.shape for a, b in zip(ours, theirs, strict=True)):
            return Agreement(False)
        each = list(map(_agreement, ours, theirs))
        differences = [part.difference for part in each if part.difference is not None]
        return Agreement(all(part.agree for part in each), max(differences, default=None))


def framework_of(value: object) -> str | None:
    """Name the framework of the first array in a result, as --framework does."""
    with suppress(RecursionError):
        return next(
            filter(None, map(_framework_of_array, islice(_leaves(value), _MOST_PARTS))), None
        )
    return None


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if not isinstance(value, list | tuple):
        yield from () if value is None else [value]
    elif value and all(isinstance(each, Number) for each in value):
        yield value
    else:
        for each in value:
            yield from _leaves(each)


def _framework_of_array(leaf: object) -> str | None:
    torch, jax = imported_torch(), sys.modules.get("jax")
    if torch and isinstance(leaf, torch.Tensor):
        return "torch"
    return "jax" if jax and isinstance(leaf, jax.Array) else None


def _copied(leaf: Any, most_values: int) -> _Part:
    framework = _framework_of_array(leaf)
    if framework == "torch":
        leaf = leaf.detach()
    elif framework is None:
        is_data = isinstance(leaf, np.ndarray | np.generic | Number | str | bytes | list | tuple)
        if not is_data or (leaf := np.asarray(leaf)).dtype == object:
            raise TypeError
    values, type_name = leaf.reshape(-1), str(leaf.dtype)
    if len(values) > most_values:  # An odd stride visits every column.
        values = values[:: len(values) // most_values + 1 | 1]
    if framework == "torch":
        values = values.cpu().resolve_conj()
        values = (values.double() if values.is_floating_point() else values).numpy()
    values = np.array(values, float if "float" in type_name else None)
    return _Part(tuple(leaf.shape), values, type_name)


def _agreement(ours: _Part, theirs: _Part) -> Agreement:
    """Allow for the coarser type's rounding, relative to each value and to their usual size."""
    new, old = ours.values, theirs.values
    kinds = {new.dtype.kind, old.dtype.kind}
    if not kinds <= set("biufc") or not old.size:
        return Agreement(bool(np.array_equal(new, old)))
    names = ours.type_name + theirs.type_name
    tolerance = next((t for name, t in _TOLERANCES.items() if name in names), _DOUBLE_TOLERANCE)
    is_finite = np.isfinite(old) & np.isfinite(new)
    if not np.array_equal(new[~is_finite] * 1.0, old[~is_finite] * 1.0, equal_nan=True):
        return Agreement(False)
    with np.errstate(all="ignore"):
        sizes, errors = np.abs(old[is_finite] * 1.0), np.abs(new[is_finite] * 1.0 - old[is_finite])
        # The median, because a mask's huge values would hide every other difference.
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
        difference = float((errors / (sizes + usual)).max(initial=0))
    agree = difference <= tolerance if kinds & set("fc") else np.array_equal(new, old)
    return Agreement(bool(agree), difference if np.isfinite(difference) else None)
