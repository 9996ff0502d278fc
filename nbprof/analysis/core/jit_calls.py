"""Finding the call of a jitted function that asked for each piece of XLA's work."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nbprof.analysis.core.nesting import Nesting
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.events import Events, Kind
from nbprof.model.roles import Role
from nbprof.model.trace import Trace


def dispatching_rows(trace: Trace, host_row: Ints) -> Ints:
    """For each of XLA's operations, find the span in which its call handed it over, or NONE.

    `host_row` has each kernel's launch, and each other event's own row.
    """
    events = trace.events
    calls = Nesting(events, Kind.OPERATOR, events.has(Role.JIT_CALL))
    dispatch = _dispatches(trace, calls)
    ids: dict[str, int] = defaultdict(lambda: len(ids))
    of_details = [ids[d.function.rstrip("_")] if d.function else NONE for d in trace.details]
    function = lookup(np.array(of_details, np.int64), events.details)
    programs = [each.program_id or 0 for each in trace.details]
    # Two programs of one function, such as for two types, can number their runs alike.
    run_key = np.column_stack(
        [lookup(np.array(programs, np.int64), events.details), events.external_id]
    )
    called = np.array([ids.get(text, NONE) for text in trace.strings])
    called = np.where(dispatch == NONE, NONE, called[events.symbol[calls.rows]])

    work = np.flatnonzero((function != NONE) & (host_row != NONE))
    work = work[np.argsort(events.start_ns[host_row[work]], kind="stable")]
    found = np.full(len(events), NONE)
    for each in np.unique(called[called != NONE]):
        rows, own = work[function[work] == each], np.flatnonzero(called == each)
        own = own[np.argsort(events.start_ns[dispatch[own]], kind="stable")]
        began_ns = events.start_ns[host_row[rows]]
        # A kernel is launched during its call, however much later it runs.
        call = lookup(own, np.searchsorted(events.start_ns[dispatch[own]], began_ns, "right") - 1)
        queued = ~events.on_device[rows] & (events.external_id[rows] != NONE)
        call[queued] = _calls_of_runs(events, rows[queued], run_key, calls, own, dispatch)
        found[rows] = lookup(dispatch, call)
    return found


def _dispatches(trace: Trace, calls: Nesting) -> Ints:
    """Find the row in which each call ran its program, or NONE if it was only traced.

    A call inside another jitted function, or under `jax.grad`, runs nothing itself. If the trace
    does not show that, every call counts.
    """
    events = trace.events
    rows = np.flatnonzero(events.has(Role.DISPATCH))
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
    nodes, first = np.unique(
        calls.innermost(events.lane[rows], events.start_ns[rows]), return_index=True
    )
    dispatch = np.full(len(calls), NONE)
    dispatch[nodes[nodes != NONE]] = rows[first[nodes != NONE]]
    return calls.rows if (nodes == NONE).all() else dispatch


def _calls_of_runs(
    events: Events, rows: Ints, run_key: Ints, calls: Nesting, own: Ints, dispatch: Ints
) -> Ints:
    """Find the call behind each of a function's operations on the CPU.

    Both those `rows` and the function's `own` calls must be in time order.
    """
    _, first, run = np.unique(run_key[rows], axis=0, return_index=True, return_inverse=True)
    began_ns = events.start_ns[rows[first]]
    # A small program runs inside its call, ahead of any that are queued.
    call = calls.innermost(events.lane[rows[first]], began_ns)
    queued = np.flatnonzero(call == NONE)
    queued = queued[np.argsort(first[queued])]
    own = own[~np.isin(own, call)]
    # The others run in the order of their calls. Each takes the latest call that leaves one for
    # every later run, so a call or a run that is missing from the trace shifts few others.
    latest = np.searchsorted(events.start_ns[dispatch[own]], began_ns[queued], "right") - 1
    place = np.arange(len(queued))
    chosen = np.minimum.accumulate((latest - place)[::-1])[::-1] + place
    call[queued] = lookup(own, chosen.clip(min=NONE))
    return call[run]
