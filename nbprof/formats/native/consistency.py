"""Checking that a stored recording holds together, so that analysis can trust its indices."""

from __future__ import annotations

import numpy as np

from nbprof.formats.io import limits
from nbprof.formats.native.schema import SchemaError
from nbprof.model.columns import NONE, Columns, Ints
from nbprof.model.lines import LineLog
from nbprof.model.recording import Recording
from nbprof.model.trace import Trace

_LONGEST_NS = 2**63 - 1


def check_consistency(recording: Recording) -> None:
    processes = recording.processes
    _require(len(processes) > 0, "it has no process")
    for process in processes:
        for trace in (process.trace, *process.later):
            _check_trace(trace)
        shown = process.time_range
        _require(
            0 <= shown.start_ns <= shown.end_ns <= process.trace.wall_ns,
            "its range lies outside the recording",
        )
    if not recording.is_job:
        _require(len(processes) == 1, "it has several processes, but is not a job")
        return
    ranks = [process.trace.rank for process in processes]
    _require(
        ranks == sorted({rank for rank in ranks if rank is not None}),
        "its ranks are missing, repeated or out of order",
    )
    spans = {(process.trace.origin_ns, process.trace.wall_ns) for process in processes}
    _require(
        all(process.clock for process in processes) and len(spans) == 1,
        "its ranks are not on one clock",
    )


def _check_trace(trace: Trace) -> None:
    events, traced = trace.events, trace.traced
    _require(0 <= trace.wall_ns <= _LONGEST_NS, "its length is impossible")
    rows = trace.run.rows if trace.run else ()
    _require(all(row.steps > 0 <= row.total_ns for row in rows), "its pace is impossible")
    for name, spans in (("events", events), ("traced intervals", traced)):
        in_order = (spans.start_ns <= spans.end_ns).all()
        edges = (_within(times, 0, trace.wall_ns + 1) for times in (spans.start_ns, spans.end_ns))
        _require(in_order and all(edges), f"its {name} lie outside the recording or run backwards")
    _require((traced.start_ns[1:] >= traced.end_ns[:-1]).all(), "its traced intervals overlap")

    devices = [lane.device for lane in trace.lanes]
    _require(
        all(0 <= (device or 0) < limits.MOST_DEVICES for device in devices),
        "a device has an impossible number",
    )
    _require(_within(events.name, 0, len(trace.strings)), "an event has a name that does not exist")
    for name, known in (
        ("shapes", trace.strings),
        ("symbol", trace.strings),
        ("details", trace.details),
        ("place", trace.compiled.placements),
    ):
        in_range = _within(getattr(events, name), NONE, len(known))
        _require(in_range, f"an event has {name} that do not exist")
    _require(_within(events.lane, 0, len(devices)), "an event refers to a lane that does not exist")
    is_stream = np.array([device is not None for device in devices], bool)
    _require(
        np.array_equal(is_stream[events.lane], events.on_device),
        "an event is on the wrong kind of lane",
    )

    # In any other table, these columns mean what they do in the events.
    sizes = {"lane": len(trace.lanes), "name": len(trace.strings)}
    for name, table in (vars(trace) | vars(trace.memory) | vars(trace.devices)).items():
        if isinstance(table, Columns) and table is not events:
            for column in sizes.keys() & table.columns().keys():
                _require(
                    _within(getattr(table, column), NONE, sizes[column]),
                    f"its {name} refer to a row that does not exist",
                )
    models = range(len(trace.facts.models))
    _require(all(call.model in models for call in trace.facts.model_calls), "a call has no model")
    stacks = range(NONE, len(trace.line_log.stacks) if trace.line_log else 0)
    for each in trace.compiled.placements:
        is_known = all(stack in stacks for stack in (each.stack, *each.fused))
        _require(
            is_known and not trace.compiled.calls, "compiled code is on a stack that does not exist"
        )
    if trace.line_log:
        _check_line_log(trace.line_log, len(trace.lanes))


def _check_line_log(log: LineLog, lanes: int) -> None:
    stacks, runs = log.stacks, log.runs
    callers_come_first = ((stacks.parent >= NONE) & (stacks.parent < np.arange(len(stacks)))).all()
    _require(
        callers_come_first and _within(stacks.line, 0, len(log.lines)),
        "a call stack refers to a caller or a line that does not exist",
    )
    _require(
        0 <= log.main_lane < lanes
        and _within(runs.stack, 0, len(stacks))
        and _within(runs.lane, 0, lanes)
        and (np.diff(runs.lane) >= 0).all(),
        "its line log is out of order, or refers to a stack or a lane that does not exist",
    )


def _within(values: Ints, least: int, stop: int) -> bool:
    return not len(values) or (least <= int(values.min()) and int(values.max()) < stop)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise SchemaError(fault)
