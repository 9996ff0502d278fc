"""XLA's work belongs to the call that asked for it, however long it was queued."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nbprof
from nbprof.analysis.core.links import link
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from tests.support.files import load_bytes
from tests.support.made_up import line_log
from tests.support.traces import trace_of

CALLER, WORKER = 1, 2


def event(name, thread, ts, dur, **args):
    return {"ph": "X", "name": name, "pid": 1, "tid": thread, "ts": ts, "dur": dur, "args": args}


def call(line, function="f", runs=True):
    """Line n lasts from 100 n µs, and its call dispatches 20 µs into that."""
    start = 100 * line
    return [
        event(f"$a.py:{line} line_{line}", CALLER, start, 90),
        event(f"PjitFunction({function})", CALLER, start + 10, 70),
        *[event("PjRtCpuExecutable::ExecuteHelper", CALLER, start + 20, 50)] * runs,
    ]


def run(name, run_id, ts, thread=WORKER):
    return [event(name, thread, ts + i, 1, hlo_module="jit_f", run_id=run_id) for i in (0, 2)]


def lines_of_runs(*parts):
    label = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    events = [label, *(each for part in parts for each in part)]
    table = load_bytes(json.dumps({"traceEvents": events}).encode()).events
    runs = table[table.name.isin(["a", "b", "c"])]
    return {name: set(rows.line) for name, rows in runs.groupby("name", observed=True)}


@pytest.mark.parametrize("function", ["f", "jit(f)"])
def test_queued_runs_go_to_their_calls_in_order(function):
    calls = call(1, function), call(2, function), call(3, function)
    runs = run("a", "7", 400), run("b", "-8", 410), run("c", "3", 420)
    assert lines_of_runs(*calls, *runs) == {"a": {1}, "b": {2}, "c": {3}}


def test_a_call_that_is_only_traced_takes_no_run():
    calls = call(1), call(2, runs=False), call(3)
    assert lines_of_runs(*calls, run("a", 1, 400), run("b", 2, 410)) == {"a": {1}, "b": {3}}


def test_a_run_inside_its_call_can_overtake_the_queue():
    runs = run("a", 1, 400), run("b", 2, 230, CALLER), run("c", 3, 410)
    assert lines_of_runs(call(1), call(2), call(3), *runs) == {"a": {1}, "b": {2}, "c": {3}}


def test_a_missing_run_does_not_shift_the_later_ones():
    runs = run("b", 2, 295), run("c", 3, 400)
    assert lines_of_runs(call(1), call(2), call(3), *runs) == {"b": {2}, "c": {3}}


def test_without_ids_work_goes_to_the_latest_call():
    runs = run("a", None, 195), run("b", None, 400)
    assert lines_of_runs(call(1), call(2), *runs) == {"a": {1}, "b": {2}}


@pytest.mark.parametrize("delay_ns", [0, 3_000_000])
def test_kernels_keep_their_calls_behind_a_backlog(delay_ns):
    trace = trace_of(nbprof.load(Path(__file__).parents[1] / "data/h200/jax-training.xplane.pb.gz"))
    events = trace.events
    calls = events.take(events.name == trace.strings.index("PjitFunction(train)"))
    spans_us = zip(calls.start_ns // 1000, calls.end_ns // 1000, strict=True)
    log = line_log(["train()"] * 10, [NONE] * 10, [(i, *us, 1) for i, us in enumerate(spans_us)])
    log = replace(log, runs=replace(log.runs, lane=calls.lane), main_lane=int(calls.lane[0]))
    later_ns = delay_ns * events.on_device
    delayed = replace(events, start_ns=events.start_ns + later_ns, end_ns=events.end_ns + later_ns)
    stack = link(replace(trace, events=delayed, line_log=log)).stack
    kernels = events.rows(Kind.KERNEL)
    in_order = kernels[np.argsort(events.start_ns[kernels])]
    assert stack[in_order].tolist() == np.repeat(range(10), 23).tolist()
