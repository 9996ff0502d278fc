"""The structured arguments of an event. Whatever was not recorded is None."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[int | Shape, ...]
"""One tensor's sizes or strides, or those of each tensor in a list."""
Scalar: TypeAlias = bool | int | float | str
Phase: TypeAlias = Literal["forward", "backward", "optimizer"]

# Collectives give PyTorch's names for types, and operators give those of C++.
_TYPES_BY_BYTES = {
    1: "Bool, Byte, Char, QInt8, QUInt8, bool, char, signed char, unsigned char, Float8_e4m3fn, "
    "Float8_e4m3fnuz, Float8_e5m2, Float8_e5m2fnuz, Float8_e8m0fnu",
    2: "Short, UInt16, Half, BFloat16, short, short int, short unsigned int, unsigned short",
    4: "Int, UInt32, QInt32, Float, ComplexHalf, float, int, unsigned int",
    8: "Long, UInt64, Double, ComplexFloat, double, long, long int, long long, long unsigned int",
    16: "ComplexDouble",
}
_ELEMENT_BYTES = {name: n for n, names in _TYPES_BY_BYTES.items() for name in names.split(", ")}


def element_bytes(type: str | None) -> int | None:
    return _ELEMENT_BYTES.get((type or "").rpartition("::")[2])


@dataclass(frozen=True)
class Input:
    """One argument of an operator."""

    type: str | None = None
    """A tensor's C++ element type, or a word such as "Scalar" or "TensorList"."""
    dims: Dims | None = None
    """Empty for a 0-d tensor, for what is not a tensor, and for a list of over 30 tensors."""
    strides: Dims | None = None
    text: str | None = None
    """A scalar or a list of scalars, as PyTorch prints it."""

    @property
    def shape(self) -> Shape:
        """The sizes of a single tensor, or () for anything else."""
        return tuple(size for size in self.dims or () if isinstance(size, int))

    @property
    def value(self) -> Scalar | tuple[Scalar, ...] | None:
        if self.text and self.text.startswith("["):
            return tuple(map(_scalar, self.text.strip("[]").replace(",", " ").split()))
        return _scalar(self.text) if self.text else None


@dataclass(frozen=True)
class Launch:
    """A kernel's launch configuration."""

    grid: Shape | None = None
    block: Shape | None = None
    registers_per_thread: int | None = None
    shared_memory_bytes: int | None = None
    """Static plus dynamic, for each block."""
    occupancy_percent: float | None = None
    """The profiler's estimate, not a measurement."""
    grid_counts_threads: bool = False

    @property
    def grid_in_blocks(self) -> Shape | None:
        if not (self.grid_counts_threads and self.grid):
            return self.grid
        pairs = zip(self.grid, self.block or (), strict=False)
        return tuple(-(-threads // max(size, 1)) for threads, size in pairs) or None


@dataclass(frozen=True)
class Collective:
    """One rank's part in a collective, such as an all-reduce."""

    name: str | None = None
    type: str | None = None
    elements_in: int | None = None
    elements_out: int | None = None
    group_size: int | None = None
    group_name: str | None = None
    group_ranks: tuple[int, ...] | None = None

    @property
    def bytes_in(self) -> int | None:
        return self._bytes(self.elements_in)

    @property
    def bytes_out(self) -> int | None:
        return self._bytes(self.elements_out)

    def _bytes(self, elements: int | None) -> int | None:
        size = element_bytes(self.type)
        return None if size is None or elements is None else size * elements


@dataclass(frozen=True)
class SyncRecord:
    """What a synchronising call waited for. The event shares that call's `correlation`."""

    kind: str | None = None
    """Such as "Stream Wait Event", "Event Sync", "Stream Sync" or "Context Sync"."""
    device: int | None = None
    stream: int | None = None
    """The stream that waits, or in a "Stream Sync" the one that the host waits for."""
    on_stream: int | None = None
    """The stream on which the awaited CUDA event was recorded."""
    on_correlation: int | None = None
    """The `correlation` of the call that recorded it."""
    event_id: int | None = None


@dataclass(frozen=True)
class Details:
    inputs: tuple[Input, ...] | None = None
    launch: Launch | None = None
    collective: Collective | None = None
    wait: SyncRecord | None = None
    function: str | None = None
    """For XLA's work, the jitted function that it is part of."""
    scopes: tuple[str, ...] | None = None
    """For the work of JAX and TensorFlow, the named scopes around it, outermost first."""
    phase: Phase | None = None
    """For the same, what its path shows it to be part of."""
    hlo_op: str | None = None
    """For XLA's work, its instruction, and for TensorFlow's its operator's whole name.

    The id of XLA's run is in `Events.external_id`.
    """
    program_id: int | None = None
    kernel_file: str | None = None
    """For the call of one of Inductor's kernels, its source, as a path within Inductor's cache."""
    step: int | None = None
    """For a `StepTraceAnnotation`, its number."""
    tracing_count: int | None = None
    """For the call of a `tf.function`, how often it has been traced, and whether in this call."""
    was_traced: bool | None = None


def _scalar(text: str) -> Scalar:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"True": True, "False": False}.get(text, text)
