"""What the rows and spans of an XLA profile mean, whether it came as JSON or as an XPlane."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from nbprof.formats.building.batches import Memo, integers, natural
from nbprof.formats.building.builder import TraceBuilder
from nbprof.formats.labels.host import JIT_CALL_PREFIX
from nbprof.formats.xla.completions import COMPLETION_PREFIX, lasting_until_complete
from nbprof.formats.xla.paths import details_of_operator, with_path
from nbprof.formats.xla.tensorflow import interpreted
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.details import Details, Launch
from nbprof.model.events import Events, Kind
from nbprof.model.trace import Provenance, Trace

GPU = re.compile(r"/device:GPU:(\d{1,9})")
_OTHER_DEVICE = re.compile(r"/device:(?!GPU|CPU|CUSTOM)([A-Z]+)")
_STREAM = re.compile(r"Stream #(\d+)")
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")
_API_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]|Mem|CudaGraph|Host(Unr|R)egister")
_SIDE_THREAD = re.compile("compil|codegen|^tf_data", re.IGNORECASE)
_RESOURCES = ("regs", "static_shared", "dynamic_shared")
_MOST_REGISTERS = 512
_BOOKKEEPING = (
    "ThreadpoolListener::",
    "PythonRefManager::CollectGarbage",
    "ThunkExecutor::Execute (wait for completion)",
    COMPLETION_PREFIX,
)


class Track(NamedTuple):
    process: str
    thread: str
    key: tuple[str, str]
    """The ids of the process and the thread."""


class Args(Struct, gc=False):
    """The arguments that nbprof reads, which an XPlane calls stats."""

    name: Any = None
    correlation_id: Any = NONE
    memcpy_details: Any = None
    memset_details: Any = None
    kernel_details: Any = None
    step_num: Any = None
    hlo_module: Any = None
    hlo_op: Any = None
    program_id: Any = None
    run_id: Any = NONE
    id: Any = NONE
    tf_op: Any = None
    outer_annotation: Any = field(default=None, name="level 0")
    tf_function_call: Any = None
    tracing_count: Any = None


NO_ARGS = Args()


def span_columns(builder: TraceBuilder, args: Sequence[Args]) -> dict[str, Ints]:
    """Make the columns of Events that come from the spans' arguments."""
    return {
        "kind": integers([_kind(a) for a in args]),
        "correlation": integers([a.correlation_id for a in args]),
        "external_id": integers([a.run_id if a.hlo_module else a.id for a in args]),
        "size_bytes": integers(
            [_transfer_size(a.memcpy_details or a.memset_details) for a in args]
        ),
        "details": integers(
            [builder.details[each] if each else NONE for each in map(_details, args)]
        ),
    }


def _details(args: Args) -> Details | None:
    if args.step_num is not None:
        return Details(step=natural(args.step_num) or 0)
    if args.tf_function_call is not None:
        was_traced = str(args.tf_function_call).startswith("traced")
        return Details(tracing_count=natural(args.tracing_count) or 0, was_traced=was_traced)
    operator = args.tf_op or args.outer_annotation
    if not (args.kernel_details or args.hlo_module or operator):
        return None
    texts = (
        each if isinstance(each, str) else ""
        for each in (args.kernel_details, args.hlo_module, args.name, args.hlo_op, operator)
    )
    return _work_details(natural(args.program_id), *texts)


@lru_cache(maxsize=4096)
def _work_details(
    program: int | None, launch: str, module: str, path: str, op: str, operator: str
) -> Details | None:
    details = Details(
        launch=_launch(launch),
        function=module.removeprefix("jit_") or None,
        hlo_op=op or None,
        program_id=program,
    )
    is_tensorflows = not module and re.fullmatch(r"[^\s:]+:\w+", operator)
    details = details_of_operator(operator, details) if is_tensorflows else with_path(details, path)
    return None if details == Details() else details


def _kind(args: Args) -> Kind:
    if args.memcpy_details is not None:
        return Kind.MEMCPY
    if args.memset_details is not None:
        return Kind.MEMSET
    return Kind.OPERATOR if args.step_num is None else Kind.ANNOTATION


def _transfer_size(details: object) -> int:
    found = _SIZE.search(details) if isinstance(details, str) else None
    return int(found[1]) if found else NONE


def _launch(text: str) -> Launch | None:
    """Parse a text such as "regs:22 static_shared:0 grid:8,1,1 block:128,1,1 occ_pct:100"."""
    found = dict(re.findall(r"(\w{1,20}):(\d{1,10}(?:,\d{1,10},\d{1,10}|\.\d+)?)(?!\S)", text))
    grid, block = (
        tuple(map(int, found[key].split(","))) if "," in found.get(key, "") else None
        for key in ("grid", "block")
    )
    registers, static, dynamic = (natural(found.get(key)) for key in _RESOURCES)
    shared = None if static is None or dynamic is None else static + dynamic
    occupancy = None if "," in found.get("occ_pct", ",") else float(found["occ_pct"])
    launch = Launch(grid, block, registers, shared, occupancy)
    if (registers or 0) > _MOST_REGISTERS:  # On ROCm, XLA leaves the other figures uninitialised.
        launch = Launch(grid, block)
    return None if launch == Launch() else launch


def build_trace(
    builder: TraceBuilder,
    events: Events,
    rows: Sequence[Track],
    processes: Iterable[str],
    pid: int | None = None,
    **fields: Any,
) -> Trace:
    """Make the Trace from events whose `lane` indexes `rows` and whose `kind` is provisional."""
    meanings = [_meaning(builder, row) for row in rows]
    lane, on_device, compiles = np.array(meanings, np.int32).reshape(-1, 3)[events.lane].T
    events = replace(events, lane=lane)
    events = _interpret(events, on_device.astype(bool), compiles.astype(bool), builder)
    events = lasting_until_complete(events, list(builder.strings))
    others = {found[1] for name in processes if (found := _OTHER_DEVICE.search(name))}
    builder.unread_device = " and ".join(sorted(others)) or None
    is_noise = np.array([text.startswith(_BOOKKEEPING) for text in builder.strings], bool)
    kept = (lane != NONE) & ~is_noise[events.name] & ~_repeats_its_caller(events, builder)
    trace = builder.build(events.take(kept), provenance=Provenance(framework="JAX"), **fields)
    if trace.provenance.framework == "TensorFlow":
        trace = interpreted(trace)
    # The "pid" of XLA's JSON only numbers its planes.
    return replace(trace, lanes=tuple(replace(each, process=pid) for each in trace.lanes))


def _repeats_its_caller(events: Events, builder: TraceBuilder) -> Mask:
    """Mark the inner of the two spans that JAX records for one call of a jitted function."""
    is_call = np.array([text.startswith(JIT_CALL_PREFIX) for text in builder.strings], bool)
    rows = np.flatnonzero(is_call[events.name])
    rows = rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows], events.lane[rows]))]
    outer, inner = rows[:-1], rows[1:]
    repeats = np.zeros(len(events), bool)
    repeats[inner] = (
        (events.name[outer] == events.name[inner])
        & (events.lane[outer] == events.lane[inner])
        & (events.end_ns[inner] <= events.end_ns[outer])
    )
    return repeats


def _meaning(builder: TraceBuilder, row: Track) -> tuple[int, bool, bool]:
    """The row's lane or NONE, whether it is a stream, and whether it compiles or prepares data."""
    if "/host:" in row.process:
        return builder.threads[row.key], False, bool(_SIDE_THREAD.search(row.thread))
    # A GPU's other rows, such as "XLA Ops" and "Steps", repeat the work of its streams.
    if (gpu := GPU.search(row.process)) and (stream := _STREAM.match(row.thread)):
        return builder.stream_lane(int(gpu[1]), stream[1]), True, False
    return NONE, False, False


def _interpret(events: Events, on_device: Mask, compiles: Mask, builder: TraceBuilder) -> Events:
    strings = list(builder.strings)
    is_transfer = events.on_device
    is_frame = np.array([text.startswith("$") for text in strings], bool)[events.name]
    is_call = ~on_device & (events.correlation != NONE)
    kind = np.select(
        [on_device & is_transfer, on_device, is_call | is_transfer, is_frame, compiles],
        [events.kind, Kind.KERNEL, Kind.RUNTIME, Kind.PYTHON, Kind.OTHER],
        default=events.kind,
    ).astype(events.kind.dtype)

    def call_name(name: int) -> int:
        # A launch bears the name of its kernel, and would be mistaken for it.
        text = strings[name]
        return name if _API_CALL.match(text) else builder.strings[f"LaunchKernel {text}"]

    name, launches = events.name.copy(), is_call & ~is_transfer
    name[launches] = Memo[int](call_name).column(name[launches].tolist())
    return replace(events, kind=kind, name=name)
