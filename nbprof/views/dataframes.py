"""The Profile's tables as DataFrames. Nothing else imports pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbprof.analysis.efficiency.work import RATE_COLUMNS
from nbprof.analysis.export import PRIVATE_COLUMNS, column_types, table, unknown_columns
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.phases import PHASES
from nbprof.analysis.time.steps import spans_on_host
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.events import Kind

_INPUT_COLUMNS = {
    "input_types": "type",
    "input_shapes": "dims",
    "input_strides": "strides",
    "input_values": "value",
}
_DETAIL_COLUMNS: dict[str, tuple[str, str, Any]] = {
    "grid": ("launch", "grid_in_blocks", object),
    "block": ("launch", "block", object),
    "registers_per_thread": ("launch", "registers_per_thread", "Int64"),
    "shared_memory_bytes": ("launch", "shared_memory_bytes", "Int64"),
    "occupancy_percent": ("launch", "occupancy_percent", "Float64"),
    "collective": ("collective", "name", object),
    "collective_type": ("collective", "type", object),
    "elements_in": ("collective", "elements_in", "Int64"),
    "elements_out": ("collective", "elements_out", "Int64"),
    "bytes_in": ("collective", "bytes_in", "Int64"),
    "bytes_out": ("collective", "bytes_out", "Int64"),
    "group_size": ("collective", "group_size", "Int64"),
    "group_name": ("collective", "group_name", object),
    "group_ranks": ("collective", "group_ranks", object),
    "wait": ("wait", "kind", object),
    "wait_device": ("wait", "device", "Int64"),
    "wait_stream": ("wait", "stream", str),
    "wait_on_stream": ("wait", "on_stream", str),
    "wait_on_correlation": ("wait", "on_correlation", "Int64"),
    "wait_event_id": ("wait", "event_id", "Int64"),
}
"""The part of `Details` and its attribute, and the type. Streams are text, as in `stream`."""
_DICT_COLUMNS = ("idle_by_cause",)
"""Left out, as a dict in a cell would break sorting and grouping."""


def build_frame(analysis: Analysis, name: str) -> pd.DataFrame:
    if name == "events":
        events = pd.concat(map(_events, analysis.processes))
        return events.sort_values("start_ns", kind="stable", ignore_index=True)
    types = column_types(name)
    rates = RATE_COLUMNS if "work" in types else {}
    columns = [each for each in types if each not in (*_DICT_COLUMNS, *PRIVATE_COLUMNS)]
    rows = table(analysis, name)
    rank = ["rank"] if rows and "rank" in rows[0] and "rank" not in columns else []
    frame = pd.DataFrame(rows, columns=[*rank, *columns, *rates])
    if name == "operators_by_shape":
        frame["input_shapes"] = pd.Series(
            [row.input_shapes for row in analysis.operators_by_shape], dtype=object
        )
    unknown = unknown_columns(analysis)
    whole = {c: "Int64" if c in unknown else "int64" for c in columns if types[c] is int}
    return frame.astype({**whole, **rates})  # Even if it is empty.


def _events(process: ProcessAnalysis) -> pd.DataFrame:
    trace, links, events = process.trace, process.links, process.events
    lines = trace.line_log.lines if trace.line_log else ()
    line = lookup(trace.line_log.stacks.line, links.stack) if trace.line_log else links.stack
    lane_ids = [lane.id for lane in trace.lanes]
    columns = {
        "kind": _spread([kind.name.lower() for kind in Kind], events.kind),
        "name": _spread(trace.strings, events.name),
        "start_ns": events.start_ns,
        "end_ns": events.end_ns,
        "duration_ns": events.duration_ns,
        "thread": _spread(lane_ids, np.where(events.on_device, NONE, events.lane)),
        "device": _optional(trace.device_column()),
        "stream": _spread(lane_ids, np.where(events.on_device, events.lane, NONE)),
        "correlation": _optional(events.correlation),
        "bytes": _optional(events.size_bytes),
        "shapes": _spread(trace.strings, events.shapes),
        "operator": _spread(trace.strings, lookup(links.operators.name, links.operator)),
        "module": _spread(trace.strings, lookup(links.modules.name, links.module)),
        "file": _spread([each.file for each in lines], line),
        "line": _optional(lookup(np.array([each.line for each in lines], np.int64), line)),
        "source": _spread([each.source for each in lines], line),
        "rank": _optional(np.full(len(events), NONE if trace.rank is None else trace.rank)),
        "process": _spread([lane.process for lane in trace.lanes], events.lane, "Int64"),
        "external_id": _optional(events.external_id),
        **_context(process),
    }
    for name, field in _INPUT_COLUMNS.items():
        inputs = (tuple(getattr(i, field) for i in d.inputs or ()) for d in trace.details)
        recorded = [each if each.count(None) < len(each) else None for each in inputs]
        columns[name] = _spread(recorded, events.details)
    for name, (part, field, dtype) in _DETAIL_COLUMNS.items():
        values = [getattr(getattr(each, part), field, None) for each in trace.details]
        if dtype is str:
            values, dtype = [None if each is None else str(each) for each in values], object
        columns[name] = _spread(values, events.details, dtype)
    return pd.DataFrame(columns, copy=False)


def _context(process: ProcessAnalysis) -> dict[str, Any]:
    """Give the step, phase and innermost annotation in which each event began or was launched."""
    trace, host, annotations = process.trace, process.host, process.annotations
    time_ns, events = host.time_ns, process.events
    lane = np.where(events.on_device, lookup(events.lane, host.launch), events.lane)
    node = annotations.innermost(lane, time_ns)
    helpers = np.where((node == NONE) & (lane != NONE), host.main_lane, NONE)
    node = np.where(node == NONE, annotations.innermost(helpers, time_ns), node)
    return {
        "step": _optional(spans_on_host(process.steps, trace.traced).index_at(time_ns)),
        "phase": _spread(PHASES, np.where(time_ns == NONE, NONE, process.phases.at(time_ns))),
        "annotation": _spread(trace.strings, lookup(annotations.name, node)),
    }


def _spread(values: Sequence[Any], index: Ints, dtype: Any = object) -> Any:
    """Make the column `values[index]`. Rows share the objects, so repeats cost nothing."""
    return pd.Series(pd.Series([*values, None], dtype=dtype).array.take(index), dtype=dtype)


def _optional(values: Ints) -> Any:
    return pd.arrays.IntegerArray(values.astype(np.int64), values == NONE)
