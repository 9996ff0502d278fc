"""Saving one Python object. Each function returns its undo, which writes only what has changed."""

from __future__ import annotations

import array
import io
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from operator import is_
from types import CellType
from typing import Any, TypeAlias

import numpy as np

from nbprof.experiments.trying.state.hazards import is_a_standard_stream
from nbprof.experiments.trying.state.reach import EMPTY, attributes_of, slots_of

Undo: TypeAlias = Callable[[], object]
Saver: TypeAlias = Callable[[Any], Undo]

_MADE_BY_A_CLASS_STATEMENT = 1 << 9


def savers_for(torch: Any, kind: type, is_shared: bool) -> list[Saver]:
    """Choose how to save this type's own state. What it holds is saved by itself."""
    pandas = sys.modules.get("pandas")
    if pandas and issubclass(kind, pandas.DataFrame | pandas.Series):
        return [_save_frame]
    if is_shared:
        return []
    savers: list[tuple[Any, Saver]] = [
        (dict, save_dict),
        *((base, partial(_save_items, base)) for base in (list, deque, set)),
        (bytearray | array.array, _save_bytes),
        (CellType, _save_cell),
        (random.Random, _save_python_generator),
        (np.random.Generator, lambda each: _save_bit_generator(each.bit_generator)),
        (np.random.RandomState, lambda each: partial(each.set_state, each.get_state(legacy=False))),
        (torch.Generator, lambda each: partial(each.set_state, each.get_state())),
        (io.IOBase, _save_file),
    ]
    chosen = [saver for base, saver in savers if issubclass(kind, base)]
    is_an_instance = kind.__flags__ & _MADE_BY_A_CLASS_STATEMENT and not issubclass(kind, type)
    return [*chosen, _save_instance] if is_an_instance else chosen


def save_dict(mapping: dict[Any, Any]) -> Undo:
    base: Any = OrderedDict if isinstance(mapping, OrderedDict) else dict
    keys, values = list(base.keys(mapping)), list(base.values(mapping))

    def undo() -> None:
        if not _are_same(keys, base.keys(mapping)):
            base.clear(mapping)
        elif _are_same(values, base.values(mapping)):
            return
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(mapping, key, value)

    return undo


def save_variables(variables: dict[str, Any], mentioned: Collection[str]) -> Undo:
    """Dynamo keeps its compiled code among the variables, under private names. Those stay."""
    saved = dict(variables)

    def undo() -> None:
        for name in variables.keys() - saved.keys():
            if name in mentioned or not name.startswith("_"):
                del variables[name]
        variables.update(saved)

    return undo


def save_class(kind: type) -> Undo:
    saved = dict(vars(kind))

    def undo() -> None:
        for name in vars(kind).keys() - saved.keys():
            type.__delattr__(kind, name)
        for name, value in saved.items():
            if vars(kind).get(name, EMPTY) is not value:
                type.__setattr__(kind, name, value)

    return undo


def _are_same(saved: list[object], now: Collection[object]) -> bool:
    return len(saved) == len(now) and all(map(is_, saved, now))


def _save_items(base: Any, container: Any) -> Undo:
    items = list(base.__iter__(container))

    def undo() -> None:
        # A set is left alone if it can be, since filling it anew could change its order.
        if not (base is set and _are_same(items, list(base.__iter__(container)))):
            base.clear(container)
            (base.update if base is set else base.extend)(container, items)

    return undo


def _save_bytes(buffer: Any) -> Undo:
    return partial(buffer.__setitem__, slice(None), buffer[:])


def _save_cell(cell: CellType) -> Undo:
    try:
        return partial(setattr, cell, "cell_contents", cell.cell_contents)
    except ValueError:
        return partial(delattr, cell, "cell_contents")


def _save_python_generator(generator: random.Random) -> Undo:
    return partial(random.Random.setstate, generator, random.Random.getstate(generator))


def _save_bit_generator(generator: Any) -> Undo:
    return partial(setattr, generator, "state", generator.state)


def _save_file(file: Any) -> Undo:
    is_in_memory, state = isinstance(file, io.StringIO | io.BytesIO), None
    with suppress(OSError, ValueError):  # It may be closed, or have no position.
        if not is_a_standard_stream(file):
            state = file.__getstate__() if is_in_memory else file.tell()

    def undo() -> None:
        if state is not None and not file.closed:
            (file.__setstate__ if is_in_memory else file.seek)(state)

    return undo


def _save_frame(frame: Any) -> Undo:
    saved = frame.copy()

    def undo() -> None:
        with suppress(TypeError, ValueError):  # Its cells may hold what cannot be compared.
            if frame.equals(saved):
                return
        frame._update_inplace(saved.copy())

    return undo


def _save_instance(value: object) -> Undo:
    """Lazy modules and parametrisations change an object's class."""
    kind, attributes, slots = type(value), attributes_of(value), list(slots_of(value))

    def undo() -> None:
        if type(value) is not kind:
            object.__setattr__(value, "__class__", kind)
        if attributes_of(value) is not attributes:
            object.__setattr__(value, "__dict__", attributes)
        for (slot, old), (_, new) in zip(slots, slots_of(value) if slots else (), strict=True):
            if old is not new:
                slot.__delete__(value) if old is EMPTY else slot.__set__(value, old)

    return undo
