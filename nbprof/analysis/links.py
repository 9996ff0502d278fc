"""What caused each event: its launch, operator, module, source line and forward operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.nesting import Nesting, latest_started
from nbprof.analysis.trees import lookup
from nbprof.model.events import NONE, Events, Ints, Kind
from nbprof.model.launches import last_match, launch_rows
from nbprof.model.lines import LineLog
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class Links:
    """Each array has one entry for each event, and NONE where there is no answer."""

    operators: Nesting
    modules: Nesting
    launch: Ints
    """For device work, the row of the runtime call that launched it."""
    operator: Ints
    """The innermost node of `operators`. An operator's is itself."""
    module: Ints
    """The innermost node of `modules`. A module's is itself."""
    stack: Ints
    """The call stack in the line log."""
    forward: Ints
    """For backward work, the row of the forward operator that made it necessary."""


def link(trace: Trace) -> Links:
    events = trace.events
    launch = launch_rows(events)
    # Device work happens, for the host, where it was launched. Midpoints tolerate the small
    # difference between the profiler's clock and the line log's.
    host_row = np.where(events.on_device, launch, np.arange(len(events)))
    lane = lookup(events.lane, host_row)
    time_ns = lookup(events.start_ns + events.duration_ns // 2, host_row)

    operators, modules = Nesting(events, Kind.OPERATOR), Nesting(events, Kind.MODULE)
    launches_or_is_launched = (events.kind == Kind.RUNTIME) | events.on_device
    operator = _enclosing(operators, np.where(launches_or_is_launched, lane, NONE), time_ns)
    return Links(
        operators=operators,
        modules=modules,
        launch=launch,
        operator=operator,
        module=_enclosing(modules, lane, time_ns),
        stack=stacks_at(trace.line_log, lane, time_ns),
        forward=lookup(_forward_rows(events, operators), operator),
    )


def _enclosing(nesting: Nesting, lane: Ints, time_ns: Ints) -> Ints:
    node = nesting.innermost(lane, time_ns)
    node[nesting.rows] = np.arange(len(nesting))
    return node


def stacks_at(log: LineLog | None, lane: Ints, time_ns: Ints) -> Ints:
    if log is None:
        return np.full(len(lane), NONE)
    runs = log.runs

    def running(lane: Ints, time_ns: Ints) -> Ints:
        run = latest_started(runs.lane, runs.start_ns, lane, time_ns)
        return np.where(time_ns <= lookup(runs.end_ns, run), lookup(runs.stack, run), NONE)

    stack = running(lane, time_ns)
    # Autograd's thread has no lines: it works for the line that called backward().
    helpers = np.flatnonzero((stack == NONE) & (lane != NONE) & (lane != log.main_lane))
    stack[helpers] = running(np.full(len(helpers), log.main_lane), time_ns[helpers])
    return stack


def _forward_rows(events: Events, operators: Nesting) -> Ints:
    """For each operator within a backward node, the row of that node's forward operator."""
    sequence = events.sequence[operators.rows]
    forward_thread = events.forward_thread[operators.rows]
    is_forward = (sequence != NONE) & (forward_thread <= 0)
    forward = np.full(len(operators), NONE)
    for thread in np.unique(forward_thread[forward_thread > 0]):
        backward = np.flatnonzero((forward_thread == thread) & (sequence != NONE))
        # Each thread numbers its own operators, and the trace does not say which lane a
        # framework thread is: take the lane that explains the most. Operators only peek at the
        # number until one uses it up, so the last one to bear it made the node.
        explained = 0
        for lane in np.unique(operators.lane[is_forward]):
            candidates = np.flatnonzero(is_forward & (operators.lane == lane))
            matched = lookup(candidates, last_match(sequence[candidates], sequence[backward]))
            if (count := int((matched != NONE).sum())) > explained:
                explained, forward[backward] = count, lookup(operators.rows, matched)
    return operators.inherit(forward)
