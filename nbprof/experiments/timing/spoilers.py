"""Noticing what spoils a benchmark: changed inputs, piled-up gradients and recompiles."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from nbprof.capture.backends.jax import private as jax_private
from nbprof.capture.backends.pytorch import private
from nbprof.source.bytecode import names_in
from nbprof.source.user_code import is_user_file
from nbprof.tensors.private import imported_torch

_MOST_ITEMS, _DEEPEST = 100, 4
_VALUES_SAMPLED = 1000
_WAYS_TO_CLEAR = {"zero_grad", "zero_", "_foreach_zero_"}


class Inputs:
    """The arrays that a function can reach by name, itself or through the user's functions."""

    def __init__(self, function: Callable[..., Any], outputs: Collection[str]) -> None:
        self._arrays: list[tuple[str, Any]] = []
        self._seen: set[int] = set()
        self._names: set[str] = set()
        """All that its code mentions, attributes included."""
        self._outputs = outputs
        self._add("", function, _DEEPEST)
        self._before = [(n, a, _mark(a), _gradient_mark(a)) for n, a in self._arrays]

    def changed(self) -> set[str]:
        """Name the inputs that have been written to since this was made."""
        return {name for name, array, mark, _ in self._before if mark != _mark(array)}

    def piling_up(self) -> set[str]:
        """Name those whose gradient has been added to, by code that never clears one."""
        if not self._names.isdisjoint(_WAYS_TO_CLEAR):
            return set()
        return {
            name
            for name, array, _, old in self._before
            if old and (new := _gradient_mark(array)) and old[0]() is new[0]() and old[1] != new[1]
        }

    def _add(self, name: str, value: object, depth: int) -> None:
        if id(value) in self._seen or name in self._outputs:
            return
        self._seen.add(id(value))
        torch, kind = imported_torch(), type(value)
        if issubclass(kind, np.ndarray) or (torch and issubclass(kind, torch.Tensor)):
            self._arrays.append((name, value))
        elif torch and issubclass(kind, torch.nn.Module):
            for weight in torch.nn.Module.parameters(value):
                self._add(name or kind.__name__, weight, depth)
        elif depth:
            for inner_name, inner in self._within(name, value):
                self._add(inner_name, inner, depth - 1)

    def _within(self, name: str, value: Any) -> list[tuple[str, object]]:
        if type(value) is dict:
            return [(name, each) for each in islice(value.values(), _MOST_ITEMS)]
        if type(value) in (list, tuple):
            return [(name, each) for each in value[:_MOST_ITEMS]]
        if type(value) is MethodType:
            return [(name, value.__self__), (name, value.__func__)]
        if type(value) is partial:
            given = ((name or "an argument", each) for each in value.args)
            return [(name, value.func), *value.keywords.items(), *given]
        if type(value) is FunctionType and is_user_file(value.__code__.co_filename):
            self._names |= (names := names_in(value.__code__))
            return list(_variables_of(value, names).items())
        return []


class CompileCounter:
    """Counts the compiles of `torch.compile` and `jax.jit`, from its making until `close`."""

    def __init__(self) -> None:
        self._jax, self._by_jax = sys.modules.get("jax"), 0
        if self._jax:
            self._jax.monitoring.register_event_duration_secs_listener(self._on_jax_event)

    @property
    def count(self) -> int:
        return self._by_jax + private.compiled_graph_count()

    def close(self) -> None:
        if self._jax:
            jax_private.remove_listener(self._jax, self._on_jax_event)

    def _on_jax_event(self, event: str, _seconds: float, **_details: object) -> None:
        self._by_jax += event == jax_private.COMPILED_EVENT


def _variables_of(function: FunctionType, names: Collection[str]) -> Mapping[str, object]:
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It may not have been assigned yet.
            variables[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    return variables | {name: each.default for name, each in parameters.items()}


def _mark(array: Any) -> Hashable:
    """Give something that changes when the array is written to."""
    if isinstance(array, np.ndarray):
        return np.asarray(array).flat[:: array.size // _VALUES_SAMPLED + 1].tobytes()
    return array.dtype, array.device, None if array.is_inference() else private.version(array)


def _gradient_mark(array: Any) -> tuple[weakref.ref[Any], int] | None:
    gradient = None if isinstance(array, np.ndarray) or not array.is_leaf else array.grad
    return None if gradient is None else (weakref.ref(gradient), private.version(gradient))
