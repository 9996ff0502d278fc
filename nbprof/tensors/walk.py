"""A search of the heap from the roots, through the garbage collector's view of each object.

That view comes from C, so no property, `__getattr__` or iterator of the user's ever runs.
"""

from __future__ import annotations

import gc
import time
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import compress
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, TypeAlias

from nbprof.tensors import private
from nbprof.tensors.graphs import Graphs
from nbprof.tensors.roots import Root, attribute_dict
from nbprof.tensors.storages import Storage, storages_of

Expander: TypeAlias = Callable[[Any], list[object]]

_OBJECTS_A_TURN = 20_000
"""Each root visits this many objects in turn, so one huge container cannot use up all the time."""
_LEAST_GRAPH_SECONDS = 1
"""Graphs come last, and often hold the most, so a large heap must not take all their time."""
_BATCH = 512
_DEEPEST_PLAIN_DATA = 4
_MOST_PLAIN_DATA = 16 * _BATCH


class Walk:
    """Searches the heap for tensors. Objects are known by their position in `objects`.

    The walk keeps the objects that it has visited alive until it is dropped.
    """

    def __init__(self, torch: Any, boundaries: Iterable[object], deadline: float) -> None:
        """Set up a walk that skips `boundaries`, modules and classes, which lead to everything."""
        self.objects: list[object] = []
        self.parents: list[int] = []
        """What first led to each object, which is always earlier. A root is its own parent."""
        self.roots: dict[int, Root] = {}
        self.storages: list[tuple[int, str, Storage]] = []
        """A tensor, the suffix that leads from it to a storage, and that storage."""
        self.was_cut_short = False
        self._torch, self._deadline = torch, deadline
        self.graphs = Graphs(torch, deadline)
        self._tensor_base = private.tensor_base(torch)
        self._positions = dict.fromkeys(map(id, boundaries), -1)
        self._other_edges: list[tuple[int, int]] = []
        self._expanders: dict[int, Expander] = {}
        self._node_readers = (self.graphs.kept_by, private.checkpoint_inputs)
        self._opened_tensors: set[int] = set()
        self._graph_entries: dict[int, list[int]] = defaultdict(list)

    def search_objects(self, roots: Iterable[Root]) -> None:
        """Search everything but autograd graphs."""
        searches = []
        for root in roots:
            position = len(self.objects)
            self.roots[position] = root
            self.objects.append(root)
            self.parents.append(position)
            searches.append(self._search([position], self._graph_entries[position]))
        self._take_turns(searches)

    def search_graphs(self) -> None:
        self._deadline = max(self._deadline, time.thread_time() + _LEAST_GRAPH_SECONDS)
        self.graphs.deadline = self._deadline
        self._take_turns(self._search(each, None) for each in self._graph_entries.values())
        self.was_cut_short |= self.graphs.ran_out_of_time
        self._graph_entries.clear()

    def has_reached(self, value: object) -> bool:
        return id(value) in self._positions

    def has_graph(self, tensor: object) -> bool:
        # A view whose base was since changed in a forbidden way raises.
        with private.overrides_disabled(self._torch), suppress(RuntimeError):
            return not self._tensor_base.is_leaf.__get__(tensor)
        return False

    def is_attribute_dict(self, position: int) -> bool:
        return attribute_dict(self.objects[self.parents[position]]) is self.objects[position]

    def is_graph_node(self, position: int) -> bool:
        return self._expanders.get(id(type(self.objects[position]))) in self._node_readers

    def reachers(
        self, bits: dict[int, int], barriers: Container[int]
    ) -> tuple[list[int], dict[int, int]]:
        """For each of `storages`, combine the bits of all the objects that reach it.

        `bits` is by position. Those that come to a barrier stop there, and are returned too.
        """
        # An object with one referrer is reached by whatever reaches that, so the two act as one.
        heads = {*bits, *(child for _, child in self._other_edges)}
        head_of: list[int] = []
        for position, parent in enumerate(self.parents):
            head_of.append(position if position in heads else head_of[parent])
        children = defaultdict(set)
        for parent, child in (*self._other_edges, *((self.parents[each], each) for each in heads)):
            children[head_of[parent]].add(child)
        reached, stopped = defaultdict(int, bits), defaultdict[int, int](int)
        changed = deque(bits)
        while changed:
            parent = changed.popleft()
            for child in children[parent]:
                if child in barriers:
                    stopped[child] |= reached[parent]
                elif reached[parent] & ~reached[child]:
                    reached[child] |= reached[parent]
                    changed.append(child)
        return [reached[head_of[position]] for position, _, _ in self.storages], stopped

    def close(self) -> None:
        """Break the walk's own cycles, which would keep the tensors alive."""
        self._expanders.clear()

    def _take_turns(self, searches: Iterable[Iterator[bool]]) -> None:
        turns = deque(searches)
        while turns:
            if next(turns[0], False):
                turns.rotate(-1)
                if time.thread_time() > self._deadline:
                    self.was_cut_short = True
                    turns.pop()
            else:
                turns.popleft()

    def _search(self, starts: list[int], put_off: list[int] | None) -> Iterator[bool]:
        """Search breadth first, for the shortest paths, and yield True after each turn.

        If there is a list `put_off`, the ways into graphs go there and are not followed.
        """
        objects, parents, positions = self.objects, self.parents, self._positions
        expanders, is_tracked = self._expanders, gc.is_tracked
        queue, left = deque(starts), _OBJECTS_A_TURN
        while queue:
            parent = queue.popleft()
            value = objects[parent]
            expand = expanders.get(id(type(value))) or self._choose_expander(type(value))
            has_graph = expand == self._open_tensor and self.has_graph(value)
            if put_off is not None and (has_graph or expand in self._node_readers):
                put_off.append(parent)
                if not has_graph:
                    continue
            children: Iterable[object] = expand(value)
            if has_graph and put_off is None:
                children = [*self.graphs.maker_of(value), *children]
            if len(children) >= _BATCH:  # type: ignore[arg-type]
                children = self._without_plain_data(list(filter(is_tracked, children)))
            # An untracked object, such as a number or a tuple of strings, can hold no tensor.
            for child in filter(is_tracked, children):
                if (position := positions.get(id(child))) is not None:
                    if position >= 0:
                        self._other_edges.append((parent, position))
                elif not issubclass(type(child), _OPAQUE):
                    positions[id(child)] = len(objects)
                    queue.append(len(objects))
                    objects.append(child)
                    parents.append(parent)
                    if (left := left - 1) < 0:
                        left = _OBJECTS_A_TURN
                        yield True
            if (left := left - 1) < 0:
                left = _OBJECTS_A_TURN
                yield True

    def _without_plain_data(self, children: list[object]) -> Iterable[object]:
        """Skip the batches of a large container that hold only plain data, which is fast in C."""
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

    def _choose_expander(self, kind: type) -> Expander:
        """Choose how to list a type's children. Cache it by id, as hashing can run a metaclass."""
        expand: Expander = _SPECIAL_EXPANDERS.get(id(kind), gc.get_referents)
        if issubclass(kind, self._torch.Tensor):
            expand = self._open_tensor
        elif issubclass(kind, _OPAQUE):
            expand = _nothing
        elif private.is_checkpoint(kind):
            expand = private.checkpoint_inputs
        elif self.graphs.is_node_type(kind):
            expand = self.graphs.kept_by
        self._expanders[id(kind)] = expand
        return expand

    def _open_tensor(self, tensor: object) -> list[object]:
        if (position := self._positions[id(tensor)]) in self._opened_tensors:
            return []
        self._opened_tensors.add(position)
        found = storages_of(self._torch, [tensor], self.graphs.note_backward)
        self.storages += [(position, *each[1:]) for each in found]
        return gc.get_referents(tensor)


def _nothing(_value: object) -> list[object]:
    return []


def _value_of(root: Root) -> list[object]:
    return [root.value]


def _captured_values(function: FunctionType) -> list[object]:
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, function.__dict__]


def _frames(traceback: TracebackType) -> list[object]:
    return [traceback.tb_frame, traceback.tb_next]


def _local_values(frame: FrameType) -> list[object]:
    """List a frame's locals and its caller, unless that ran the cell.

    Reading `f_locals` would leave a copy on the frame.
    """
    skipped = {id(frame.f_globals), id(frame.f_builtins)}
    if frame.f_code.co_name == "<module>":
        skipped.add(id(frame.f_back))
    return [value for value in gc.get_referents(frame) if id(value) not in skipped]


_OPAQUE = (ModuleType, type)
_SPECIAL_EXPANDERS: dict[int, Expander] = {
    id(Root): _value_of,
    id(FunctionType): _captured_values,
    id(TracebackType): _frames,
    id(FrameType): _local_values,
}
