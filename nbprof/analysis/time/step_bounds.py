"""Finding where each step of a loop begins and ends on the host."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import is_named
from nbprof.analysis.time.generation import Tokens
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace
from nbprof.steps import Sign, StepCounter

_Signs: TypeAlias = list[tuple[int, int, int]]


class StepBounds(NamedTuple):
    """When the steps were, and the sign that told them. Stated steps and tokens have none."""

    spans: Intervals
    basis: Sign | None = None


def step_bounds(trace: Trace, host: HostEvents, tokens: Tokens) -> StepBounds:
    """Count the steps from the signs that were logged live, or else from those in the events.

    Steps that a profiler states, and generated tokens, come before batches and calls of a model.
    """
    marks: _Signs = [(mark.time_ns, Sign.MARK, 0) for mark in trace.step_marks]
    steps = _counted(trace, host, trace.step_signs.rows() or marks)
    if steps.basis in (Sign.MARK, Sign.UPDATE):
        return steps
    if len(stated := _stated_steps(trace)):
        return StepBounds(stated)
    if steps.basis is None or host.updating.any():  # Updates that the hook could not see.
        steps = _counted(trace, host, _signs_in_events(trace, host))
    if steps.basis is not Sign.UPDATE and len(tokens):
        return StepBounds(Intervals(tokens.start_ns, tokens.end_ns))
    return steps


def _counted(trace: Trace, host: HostEvents, signs: _Signs) -> StepBounds:
    """Run the counter, and cut its steps to the traced time. With no steps there is no basis."""
    first_ns = int(trace.traced.start_ns[0]) if len(trace.traced) else trace.wall_ns
    counter = StepCounter(signs)
    if counter.basis is Sign.BATCH:
        counter = StepCounter(_used_by_operators(trace, host, signs, first_ns))
    bounds_ns = np.array(counter.bounds_ns(), np.int64).reshape(-1, 2).clip(first_ns, trace.wall_ns)
    start_ns, end_ns = bounds_ns[bounds_ns[:, 1] > first_ns].T
    return StepBounds(Intervals(start_ns, end_ns), counter.basis if len(end_ns) else None)


def _used_by_operators(
    trace: Trace, host: HostEvents, signs: _Signs, first_ns: int
) -> Iterator[tuple[int, int, int]]:
    """Let a batch count as used only if an operator ran for it. The last ends with the work."""
    work_ns = np.sort(trace.events.start_ns[host.dispatching])
    came_ns = first_ns
    for time_ns, sign, source in signs:
        if sign == Sign.BATCH:
            came_ns = time_ns
        if sign != Sign.BATCH_USED or work_ns.searchsorted(came_ns) < work_ns.searchsorted(time_ns):
            yield time_ns, sign, source
    if first_ns < came_ns <= work_ns.max(initial=NONE):
        yield int(trace.events.end_ns[host.dispatching].max()), Sign.BATCH_USED, 0


def _stated_steps(trace: Trace) -> Intervals:
    """Find the steps that the program marked for the framework's own profiler."""
    events = trace.events
    marked = np.flatnonzero(events.has(Role.PROFILER_STEP))
    marked = marked[np.argsort(events.start_ns[marked], kind="stable")]
    marked = marked[np.sort(np.unique(events.name[marked], return_index=True)[1])]
    if not len(marked):  # JAX's are annotations that have a number.
        is_step = np.array([*(each.step is not None for each in trace.details), False])
        if len(spans := Intervals.of(events, is_step[events.details])):
            return spans
    return Intervals(events.start_ns[marked], events.end_ns[marked])


def _signs_in_events(trace: Trace, host: HostEvents) -> _Signs:
    def rows(time_ns: Ints, sign: Sign, source: Ints | int = 0) -> _Signs:
        sources = np.broadcast_to(source, len(time_ns)).tolist()
        return [(t, sign, each) for t, each in zip(time_ns.tolist(), sources, strict=True)]

    updated_ns, optimizers = _updates(trace, host)
    fetches = Intervals.of(trace.events, host.fetching & (trace.events.lane == host.main_lane))
    calls = trace.events.take(
        np.append(host.modules.rows[host.model_calls], _calls_of_functions(trace, host))
    )
    signs = [  # Those at one time keep this order.
        *rows(host.backward.end_ns[:1], Sign.BACKWARD),
        *rows(updated_ns, Sign.UPDATE, optimizers),
        *rows(calls.end_ns, Sign.RETURN, calls.name),
        *rows(fetches.start_ns, Sign.BATCH_USED),
        *rows(fetches.start_ns, Sign.FETCH),
        *rows(fetches.end_ns[gave_a_batch(trace, host, fetches)], Sign.BATCH),
        *rows(calls.start_ns, Sign.CALL, calls.name),
    ]
    return sorted(signs, key=itemgetter(0))


def _calls_of_functions(trace: Trace, host: HostEvents) -> Ints:
    """Find the loop's calls of compiled functions, or only of those that train if it has such."""
    operators = host.operators
    rows = operators.rows[(operators.parent == NONE) & (operators.lane == host.main_lane)]
    rows = np.compress(np.append(host.calling_functions, False)[rows], rows)
    training = {
        d.function.rstrip("_") for d in trace.details if d.function and d.phase == "backward"
    }
    trains = is_named(trace, trace.events.symbol[rows], training)
    return np.compress(trains, rows) if trains.sum() > 1 else rows


def _updates(trace: Trace, host: HostEvents) -> tuple[Ints, Ints]:
    """Find when each update ended, and its optimizer, which a file tells only by its class."""
    events = trace.events
    rows = np.flatnonzero(host.updating & host.is_driving)
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
    is_hook = host.backward.holds(events.start_ns[rows])
    if is_hook.any():  # All that one backward pass updates is one update.
        passes = backward_passes(trace, host)
        end_ns = passes.end_ns[np.unique(passes.index_at(events.start_ns[rows[is_hook]]))]
        return end_ns, np.zeros(len(end_ns), np.int64)
    # By thread: a union over threads would merge the steps of concurrent optimizers.
    rows = rows[events.lane[rows] == host.main_lane]
    spans = Intervals.of(events, rows)
    return spans.end_ns, events.name[rows[np.searchsorted(events.start_ns[rows], spans.start_ns)]]


def backward_passes(trace: Trace, host: HostEvents) -> Intervals:
    """Join the backward nodes that no forward operator separates."""
    events, nodes = trace.events, host.backward
    is_own = events.is_a(Kind.OPERATOR) & host.is_driving
    starts_ns = np.sort(events.start_ns[is_own & (events.sequence != NONE)])
    forward_before = np.searchsorted(starts_ns[~nodes.holds(starts_ns)], nodes.start_ns)
    opens = np.diff(forward_before, prepend=NONE) != 0
    return Intervals(nodes.start_ns[opens], nodes.end_ns[np.roll(opens, -1)])


def gave_a_batch(trace: Trace, host: HostEvents, calls: Intervals) -> Mask:
    """Rule out each epoch's last loader call, which builds no tensor or is followed by no work."""
    work_ns = np.sort(trace.events.start_ns[host.dispatching]) if len(calls) else calls.start_ns
    edges_ns = calls.start_ns, calls.end_ns, np.append(calls.start_ns, trace.wall_ns)[1:]
    inside, after = np.diff([np.searchsorted(work_ns, each) for each in edges_ns], axis=0) > 0
    is_batch: Mask = inside if inside.any() else after
    return is_batch
