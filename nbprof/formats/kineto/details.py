"""Converting between Kineto's event arguments and `Details`, in both directions."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import starmap, zip_longest
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Raw
from msgspec.json import Decoder

from nbprof.formats.building.batches import Memo
from nbprof.model.columns import NONE, lookup
from nbprof.model.details import Collective, Details, Input, Launch, SyncRecord
from nbprof.model.events import Events, Kind, launch_rows

_Count = Annotated[int, Meta(ge=0, lt=2**56)]
_Stream = Annotated[int, Meta(ge=0, lt=2**32 - 1)]  # "No stream" is -1, signed or not.
_Counts = Annotated[tuple[_Count, ...], Meta(min_length=1)]
_Shape = tuple[Annotated[int, Meta(gt=-(2**62), lt=2**62)], ...]
_DIMS = (_Shape, tuple[_Shape, ...])
_RANKS = "Process Group Ranks"
_LAUNCH_IN_THREADS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")
_decoder = cache(partial(Decoder[Any], strict=False))

KEYS: dict[type, dict[str, tuple[Any, ...]]] = {
    Input: {
        "type": ("Input type", str),
        "dims": ("Input Dims", *_DIMS),
        "strides": ("Input Strides", *_DIMS),
        "text": ("Concrete Inputs", str),
    },
    Launch: {
        "registers_per_thread": ("registers per thread", _Count),
        "shared_memory_bytes": ("shared memory", _Count),
        "grid": ("grid", _Counts),
        "block": ("block", _Counts),
        "occupancy_percent": ("est. achieved occupancy %", Annotated[float, Meta(ge=0, lt=1e9)]),
    },
    Collective: {
        "name": ("Collective name", str),
        "type": ("dtype", str),
        "elements_in": ("In msg nelems", _Count),
        "elements_out": ("Out msg nelems", _Count),
        "group_size": ("Group size", _Count),
        "group_name": ("Process Group Name", str),
        "group_ranks": (_RANKS, _Counts),
    },
    SyncRecord: {
        "kind": ("cuda_sync_kind", str),
        "device": ("device", _Count),
        "stream": ("stream", _Stream),
        "on_stream": ("wait_on_stream", _Stream),
        "on_correlation": ("wait_on_cuda_event_record_corr_id", _Count),
        "event_id": ("wait_on_cuda_event_id", _Count),
    },
}
"""For each field of each record, Kineto's key and then the types that its value may have."""


def from_arguments(text: bytes) -> Details:
    """Decode a JSON object of arguments, leaving out any value of the wrong type."""
    args = _decoded(text, dict[str, Raw]) or {}
    args.setdefault("Input Dims", args.get("Input dims"))
    args[_RANKS] = _decoded(args.get(_RANKS), str) or args.get(_RANKS)  # A list inside a string.

    def record(model: type) -> Any:
        found = {name: _decoded(args.get(k), *types) for name, (k, *types) in KEYS[model].items()}
        return model(**found) if any(value is not None for value in found.values()) else None

    types, dims, strides, texts = (
        [_decoded(item, *types) for item in _decoded(args.get(key), list[Raw]) or ()]
        for key, *types in KEYS[Input].values()
    )
    inputs = zip_longest(types, dims, strides, [text or None for text in texts])
    kernel_file = _decoded(args.get("kernel_file"), str) or ""
    return Details(
        inputs=tuple(starmap(Input, inputs)) or None,
        launch=record(Launch),
        collective=record(Collective) if "Collective name" in args else None,
        wait=record(SyncRecord) if "cuda_sync_kind" in args else None,
        # The rest of the path is the cache's, which is named after the user.
        kernel_file="/".join(kernel_file.replace("\\", "/").split("/")[-2:]) or None,
    )


def to_arguments(details: Details) -> dict[str, Any]:
    names = ("kernel_file", "hlo_op", "program_id")
    args = {name: value for name in names if (value := getattr(details, name)) is not None}
    for name, (key, *_) in KEYS[Input].items():
        values = [getattr(each, name) for each in details.inputs or ()]
        if any(value is not None for value in values):
            args[key] = [value or "" for value in values] if name == "text" else values
    for record in filter(None, (details.launch, details.collective, details.wait)):
        for name, (key, *_) in KEYS[type(record)].items():
            if (value := getattr(record, name)) is not None:
                args[key] = json.dumps(value) if key == _RANKS else value
    return args


def with_launches_from_calls(
    events: Events, strings: Sequence[str], details: Memo[Details]
) -> Events:
    """Copy each launch call's configuration to its kernel. ROCm records it on the call."""
    calls = np.flatnonzero(events.is_a(Kind.RUNTIME) & (events.details != NONE))
    if not len(calls):
        return events
    call, known = launch_rows(events), [*details, Details()]
    call[calls] = calls
    rows = np.flatnonzero(lookup(events.details, call) != NONE)

    def merged(key: tuple[int, int, int]) -> int:
        own, given, name = known[key[0]], known[key[1]].launch or Launch(), strings[key[2]]
        fields = {k: v for k, v in vars(own.launch or given).items() if v is not None}
        fields["grid_counts_threads"] = name in _LAUNCH_IN_THREADS
        return details[replace(own, launch=replace(given, **fields))]

    column = events.details.copy()
    keys = (column[rows], column[call[rows]], events.name[call[rows]])
    column[rows] = Memo(merged).column(zip(*(each.tolist() for each in keys), strict=True))
    return replace(events, details=column)


def _decoded(text: Raw | bytes | str | None, *types: Any) -> Any:
    """Decode JSON as the first of the types that fits, or return None."""
    if text:
        for each in types:
            try:  # Not `suppress`, which would take longer than the decoding.
                return _decoder(each).decode(text)
            except (ValueError, RecursionError):
                continue
    return None
