"""Saving tensors and NumPy's arrays: their values on the host, and what each is a view of."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbprof.experiments.trying import private
from nbprof.experiments.trying.state.objects import Undo
from nbprof.tensors.private import dense_parts, is_wrapper, tensor_base

_CHUNK_BYTES = 2**20


def storages_of(torch: Any, tensor: Any) -> Iterator[Any]:
    """A meta, lazy or wrapper tensor has none of its own."""
    with suppress(RuntimeError, NotImplementedError):
        if not (tensor.is_meta or is_wrapper(torch, tensor)):
            for part in dense_parts(torch, tensor_base(torch), tensor):
                if (storage := part.untyped_storage()).nbytes():
                    yield storage


def save_storage(torch: Any, storage: Any) -> Undo:
    """Frozen weights are saved too: neither `_version` nor an operator shows every write."""
    size_bytes, is_on_host = storage.nbytes(), storage.device.type == "cpu"
    if is_on_host:
        saved = _bytes_of(storage).copy()
    else:
        copy = torch.UntypedStorage(size_bytes, device="cpu").copy_(storage)

    def undo() -> None:
        if storage.nbytes() != size_bytes:
            storage.resize_(size_bytes)
        if is_on_host:
            _write_if_changed(_bytes_of(storage), saved)
        else:
            storage.copy_(copy)

    return undo


def save_tensor(torch: Any, tensor: Any) -> Undo:
    is_leaf, requires_grad = tensor.is_leaf, tensor.requires_grad
    alias = None if is_wrapper(torch, tensor) else tensor.data
    gradient = tensor.grad if is_leaf else None
    undo_gradient = None if gradient is None else save_tensor(torch, gradient)
    hooks = {name: dict(getattr(tensor, name) or {}) for name in private.TENSOR_HOOKS}

    def undo() -> None:
        if is_leaf and not tensor.is_leaf:  # As after `total += loss`.
            tensor.detach_()
        if is_leaf:
            tensor.grad = None
        if alias is not None and _geometry(torch, tensor) != _geometry(torch, alias):
            tensor.data = alias
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad = requires_grad
        if undo_gradient:
            undo_gradient()  # Its type and device must match first.
            tensor.grad = gradient
        for name, old in hooks.items():
            if (now := getattr(tensor, name)) is not None and dict(now) != old:
                now.clear()
                now.update(old)

    return undo


def memory_of(array: NDArray[Any]) -> NDArray[Any] | None:
    """Give the array that this one is a view of, unless nothing can write to that."""
    while type(array.base) is np.ndarray and array.base.flags.writeable:
        array = array.base
    return np.asarray(array) if array.flags.writeable else None


def save_array(array: NDArray[Any]) -> Undo:
    saved = array.copy("K")

    def undo() -> None:
        np.copyto(array, saved.reshape(array.shape))

    return undo


def _bytes_of(storage: Any) -> NDArray[np.uint8]:
    """Not `numpy()`, after which a storage can never be resized."""
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return np.frombuffer(memory, np.uint8)


def _write_if_changed(memory: NDArray[np.uint8], saved: NDArray[np.uint8]) -> None:
    """A tensor can lie in a file that is mapped read-only, where a write would crash."""
    for start in range(0, len(saved), _CHUNK_BYTES):
        part = slice(start, start + _CHUNK_BYTES)
        if not np.array_equal(memory[part], saved[part]):
            memory[start:] = saved[start:]
            return


def _geometry(torch: Any, tensor: Any) -> object:
    if tensor.layout is not torch.strided or tensor.is_nested:
        return object()  # Equal to no other.
    storage = private.storage_identity(tensor.untyped_storage())
    return storage, tensor.dtype, tensor.size(), tensor.stride(), tensor.storage_offset()
