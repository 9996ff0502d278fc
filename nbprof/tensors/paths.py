"""Writes the path from a root to a tensor as a Python expression, without running user code."""

from __future__ import annotations

import ast
import gc
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from inspect import CO_OPTIMIZED
from itertools import pairwise, takewhile
from types import FrameType, FunctionType, MemberDescriptorType
from typing import Any

from nbprof.tensors.roots import Root, attribute_dict, class_dict, mro
from nbprof.tensors.walk import Walk

_LONGEST_KEY = 40
_MODULE_INTERNALS = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")
_NAMED_SUBMODULE = re.compile(r"\._modules\['([A-Za-z]\w*)'\]")
_EXPRESSION = re.compile(r"(globals\(\)|\w+)(\.\w+|\[-?\d+\]|\['[^'/\\]*'\])*")
"""No key may look like a path, since paths are scrubbed from whatever is shown."""


class Paths:
    def __init__(self, walk: Walk) -> None:
        """Whatever the walk finds from now on is taken to be in an autograd graph."""
        self._walk, self._first_in_graph = walk, len(walk.objects)
        self._labels: dict[int, dict[int, str]] = {}
        self._known: dict[int, tuple[Root, str]] = {}
        self._entries: list[int] = []
        """For each object in a graph, the tensor or node by which that graph was entered."""

    def root_of(self, position: int) -> Root:
        return self._chain_to(position)[0]

    def expression(self, position: int) -> str | None:
        """Write Python that evaluates to an object, if each step to it can be written."""
        root, chain = self._chain_to(position)
        path, owner = root.name, object()
        for parent, child in pairwise(chain):
            label = self._label(owner, parent, child)
            if not (label or attribute_dict(parent) is child) or type(parent) is FrameType:
                return None
            path, owner = path + label, parent
        return next(filter(is_expression, (_NAMED_SUBMODULE.sub(r".\1", path), path)), None)

    def local_name(self, position: int) -> str:
        """Name an object that the walk found in a frame."""
        objects = self._walk.objects
        return self._labels_in(objects[self._walk.parents[position]]).get(id(objects[position]), "")

    def from_root(self, name: str, position: int) -> str | None:
        """Write the path by which the walk found an object, if that began at the named root."""
        end, suffix = position, ""
        if position >= self._first_in_graph:
            end, parent = self._entry_of(position), self._walk.parents[position]
            is_saved = self._walk.is_graph_node(parent)
            saver = type(self._walk.objects[parent]).__name__ if is_saved else "its graph"
            suffix = f", saved by {saver}"
        if end not in self._known:
            self._known[end] = self._path_to(end)
        root, path = self._known[end]
        if root.kind == "garbage":
            path = root.name
        return path + suffix if root.name == name else None

    def _entry_of(self, position: int) -> int:
        first, entries = self._first_in_graph, self._entries
        for parent in self._walk.parents[first + len(entries) : position + 1]:
            entries.append(parent if parent < first else entries[parent - first])
        return entries[position - first]

    def _chain_to(self, position: int) -> tuple[Root, list[object]]:
        walk, chain = self._walk, []
        while position not in walk.roots:
            chain.append(walk.objects[position])
            position = walk.parents[position]
        return walk.roots[position], chain[::-1]

    def _path_to(self, position: int) -> tuple[Root, str]:
        root, chain = self._chain_to(position)
        path, owner = root.name, object()
        for parent, child in pairwise(chain):
            if type(parent) is FrameType:
                path = f"{root.name}, in {parent.f_code.co_name}(): "
            path += self._label(owner, parent, child)
            if type(owner) is FunctionType and parent is owner.__closure__:
                path = f"{path.rpartition('[')[0]}, in its closure: {_captured_name(owner, child)}"
            owner = parent
        return root, _MODULE_INTERNALS.sub(r".\1", path)

    def _label(self, owner: object, parent: object, child: object) -> str:
        # An object's attribute dict is named by the object, and is no step of its own.
        is_attributes = attribute_dict(owner) is parent
        return self._labels_in(owner if is_attributes else parent).get(id(child), "")

    def _labels_in(self, parent: object) -> dict[int, str]:
        if id(parent) not in self._labels:
            self._labels[id(parent)] = {id(child): label for label, child in _children(parent)}
        return self._labels[id(parent)]


def is_expression(path: str) -> bool:
    with suppress(SyntaxError):
        return bool(_EXPRESSION.fullmatch(path) and ast.parse(path))
    return False


def _children(parent: Any) -> Iterable[tuple[str, object]]:
    kind = type(parent)
    if kind is FrameType:
        if parent.f_code.co_flags & CO_OPTIMIZED:
            yield from _frame_locals(parent)
        return
    if kind is FunctionType:
        yield from (
            (f".{name}", getattr(parent, name)) for name in ("__defaults__", "__kwdefaults__")
        )
    if issubclass(kind, dict):
        yield from ((f"[{_key_text(key)}]", value) for key, value in list(dict.items(parent)))
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            yield from ((f"[{i}]", item) for i, item in enumerate(list(sequence.__iter__(parent))))
    for name, value in list(dict.items(attribute_dict(parent) or {})):
        yield f".{name}" if type(name) is str and name.isidentifier() else "", value
    for base in mro(kind):
        for name, slot in class_dict(base).items():
            if type(slot) is MemberDescriptorType and not name.startswith("__"):
                with suppress(AttributeError):
                    yield f".{name}", slot.__get__(parent)


def _captured_name(function: FunctionType, cell: object) -> str:
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return next(name for name, each in pairs if each is cell)


def _frame_locals(frame: FrameType) -> list[tuple[str, object]]:
    """Name the locals of a frame that has ended, and leave it as it was.

    Before Python 3.13, reading `f_locals` copies them into the dict that `locals()` returns there.
    """
    referents = gc.get_referents(frame)
    if not any(each is frame.f_code for each in referents):  # It is still running.
        return []
    header = takewhile(lambda each: each is not frame.f_code, referents)
    before = next((dict(each) for each in header if type(each) is dict), {})
    variables = frame.f_locals
    named = list(variables.items())
    if type(variables) is dict:
        variables.clear()
        variables.update(before)
    return named


def _key_text(key: object) -> str:
    is_plain = type(key) is str or (type(key) is int and key.bit_length() < 64)
    return repr(key)[:_LONGEST_KEY] if is_plain else "…"
