"""The memory behind a tensor, read so that no subclass or mode of the user's gets a say."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

from nbprof.tensors import private
from nbprof.tensors.backward_guard import BackwardIsRunning, read_safely


class Storage(NamedTuple):
    device: str
    address: int
    size_bytes: int
    element_bytes: int


def instances_of(*kinds: type) -> list[object]:
    """Search the heap by type, which unlike `isinstance` asks no object for its `__class__`."""
    return objects_of_types(set(map(id, subclasses(*kinds))).__contains__)


def subclasses(*kinds: type) -> list[type]:
    """List the types and all that derive from them."""
    found, waiting = {}, list(kinds)
    while waiting:
        if id(kind := waiting.pop()) not in found:
            found[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return [*found.values()]


def objects_of_types(is_wanted: Callable[[int], bool]) -> list[object]:
    """List the heap's objects whose type's id passes a test, which must be a C function.

    A thread that is building a tuple fails if anything else holds that tuple. So the whole heap is
    listed, sifted and let go in one call into C, during which no other thread gets the GIL.
    """
    heap: list[object] = []
    fill: Iterator[object] = filter(None, map(heap.extend, map(operator.call, [gc.get_objects])))
    choose = compress(heap, map(is_wanted, map(id, map(type, heap))))
    empty: Iterator[object] = filter(None, map(list.clear, [heap]))
    found = list(chain(fill, choose, empty))
    found[:] = filter(partial(operator.is_not, found), found)  # It was in the heap itself.
    return found


def storages_of(
    torch: Any, tensors: Iterable[object], on_skip: Callable[[], None] = lambda: None
) -> list[tuple[object, str, Storage]]:
    """Each tensor's storages, and its gradient's, with the suffix that leads to them.

    A gradient that cannot be read safely is left out, with a call of `on_skip`.
    """
    base = private.tensor_base(torch)
    found = []
    with private.overrides_disabled(torch):
        for tensor in tensors:
            found += [(tensor, "", storage) for storage in _own_storages(torch, base, tensor)]
            try:
                gradient = _gradient(torch, base, tensor)
            except BackwardIsRunning:
                on_skip()
                continue
            if gradient is not None:
                found += [(tensor, ".grad", s) for s in _own_storages(torch, base, gradient)]
    return found


def _gradient(torch: Any, base: Any, tensor: object) -> object:
    with suppress(RuntimeError):
        if base.is_leaf.__get__(tensor) or base.retains_grad.__get__(tensor):
            return read_safely(torch, map(base.grad.__get__, [tensor]))[0]
    return None


def _own_storages(torch: Any, base: Any, tensor: object) -> Iterator[Storage]:
    """Yield a tensor's storages. A meta, fake or wrapper tensor has none of its own."""
    with suppress(RuntimeError, NotImplementedError):
        if private.is_wrapper(torch, tensor):
            return
        for part in private.dense_parts(torch, base, tensor):
            storage = base.untyped_storage(part)
            if (size_bytes := storage.nbytes()) and (device := str(storage.device)) != "meta":
                yield Storage(device, storage.data_ptr(), size_bytes, base.element_size(part))
