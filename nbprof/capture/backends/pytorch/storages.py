"""The memory behind a tensor, read so that no subclass or mode of the user's gets a say."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

from nbprof.capture.backends.pytorch import private


class Storage(NamedTuple):
    device: str
    address: int
    size_bytes: int
    element_bytes: int


def instances_of(*kinds: type) -> list[object]:
    """Search the heap by type, which unlike `isinstance` asks no object for its `__class__`."""
    every = list(kinds)
    for kind in every:
        every += type.__subclasses__(kind)
    is_wanted, objects = set(map(id, every)).__contains__, gc.get_objects()
    return list(compress(objects, map(is_wanted, map(id, map(type, objects)))))


def storages_of(torch: Any, tensors: Iterable[object]) -> list[tuple[object, str, Storage]]:
    """Each tensor's storages, and its gradient's, with the suffix that leads to them."""
    base = private.tensor_base(torch)
    found = []
    with private.overrides_disabled(torch):
        for tensor in tensors:
            found += [(tensor, "", storage) for storage in _own_storages(torch, base, tensor)]
            with suppress(RuntimeError):
                keeps_gradient = base.is_leaf.__get__(tensor) or base.retains_grad.__get__(tensor)
                if keeps_gradient and (gradient := base.grad.__get__(tensor)) is not None:
                    found += [(tensor, ".grad", s) for s in _own_storages(torch, base, gradient)]
    return found


def _own_storages(torch: Any, base: Any, tensor: object) -> Iterator[Storage]:
    """Yield a tensor's storages. A meta, fake or wrapper tensor has none of its own."""
    with suppress(RuntimeError, NotImplementedError):
        if private.is_wrapper(torch, tensor):
            return
        for part in private.dense_parts(torch, base, tensor):
            storage = base.untyped_storage(part)
            if (size_bytes := storage.nbytes()) and (device := str(storage.device)) != "meta":
                yield Storage(device, storage.data_ptr(), size_bytes, base.element_size(part))
