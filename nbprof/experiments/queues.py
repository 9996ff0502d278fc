"""Waiting for the work of a call, and emptying the GPU's cache before it.

Nothing here starts a framework or a GPU that the user's code has not.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nbprof import clock
from nbprof.capture.backends.jax.private import backends_are_started
from nbprof.capture.backends.jax.waiting import wait_for_work
from nbprof.capture.backends.pytorch.device_wait import devices_in_use
from nbprof.gpu import driver
from nbprof.tensors.private import imported_torch

_CACHE_MULTIPLE, _LEAST_BUFFER_BYTES = 4, 16 * 2**20
_IDLE_POLLING_NS = 6_000_000
"""Seeing that JAX is idle takes up to this long."""
_JAX_BUFFER_BYTES = 256 * 2**20
"""JAX does not say how large the cache is."""


def started_jax() -> Any:
    return sys.modules["jax"] if backends_are_started() else None


def torch_gpus() -> list[int]:
    """List the GPUs that PyTorch can use without making a context."""
    torch = imported_torch()
    return devices_in_use(torch) if torch and torch.cuda.is_initialized() else []


def release_cached_memory() -> None:
    if torch_gpus():
        with suppress(RuntimeError):  # After a fault in a kernel, every call fails.
            imported_torch().cuda.empty_cache()


class Queues:
    """The queues of work of the devices that are in use when this is made."""

    def __init__(self) -> None:
        self._jax, self._torch_gpus = started_jax(), torch_gpus()
        self._waits: list[Callable[[], object]] = []
        self._fills: list[Callable[[], object]] = []
        if self._torch_gpus:
            self._waits = [partial(imported_torch().cuda.synchronize, i) for i in self._torch_gpus]
        elif cuda := driver.loaded_driver():
            self._waits = [partial(cuda.wait_for, i) for i in driver.devices_with_context()]

    @property
    def has_gpu(self) -> bool:
        return bool(self._waits)

    def waiter(self, framework: str | None) -> Callable[[object], None] | None:
        """Make a function that waits for a call's work, given what it returned, if any can lag."""
        waits, jax = self._waits, None if framework == "torch" else self._jax

        def wait(returned: object) -> None:
            # JAX can only be asked about an array. Code that returns none has kept its results.
            for array in (jax_arrays_in(jax, returned) or jax.live_arrays()) if jax else ():
                if not array.is_deleted():
                    array.block_until_ready()
            for each in waits:
                each()

        return wait if waits or jax else None

    def drain_ns(self, framework: str | None) -> int:
        """Wait for any work of JAX's on the CPU whose results were dropped, and say how long."""
        if framework or self._waits or not self._jax:
            return 0
        start_ns = clock.now_ns()
        wait_for_work(self._jax)
        return max(0, clock.now_ns() - start_ns - _IDLE_POLLING_NS)

    def prepare_to_empty_cache(self) -> bool:
        """Get buffers that are larger than the cache, and say whether that was possible."""
        with suppress(RuntimeError):  # There may be no room.
            if self._torch_gpus:
                self._fills = [_buffer_on(index).zero_ for index in self._torch_gpus]
            elif self._jax and self._jax.default_backend() == "gpu":
                fill = partial(self._jax.numpy.zeros, _JAX_BUFFER_BYTES, "int8")
                fill()
                self._fills = [fill]
        return bool(self._fills)

    def empty_cache(self) -> None:
        """Push the last call's data out of the GPU's L2 cache, if prepared to, and wait."""
        for fill in self._fills:
            fill()
        for wait in self._waits if self._fills else ():
            wait()

    def close(self) -> None:
        self._fills = []


def jax_arrays_in(jax: Any, value: object) -> list[Any]:
    try:
        return [each for each in jax.tree_util.tree_leaves(value) if isinstance(each, jax.Array)]
    except (TypeError, ValueError):  # A dict's keys may have no order.
        return []


def _buffer_on(index: int) -> Any:
    torch = imported_torch()
    cache_bytes = getattr(torch.cuda.get_device_properties(index), "L2_cache_size", 0)
    size_bytes = max(_CACHE_MULTIPLE * cache_bytes, _LEAST_BUFFER_BYTES)
    return torch.empty(size_bytes, dtype=torch.int8, device=f"cuda:{index}")
