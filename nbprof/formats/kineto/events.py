"""The parts of Kineto's events that nbprof reads. Everything else is skipped undecoded."""

from __future__ import annotations

from typing import Any

from msgspec import Raw, defstruct, field

from nbprof.formats.kineto.details import KEYS
from nbprof.formats.trace_event.reader import BaseEvent
from nbprof.model.columns import NONE
from nbprof.model.events import Kind

# Spellings changed one at a time, so one file can mix old and new.
KINDS = {
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "cuda_runtime": Kind.RUNTIME,
    "cuda_driver": Kind.RUNTIME,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
    # The span of the recording itself, and duplicates of other events.
    "trace": NONE,
    "gpu_user_annotation": NONE,
    "source_line": NONE,
}
DEVICE_KEYS = ("name", "totalGlobalMem", "computeMajor", "computeMinor", "numSms")

# These stay undecoded, under names such as `launch_grid`. An absent one is None.
_DETAIL_FIELDS = [
    (f"{record.__name__.lower()}_{name}", Raw, field(default=None, name=key))
    for record, keys in KEYS.items()
    for name, (key, *_) in keys.items()
    if key not in ("device", "stream")
]
_DetailArgs: Any = defstruct("DetailArgs", _DETAIL_FIELDS)


class Args(_DetailArgs, gc=False, omit_defaults=True):  # type: ignore[misc, call-arg]
    # Typed loosely: the same key holds a number in one category and text in another.
    external_id: Any = field(default=None, name="External id")
    external_id_2020: Any = field(default=NONE, name="external id")
    correlation: Any = NONE
    device: Any = None
    stream: Any = None
    size_bytes: Any = field(default=NONE, name="bytes")
    sequence: Any = field(default=NONE, name="Sequence number")
    forward_thread: Any = field(default=NONE, name="Fwd thread id")
    dims_2020: Any = field(default=None, name="Input dims")
    kernel_file: Any = None
    call_stack: Any = field(default=None, name="Call stack")


NO_ARGS = Args()


class Event(BaseEvent, gc=False):
    args: Args | None = None
