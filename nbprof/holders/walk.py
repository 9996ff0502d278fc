"""A search of the heap from the roots, through the garbage collector's view of each object.

That view comes from C, so no property, `__getattr__` or iterator of the user's ever runs.
"""

from __future__ import annotations

import gc
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from nbprof.holders.roots import Root

_SECONDS = 4
_OBJECTS_A_TURN = 50_000
"""Each root visits this many objects in turn, so one huge container cannot use up all the time."""
_BATCH = 512
_DEEPEST_PLAIN_DATA = 4
_MOST_PLAIN_DATA = 16 * _BATCH


class Walk:
    """Searches the heap for tensors. Each object belongs to the first root that reaches it.

    The walk keeps the objects that it has visited alive until it is dropped.
    """

    def __init__(self, tensor_type: type, boundaries: Iterable[object]) -> None:
        """Set up a walk that skips `boundaries`, modules and classes, which lead to everything."""
        self.tensors: list[object] = []
        self.was_cut_short = False
        self._tensor_type = tensor_type
        self._parents: dict[int, object] = {}
        self._owners: dict[int, Root] = {}
        self._also_reached: dict[int, list[Root]] = defaultdict(list)
        self._boundaries = {id(boundary) for boundary in boundaries}
        self._expanders: dict[int, Callable[[Any], Iterable[object]]] = {}

    def run(self, roots: Sequence[Root]) -> None:
        deadline = time.monotonic() + _SECONDS
        turns = deque((root, self._search(root)) for root in roots)
        while turns and time.monotonic() < deadline:
            if next(turns[0][1], False):
                turns.rotate(-1)
            else:
                turns.popleft()
        self.was_cut_short = bool(turns)
        self._expanders.clear()  # They refer to the walk, and a cycle would keep the tensors alive.

    def chain(self, found: object) -> list[object]:
        """List the objects that lead from the root's value to this one."""
        chain = [found]
        while type(parent := self._parents[id(chain[-1])]) is not Root:
            chain.append(parent)
        return chain[::-1]

    def roots_of(self, chain: Sequence[object]) -> list[Root]:
        """List the root that owns the chain, then the other roots that reach any part of it."""
        others = (root for link in chain for root in self._also_reached.get(id(link), ()))
        return [self._owners[id(chain[0])], *others]

    def _search(self, root: Root) -> Iterator[bool]:
        """Search breadth first, for the shortest paths, and yield True after each turn."""
        parents, also_reached, expanders = self._parents, self._also_reached, self._expanders
        mine = set(self._boundaries)
        queue: deque[tuple[object, Iterable[object]]] = deque([(root, [root.value])])
        left = _OBJECTS_A_TURN
        while queue:
            parent, children = queue.popleft()
            # An untracked object, such as a number or a tuple of strings, can hold no tensor.
            for child in self._without_plain_data(list(filter(gc.is_tracked, children))):
                if (key := id(child)) in mine:
                    continue
                mine.add(key)
                if key in parents:
                    also_reached[key].append(root)
                    continue
                parents[key] = parent
                if parent is root:
                    self._owners[key] = root
                expand = expanders.get(id(type(child))) or self._choose_expander(type(child))
                queue.append((child, expand(child)))
                if not (left := left - 1):
                    left = _OBJECTS_A_TURN
                    yield True

    def _without_plain_data(self, children: list[object]) -> Iterable[object]:
        """Skip the batches of a large container that hold only plain data, which is fast in C."""
        if len(children) < _BATCH:
            return children
        batches = (children[first : first + _BATCH] for first in range(0, len(children), _BATCH))
        return (child for batch in batches if not self._is_plain_data(batch) for child in batch)

    def _is_plain_data(self, objects: list[object]) -> bool:
        for _ in range(_DEEPEST_PLAIN_DATA):
            kinds = list(map(type, objects))
            expanders = {
                key: self._expanders.get(key) or self._choose_expander(kind)
                for key, kind in dict(zip(map(id, kinds), kinds, strict=True)).items()
            }
            special = {*expanders.values()} - {gc.get_referents, _nothing}
            if special or len(objects) > _MOST_PLAIN_DATA:
                return False
            opened = {key for key, expand in expanders.items() if expand is not _nothing}
            holders = compress(objects, map(opened.__contains__, map(id, kinds)))
            if not (objects := list(filter(gc.is_tracked, gc.get_referents(*holders)))):
                return True
        return False

    def _choose_expander(self, kind: type) -> Callable[[Any], Iterable[object]]:
        """Choose how to list a type's children. Cache it by id, as hashing can run a metaclass."""
        expand: Callable[[Any], Iterable[object]] = gc.get_referents
        if issubclass(kind, self._tensor_type):
            expand = self._note_tensor
        elif issubclass(kind, ModuleType | type):
            expand = _nothing
        elif kind is FunctionType:
            expand = _captured_values
        elif kind is FrameType:
            expand = _local_values
        elif kind is TracebackType:
            expand = _frames
        self._expanders[id(kind)] = expand
        return expand

    def _note_tensor(self, tensor: object) -> list[object]:
        self.tensors.append(tensor)
        return gc.get_referents(tensor)


def _nothing(_value: object) -> tuple[()]:
    return ()


def _captured_values(function: FunctionType) -> list[object]:
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, function.__dict__]


def _frames(traceback: TracebackType) -> list[object]:
    return [traceback.tb_frame, traceback.tb_next]


def _local_values(frame: FrameType) -> list[object]:
    """List a frame's locals, but not its caller. `f_locals` would leave a copy on the frame."""
    skipped = {id(frame.f_back), id(frame.f_globals), id(frame.f_builtins)}
    return [value for value in gc.get_referents(frame) if id(value) not in skipped]
