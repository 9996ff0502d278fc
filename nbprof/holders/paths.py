"""Writes the path from a root to a tensor as a Python expression, without running user code."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from inspect import CO_OPTIMIZED
from itertools import pairwise
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

_LONGEST_KEY = 40
_MODULE_INTERNALS = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")
_mro, _class_dict = type.__dict__["__mro__"].__get__, type.__dict__["__dict__"].__get__


class Paths:
    def __init__(self) -> None:
        self._labels: dict[int, dict[int, str]] = {}

    def of(self, root_name: str, chain: Sequence[object]) -> str:
        path, owner = root_name, None
        for parent, child in pairwise(chain):
            if type(parent) is FrameType:
                path = f"{root_name}, in {parent.f_code.co_name}(): "
            # An object's attribute dict is named by the object, and is no step of its own.
            is_attributes = owner is not None and _attribute_dict(owner) is parent
            path += self._labels_in(owner if is_attributes else parent).get(id(child), "")
            owner = parent
        return _MODULE_INTERNALS.sub(r".\1", path)

    def _labels_in(self, parent: object) -> dict[int, str]:
        if id(parent) not in self._labels:
            self._labels[id(parent)] = {id(child): label for label, child in _children(parent)}
        return self._labels[id(parent)]


def _children(parent: Any) -> Iterable[tuple[str, object]]:
    kind = type(parent)
    if kind is FrameType:
        if parent.f_code.co_flags & CO_OPTIMIZED:
            yield from _frame_locals(parent)
        return
    if issubclass(kind, dict):
        yield from ((f"[{_key_text(key)}]", value) for key, value in list(dict.items(parent)))
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            yield from ((f"[{i}]", item) for i, item in enumerate(list(sequence.__iter__(parent))))
    for name, value in list(dict.items(_attribute_dict(parent) or {})):
        yield f".{name}" if type(name) is str else "", value
    for base in _mro(kind):
        for name, slot in _class_dict(base).items():
            if type(slot) is MemberDescriptorType and not name.startswith("__"):
                with suppress(AttributeError):
                    yield f".{name}", slot.__get__(parent)


def _frame_locals(frame: FrameType) -> list[tuple[str, object]]:
    variables = frame.f_locals
    named = list(variables.items())
    if type(variables) is dict:  # Before 3.13 this is a copy, which would outlive a `del`.
        variables.clear()
    return named


def _attribute_dict(value: object) -> dict[Any, Any] | None:
    for base in _mro(type(value)):
        descriptor = _class_dict(base).get("__dict__")
        if type(descriptor) is GetSetDescriptorType:
            attributes = descriptor.__get__(value)
            return attributes if type(attributes) is dict else None
    return None


def _key_text(key: object) -> str:
    is_plain = type(key) is str or (type(key) is int and key.bit_length() < 64)
    return repr(key)[:_LONGEST_KEY] if is_plain else "…"
