"""The Profile's tables as DataFrames. Nothing else imports pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_type_hints

import numpy as np
import pandas as pd

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.tables.attribution import LineRow, ModuleRow, OperatorRow
from nbprof.analysis.tables.devices import KernelRow
from nbprof.analysis.tables.ranks import RankRow
from nbprof.analysis.time.steps import StepRow
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.events import Kind

_ROW_TYPES: dict[str, Any] = {
    "lines": LineRow,
    "kernels": KernelRow,
    "operators": OperatorRow,
    "modules": ModuleRow,
    "steps": StepRow,
    "ranks": RankRow,
}


def build_frame(analysis: Analysis, name: str) -> pd.DataFrame:
    if name == "events":
        events = pd.concat(map(_events, analysis.processes))
        return events.sort_values("start_ns", kind="stable", ignore_index=True)
    types = get_type_hints(_ROW_TYPES[name])
    types.pop("idle_by_cause", None)  # A dict in a cell would break sorting and grouping.
    frame = pd.DataFrame(map(vars, getattr(analysis, name)), columns=list(types))
    return frame.astype({name: "int64" for name in types if types[name] is int})  # Even if empty.


def _events(process: ProcessAnalysis) -> pd.DataFrame:
    trace, links, events = process.trace, process.links, process.events
    lines = trace.line_log.lines if trace.line_log else ()
    line = lookup(trace.line_log.stacks.line, links.stack) if trace.line_log else links.stack
    lane_ids = [lane.id for lane in trace.lanes]
    columns = {
        "kind": _text([kind.name.lower() for kind in Kind], events.kind),
        "name": _text(trace.strings, events.name),
        "start_ns": events.start_ns,
        "end_ns": events.end_ns,
        "duration_ns": events.duration_ns,
        "thread": _text(lane_ids, np.where(events.on_device, NONE, events.lane)),
        "device": _optional(trace.device_column()),
        "stream": _text(lane_ids, np.where(events.on_device, events.lane, NONE)),
        "correlation": _optional(events.correlation),
        "bytes": _optional(events.size_bytes),
        "shapes": _text(trace.strings, events.shapes),
        "operator": _text(trace.strings, lookup(links.operators.name, links.operator)),
        "module": _text(trace.strings, lookup(links.modules.name, links.module)),
        "file": _text([each.file for each in lines], line),
        "line": _optional(lookup(np.array([each.line for each in lines], np.int64), line)),
        "source": _text([each.source for each in lines], line),
        "rank": _optional(np.full(len(events), NONE if trace.rank is None else trace.rank)),
    }
    return pd.DataFrame(columns)


def _text(texts: Sequence[str], index: Ints) -> Any:
    """Each row refers to one shared string, so that long kernel names cost nothing to repeat."""
    return pd.Series(np.array([*texts, None], object)[index], dtype=object)


def _optional(values: Ints) -> Any:
    return pd.arrays.IntegerArray(values.astype(np.int64), values == NONE)
