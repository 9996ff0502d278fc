"""Checking that a stored Trace holds together, so that analysis can trust its indices."""

from __future__ import annotations

import numpy as np

from nbprof.formats.schema import SchemaError
from nbprof.model.events import NONE, Columns, Ints
from nbprof.model.job import Job
from nbprof.model.lines import LineLog
from nbprof.model.trace import Trace

_LONGEST_NS = 2**63 - 1
_MOST_DEVICES = 2**31


def check_consistency(trace: Trace) -> None:
    events, traced = trace.events, trace.traced
    _require(0 <= trace.wall_ns <= _LONGEST_NS, "its length")
    for name, spans in (("events", events), ("traced time", traced)):
        in_order = (spans.start_ns <= spans.end_ns).all()
        edges = (_within(times, 0, trace.wall_ns + 1) for times in (spans.start_ns, spans.end_ns))
        _require(in_order and all(edges), f"the times of its {name}")
    _require((traced.start_ns[1:] >= traced.end_ns[:-1]).all(), "its traced time")

    devices = [lane.device for lane in trace.lanes]
    _require(all(0 <= (device or 0) < _MOST_DEVICES for device in devices), "its devices")
    _require(_within(events.name, 0, len(trace.strings)), "the names of its events")
    _require(_within(events.shapes, NONE, len(trace.strings)), "the shapes of its events")
    _require(_within(events.lane, 0, len(devices)), "the lanes of its events")
    is_stream = np.array([device is not None for device in devices], bool)
    _require(np.array_equal(is_stream[events.lane], events.on_device), "the lanes of its events")

    # In any other table, these columns mean what they do in the events.
    sizes = {"lane": len(trace.lanes), "name": len(trace.strings), "event": len(events)}
    for name, table in vars(trace).items():
        if isinstance(table, Columns) and table is not events:
            for column in sizes.keys() & table.columns().keys():
                _require(_within(getattr(table, column), NONE, sizes[column]), f"its {name}")
    if trace.line_log:
        _check_line_log(trace.line_log, len(trace.lanes))


def check_job(job: Job) -> None:
    ranks = [trace.rank for trace in job.ranks if trace.rank is not None]
    _require(ranks and ranks == sorted(set(ranks)) and len(ranks) == len(job.ranks), "its ranks")
    spans = {(trace.origin_ns, trace.wall_ns) for trace in job.ranks}
    _require(len(job.clocks) == len(ranks) and len(spans) == 1, "its clocks")


def _check_line_log(log: LineLog, lanes: int) -> None:
    stacks, runs = log.stacks, log.runs
    callers_come_first = ((stacks.parent >= NONE) & (stacks.parent < np.arange(len(stacks)))).all()
    _require(callers_come_first and _within(stacks.line, 0, len(log.lines)), "its call stacks")
    _require(
        0 <= log.main_lane < lanes
        and _within(runs.stack, 0, len(stacks))
        and _within(runs.lane, 0, lanes)
        and (np.diff(runs.lane) >= 0).all(),
        "its line log",
    )


def _within(values: Ints, least: int, stop: int) -> bool:
    return not len(values) or (least <= int(values.min()) and int(values.max()) < stop)


def _require(condition: object, subject: str) -> None:
    if not condition:
        raise SchemaError(f"{subject} cannot be right")
