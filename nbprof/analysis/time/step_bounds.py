"""Finding where each step of a loop begins and ends on the host."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.host import PROFILER_STEP, HostEvents
from nbprof.analysis.core.names import annotated
from nbprof.analysis.time.generation import Tokens
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace
from nbprof.steps import StepCounter


def step_bounds(trace: Trace, host: HostEvents, tokens: Tokens) -> tuple[Ints, Ints]:
    """Find the steps' starts and ends.

    They come from the first available of: nbprof.step(), the profiler's steps, optimizer updates,
    generated tokens, batches, and calls of a model.
    """
    events = trace.events
    if marks := trace.step_marks or trace.update_marks:
        return _ending_at(trace, np.array([mark.time_ns for mark in marks]))
    marked = np.flatnonzero(annotated(trace, PROFILER_STEP))
    marked = marked[np.argsort(events.start_ns[marked], kind="stable")]
    marked = marked[np.sort(np.unique(events.name[marked], return_index=True)[1])]
    if not len(marked) and trace.provenance.is_xla:
        is_step = np.array([*(each.step is not None for each in trace.details), False])
        if len(spans := Intervals.of(events, is_step[events.details])):
            return spans.start_ns, spans.end_ns
    if len(marked):
        return events.start_ns[marked], events.end_ns[marked]
    batches = Intervals.of(events, host.fetching & (events.lane == host.main_lane))
    end_ns, optimizers = _updates(trace, host)
    if not len(end_ns) and len(tokens):
        return tokens.start_ns, tokens.end_ns
    if not len(end_ns):
        return _batches(trace, host, batches) if len(batches) else _model_calls(trace, host)
    counter, batches_before = StepCounter(), np.searchsorted(batches.start_ns, end_ns)
    for optimizer, new_batches in zip(
        optimizers.tolist(), np.diff(batches_before, prepend=0), strict=True
    ):
        if new_batches:
            counter.begin_batch()
        counter.update(optimizer)
    return _ending_at(trace, end_ns[np.array(counter.ends_since(0)) - 1])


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


def _ending_at(trace: Trace, end_ns: Ints) -> tuple[Ints, Ints]:
    """Make steps that end at these times. The first begins with the trace, set-up included."""
    first_ns = trace.traced.start_ns[:1]
    end_ns = end_ns[end_ns > first_ns[0]] if len(first_ns) else end_ns[:0]
    return np.concatenate([first_ns, end_ns])[:-1], end_ns


def _model_calls(trace: Trace, host: HostEvents) -> tuple[Ints, Ints]:
    """Make a step of each call of the costliest top-level module that was called again."""
    modules, nodes = host.modules, host.model_calls
    repeated = nodes[np.bincount(modules.name[nodes])[modules.name[nodes]] > 1]
    if not len(repeated) or len(host.backward):
        return nodes[:0], nodes[:0]
    model = np.bincount(modules.name[repeated], modules.duration_ns[repeated]).argmax()
    calls = repeated[modules.name[repeated] == model]
    start_ns, end_ns = modules.start_ns[calls], modules.end_ns[calls]
    # What follows the last call counts only for as long as it did after the others.
    last_ns = end_ns[-1] + int(np.median(start_ns[1:] - end_ns[:-1]))
    return start_ns, np.append(start_ns[1:], min(last_ns, trace.wall_ns))


def _batches(trace: Trace, host: HostEvents, calls: Intervals) -> tuple[Ints, Ints]:
    """Make a step of each batch and the work after it."""
    last_ns = trace.events.end_ns[host.dispatching].max(initial=0)
    end_ns = np.append(calls.start_ns, last_ns)[1:].clip(min=calls.end_ns)
    is_batch, is_used = gave_a_batch(trace, host, calls), _work_around(trace, host, calls)[1]
    # Batches that are fetched together, as by zip(), make one step.
    opens = is_batch & ~np.append(False, is_batch & ~is_used)[:-1]
    start_ns = np.maximum.accumulate(np.where(opens, calls.start_ns, 0))
    return start_ns[is_batch & is_used], end_ns[is_batch & is_used]


def gave_a_batch(trace: Trace, host: HostEvents, calls: Intervals) -> Mask:
    """Rule out each epoch's last loader call, which builds no tensor or is followed by no work."""
    inside, after = _work_around(trace, host, calls)
    return inside if inside.any() else after


def _work_around(trace: Trace, host: HostEvents, calls: Intervals) -> tuple[Mask, Mask]:
    """Mark the calls that have work inside them, and those that have some before the next."""
    work_ns = np.sort(trace.events.start_ns[host.dispatching]) if len(calls) else calls.start_ns
    edges_ns = calls.start_ns, calls.end_ns, np.append(calls.start_ns, trace.wall_ns)[1:]
    inside, after = np.diff([np.searchsorted(work_ns, each) for each in edges_ns], axis=0) > 0
    return inside, after
