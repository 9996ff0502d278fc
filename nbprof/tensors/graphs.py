"""Reads autograd graphs as far as that is safe, and writes nothing into them.

PyTorch frees a graph in a loop. But in newer releases a node that Python has seen keeps its Python
object, and such nodes free each other recursively: a chain of some 50,000 overflows the stack. So
a graph is explored depth first, and left once it proves to be deep.
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from nbprof.tensors import private
from nbprof.tensors.backward_guard import BackwardIsRunning, read_safely
from nbprof.tensors.storages import instances_of

DEEPEST = 8000
_MOST_UNMEASURED = 2 * DEEPEST
"""So no chain of nodes that searches have seen is longer than three times `DEEPEST`."""
_STORED = attrgetter("data", "unpack_hook")


class _Unmeasured(NamedTuple):
    """Identifies a node without keeping it alive."""

    kind: type
    number: int
    was_left_here: bool = False


class Graphs:
    _unmeasured: ClassVar[dict[int, _Unmeasured]] = {}
    """By id, the nodes seen that are not known to be shallow. Each search adds to the same ones."""

    def __init__(self, torch: Any, deadline: float) -> None:
        self.met_backward = False
        """Whether a backward pass was running. No graph is read from then on."""
        self.met_deep_graph = self.ran_out_of_time = False
        self._torch, self.deadline = torch, deadline
        self._deepest = DEEPEST if private.nodes_keep_their_objects(torch) else sys.maxsize
        self._getters: dict[int, private.NodeGetters | None] = {}
        self._gives_tuple: dict[Callable[[Any], Any], bool] = {}
        self._nodes: list[object] = []
        """Kept so that their ids stay theirs."""
        self._inputs: dict[int, list[object]] = {}
        self._depths: dict[int, int] = {}
        self._forget_freed_nodes()

    def note_backward(self) -> None:
        self.met_backward = True

    def is_node_type(self, kind: type) -> bool:
        return self._getters_of(kind) is not None

    def maker_of(self, tensor: object) -> list[object]:
        """List the node that made a tensor, if it can be read."""
        if self._deepest == DEEPEST and len(self._unmeasured) >= _MOST_UNMEASURED:
            self.met_deep_graph = True
            return []
        with private.overrides_disabled(self._torch):
            found = self._read(map(private.tensor_base(self._torch).grad_fn.__get__, [tensor]))
        nodes = [node for node in found if node is not None]
        for node in nodes:
            self._explore(node)
        return nodes

    def kept_by(self, node: object) -> list[object]:
        """List the nodes before this one and what it saved: tensors, or what a hook packed."""
        getters = self._getters_of(type(node))
        assert getters is not None
        if id(node) not in self._inputs and id(node) not in self._unmeasured:
            self._explore(node)
        kept = [*self._inputs.get(id(node), ())]
        if getters.leaf:
            kept += self._read(map(getters.leaf, [node]))
        if getters.is_python:
            kept += gc.get_referents(node)
        for get in getters.saved:
            kept += self._saved_by(node, get)
        return kept

    def _saved_by(self, node: object, get: Callable[[Any], Any]) -> Iterable[object]:
        """Read one saved tensor or a tuple of them. A backward pass leaves the handles dangling."""
        if get not in self._gives_tuple and (kinds := self._read(map(type, map(get, [node])))):
            self._gives_tuple[get] = kinds == [tuple]
        if (is_tuple := self._gives_tuple.get(get)) is None:
            return ()
        handles = chain.from_iterable(map(get, [node])) if is_tuple else map(get, [node])
        return chain.from_iterable(self._read(map(_STORED, handles)))

    def _read(self, reads: Iterator[Any]) -> list[Any]:
        try:
            return [] if self.met_backward else read_safely(self._torch, reads)
        except BackwardIsRunning:
            self.note_backward()
        except (RuntimeError, AttributeError):
            pass  # It has been freed, or this PyTorch does not show it.
        return []

    def _explore(self, start: object) -> None:
        """Find the nodes before `start`, using at most half the room left for unmeasured ones."""
        depths, unmeasured = self._depths, self._unmeasured
        room = (_MOST_UNMEASURED - len(unmeasured)) // 2
        limit = len(unmeasured) + room if self._deepest == DEEPEST else sys.maxsize
        stack = self._noted([start])
        while stack and not self.met_backward:
            if (key := id(node := stack[-1])) in depths:
                stack.pop()
            elif key in self._inputs:
                below = (depths.get(id(each), self._deepest) for each in self._inputs[key])
                if (depth := 1 + max(below, default=0)) > self._deepest:
                    self.met_deep_graph = True
                    return
                depths[key] = depth
                del unmeasured[key]
            elif unmeasured[key].was_left_here or len(unmeasured) + private.stacked(node) > limit:
                unmeasured[key] = unmeasured[key]._replace(was_left_here=True)
                self.met_deep_graph = True
                return
            elif time.thread_time() > self.deadline:
                self.ran_out_of_time = True
                return
            else:
                stack += self._noted(self._open(node))

    def _open(self, node: object) -> list[object]:
        getters = self._getters_of(type(node))
        edges = self._read(chain.from_iterable(map(getters.inputs, [node]))) if getters else []
        self._inputs[id(node)] = inputs = [each for each, _ in edges if each is not None]
        return inputs

    def _noted(self, nodes: list[object]) -> list[object]:
        """Keep the nodes of unknown depth, the newest last: `loss` after the older `total`."""
        nodes = [node for node in nodes if id(node) not in self._depths]
        self._nodes += nodes
        for node in nodes:
            self._unmeasured.setdefault(id(node), _Unmeasured(type(node), _number_of(node)))
        return sorted(nodes, key=lambda node: self._unmeasured[id(node)].number)

    def _getters_of(self, kind: type) -> private.NodeGetters | None:
        if id(kind) not in self._getters:
            self._getters[id(kind)] = private.node_getters(kind)
        return self._getters[id(kind)]

    def _forget_freed_nodes(self) -> None:
        if known := dict(self._unmeasured):
            self._unmeasured.clear()
            for node in instances_of(
                *{id(each.kind): each.kind for each in known.values()}.values()
            ):
                if (each := known.get(id(node))) and each.number == _number_of(node):
                    self._unmeasured[id(node)] = each


def _number_of(node: object) -> int:
    with suppress(RuntimeError):  # A custom function's context can outlive its node.
        return private.sequence_number(node)
    return -1
