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
from nbprof.model.markers import StepMark
from tests.support.files import load_bytes
from tests.support.made_up import line_log
from tests.support.traces import profile_from, trace_of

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


def run(name, run_id, ts, thread=WORKER, **more):
    args = {"hlo_module": "jit_f", "run_id": run_id, **more}
    return [event(name, thread, ts + i, 1, **args) for i in (0, 2)]


def profile_of(*parts):
    label = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    events = [label, *(each for part in parts for each in part)]
    return load_bytes(json.dumps({"traceEvents": events}).encode())


def lines_of_runs(*parts):
    table = profile_of(*parts).events
    runs = table[table.name.isin(["a", "b", "c"])]
    return {name: set(rows.line) for name, rows in runs.groupby("name", observed=True)}


@pytest.mark.parametrize("function", ["f", "jit(f)"])
def test_queued_runs_go_to_their_calls_in_order(function):
    calls = call(1, function), call(2, function), call(3, function)
    runs = run("a", "7", 400), run("b", "-8", 410), run("c", "3", 420)
    assert lines_of_runs(*calls, *runs) == {"a": {1}, "b": {2}, "c": {3}}


def test_two_programs_of_a_function_may_number_their_runs_alike():
    runs = run("a", 7, 195, program_id=1), run("b", 7, 295, program_id=2)
    assert lines_of_runs(call(1), call(2), *runs) == {"a": {1}, "b": {2}}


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


def backlog(calls):
    """Each call takes 90 µs, and its run 1 ms. The last line waits for them all."""
    runs = [
        event("a", WORKER, 1000 * (n + 1), 1000, hlo_module="jit_f", run_id=n) for n in range(calls)
    ]
    wait = event("$a.py:9 line_9", CALLER, 900, 1000 * calls + 100)
    return profile_of(*(call(n + 1) for n in range(calls)), runs, [wait])


def test_the_table_of_lines_charges_the_calls_and_not_the_wait():
    profile = backlog(2)
    lines = profile.lines.set_index("line")
    assert lines.cpu_ns.to_dict() == {1: 90_000, 2: 90_000, 9: 2_100_000}
    assert lines.charged_ns.to_dict() == {1: 1_090_000, 2: 1_090_000, 9: 100_000}
    assert "charged" in str(profile)


def test_a_step_lasts_until_its_queued_work_is_done():
    trace = trace_of(backlog(6))
    first_ns = int(trace.events.start_ns.min())
    marks = tuple(StepMark(first_ns + 100_000 * n + 95_000) for n in range(6))
    profile = profile_from(replace(trace, step_marks=marks))
    assert profile.steps.wall_ns.tolist()[1:] == [100_000] * 5
    assert profile.steps.elapsed_ns.tolist()[1:] == [1_000_000] * 5
    part = profile.between(first_ns + 195_000, trace.wall_ns)
    assert part.steps.elapsed_ns.tolist() == [1_000_000] * 4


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


def test_an_operation_that_a_pool_of_threads_runs_lasts_until_it_completes():
    def operation(name, thread, ts):
        return event(name, thread, ts, 1, hlo_module="jit_f", hlo_op=name, run_id=1)

    pool = 3
    spans = [operation("a", WORKER, 200), operation("b", pool, 300), operation("c", pool, 310)]
    ends = [event(f"end: {name}", pool, ts, 0) for name, ts in (("b", 301), ("a", 312), ("c", 500))]
    table = profile_of(call(1), spans, ends).events.set_index("name")
    assert table.duration_ns[["a", "b", "c"]].tolist() == [100_000, 1000, 190_000]


def test_an_executor_that_closes_its_span_late_stays_on_the_line_that_waited():
    late = event("ThunkExecutor::Execute", WORKER, 150, 900)
    table = profile_of(call(1), call(2), [late]).events
    assert table[table.name == "ThunkExecutor::Execute"].line.tolist() == [1]
