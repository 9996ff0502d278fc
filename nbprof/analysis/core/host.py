"""Classifies the host's events: waiting, loading, compiling, allocating and the rest."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nbprof.analysis.core.cold_start import SLOW_CALL_NS, cold_start_spans
from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import backward_nodes, is_named
from nbprof.analysis.core.stalls import Stalls
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import BATCHES, COLLECTIVES, PAGEABLE_COPIES, SYNCS, Role
from nbprof.model.trace import Trace

_LOOP_SPANS = (Role.PROFILER_STEP, Role.UPDATE, Role.ZERO_GRAD, *BATCHES, *COLLECTIVES)
"""Traces from before 2022 file these as operators."""
_COMPUTING = (Role.ATEN, Role.ATEN_FOREACH, Role.LIBRARY_OPERATOR, Role.FUSED_ON_CPU)

_NEARLY_ALL = 0.9
_SMALLEST_BULK_BYTES = 256 << 10
_SHORTEST_BULK_NS = 25_000
"""A copy of unknown size counts as large if it takes this long."""
_LONGEST_DISPATCH_NS = 100_000
"""An operator that takes longer by itself, and launches nothing, is computing on the CPU."""
_LONGEST_LAUNCH_NS = 100_000
"""A kernel's launch that takes longer is waiting for room in the GPU's queue."""
SHORTEST_STRETCH_NS = 500_000
"""Python code that runs for less between two calls is part of the cost of making them."""


class HostEvents:
    """Classifies the host's events, mostly as masks. Most leave out helper threads."""

    def __init__(self, trace: Trace, links: Links) -> None:
        self._trace, self._links, self._events = trace, links, trace.events
        self.launch, self.operators, self.modules = links.launch, links.operators, links.modules

    @cached_property
    def main_lane(self) -> int:
        """Find the recording thread, or in a file the one with the most forward operators."""
        operators = self._links.operators
        log = self._trace.line_log
        in_backward = operators.inherit(
            np.where(lookup(self._events.forward_thread, operators.rows) > 0, 1, NONE)
        )
        lanes = operators.lane[in_backward == NONE]
        if self._trace.provenance.framework == "TensorFlow" and operators.has(Role.JIT_CALL).any():
            lanes = operators.lane[operators.has(Role.JIT_CALL)]
        if log and (not len(lanes) or (lanes == log.main_lane).any()):
            return log.main_lane
        if not len(lanes):
            lanes = self._events.lane[~self._events.on_device]
        return int(np.bincount(lanes).argmax()) if len(lanes) else NONE

    @cached_property
    def is_driving(self) -> Mask:
        """Mark the events of the main thread, and of threads that launch or run backward."""
        events = self._events
        # XLA hands all its work to threads of its own.
        lanes = np.full(len(self._trace.lanes) + 1, self._trace.provenance.is_xla)
        lanes[self.main_lane] = True
        lanes[events.lane[self._links.launch[self._links.launch != NONE]]] = True
        lanes[events.lane[events.forward_thread > 0]] = True
        driving: Mask = lanes[events.lane]
        return driving

    def driving(self, *roles: Role) -> Mask:
        return self._events.has(*roles) & self.is_driving

    @cached_property
    def fetching(self) -> Mask:
        """Mark the requests for a batch."""
        return self.driving(*BATCHES)

    @cached_property
    def loading(self) -> Mask:
        return self.driving(*BATCHES, Role.START_WORKERS, Role.STOP_WORKERS)

    @cached_property
    def evaluating(self) -> Intervals:
        """Find the evaluation loops that a training library was seen to run."""
        return Intervals.of(self._events, self.driving(Role.EVALUATION))

    @cached_property
    def generating(self) -> Intervals:
        return Intervals.of(self._events, self.driving(Role.GENERATION))

    @cached_property
    def model_calls(self) -> Ints:
        """Find the nodes of the main thread's top-level module calls, other than transforms."""
        modules = self._links.modules
        is_top = (
            (modules.parent == NONE) & (modules.lane == self.main_lane) & (modules.rows != NONE)
        )
        return np.flatnonzero(
            is_top & ~Intervals.of(self._events, self.loading).holds(modules.start_ns)
        )

    @cached_property
    def in_model_calls(self) -> Intervals:
        calls = self.model_calls
        return Intervals.union(self.modules.start_ns[calls], self.modules.end_ns[calls])

    @cached_property
    def updating(self) -> Mask:
        return self._events.has(Role.UPDATE)

    @cached_property
    def communicating(self) -> Mask:
        """Mark gloo's collectives, which run on threads of their own."""
        return self._events.has(*COLLECTIVES) & ~self._events.on_device

    @cached_property
    def backward(self) -> Intervals:
        return Intervals.of(self._events, backward_nodes(self._trace))

    @cached_property
    def optimizing(self) -> Intervals:
        """Find the time in optimizer.step(), less any forward and backward pass in its closure."""
        steps, backward_ns = (
            Intervals.of(self._events, self.updating),
            self.backward.end_ns,
        )
        latest_ns = lookup(backward_ns, np.searchsorted(backward_ns, steps.end_ns) - 1)
        return Intervals(np.maximum(steps.start_ns, latest_ns), steps.end_ns)

    @cached_property
    def allocating(self) -> Mask:
        return self.driving(Role.ALLOCATE, Role.FREE, Role.RELEASE)

    @cached_property
    def waiting(self) -> Mask:
        """Mark the calls that return only when the GPU has caught up."""
        events, launch = self._events, self.launch
        waits = events.has(*SYNCS, Role.BLOCKING_COPY)
        # The driver can set a pageable upload's data aside, and return before the copy begins.
        is_staged = events.has(Role.PAGEABLE_UPLOAD) & (events.end_ns[launch] < events.start_ns)
        copies = launch[events.has(*PAGEABLE_COPIES) & ~is_staged]
        waits[copies[copies != NONE]] = True
        return waits & self.is_driving

    @cached_property
    def blocking(self) -> Mask:
        """Mark those, and the calls in which JAX reads an array or puts one on a device."""
        events = self._events
        of_jax = events.has(Role.ARRAY_WAIT, Role.ARRAY_UPLOAD) & events.is_a(Kind.OPERATOR)
        blocking: Mask = self.waiting | (of_jax & (events.lane == self.main_lane))
        return blocking

    @cached_property
    def stalls(self) -> Stalls:
        return Stalls.of(self._events)

    @cached_property
    def held_up(self) -> Intervals:
        """Find when calls waited for room in the GPU's queue. Older traces allow only a guess."""
        if self.stalls.are_recorded:
            return self.stalls.full_queue
        events, is_graph = self._events, self._events.has(Role.GRAPH_LAUNCH)
        is_slow = events.duration_ns > np.where(is_graph, SLOW_CALL_NS, _LONGEST_LAUNCH_NS)
        return Intervals.of(events, events.is_a(Kind.RUNTIME) & is_slow)

    @cached_property
    def copying(self) -> Mask:
        """Mark the copies that block the host."""
        return self.waiting & self._events.has(Role.BLOCKING_COPY, Role.ASYNC_COPY)

    @cached_property
    def bulk_copies(self) -> Mask:
        """Mark the large copies between the host and a GPU that block the host."""
        events, launch = self._events, self.launch
        is_large = events.size_bytes >= _SMALLEST_BULK_BYTES
        is_large |= (events.size_bytes == NONE) & (events.duration_ns >= _SHORTEST_BULK_NS)
        # ROCm does not say whether the host's memory was pinned, only whether the call blocked.
        blocks = events.has(Role.BLOCKING_COPY)[launch] & (launch != NONE)
        blocks &= events.has(Role.UPLOAD, Role.DOWNLOAD) & self._trace.provenance.calls_hip
        copies: Mask = (events.has(*PAGEABLE_COPIES) | blocks) & is_large
        return copies

    @cached_property
    def waits_for_bulk_copies(self) -> Ints:
        """Find the rows of the calls that make bulk copies, and of syncs in the same operators."""
        links = self._links
        operators, launches = links.operator[self.bulk_copies], links.launch[self.bulk_copies]
        waits = self.waiting & np.isin(links.operator, operators[operators != NONE])
        return np.union1d(np.flatnonzero(waits), launches[launches != NONE])

    @cached_property
    def dispatching(self) -> Mask:
        """Mark the calls of operators and of the GPU's runtime."""
        dispatching: Mask = self._events.is_call & self.is_driving & ~self._events.has(*_LOOP_SPANS)
        return dispatching

    @cached_property
    def in_calls(self) -> Intervals:
        return Intervals.of(self._events, self.dispatching)

    @cached_property
    def in_python(self) -> Intervals:
        return self._trace.traced.minus(self.in_calls)

    def in_long_stretch(self, time_ns: Ints) -> Mask:
        """Of these times between the host's calls, mark those that lie in a long gap."""
        calls = self.in_calls
        gap_ns = np.append(calls.start_ns, self._trace.wall_ns) - np.append(0, calls.end_ns)
        is_long: Mask = gap_ns >= SHORTEST_STRETCH_NS
        return is_long[np.searchsorted(calls.end_ns, time_ns, "right")]

    @cached_property
    def helping(self) -> Mask:
        """Mark the operators of the threads that do not drive the device."""
        return self._events.has(*_COMPUTING, Role.ATEN_BOOKKEEPING) & ~self.is_driving

    @cached_property
    def computing(self) -> Mask:
        """Mark the operators that compute on the CPU."""
        events, operators = self._events, self.operators
        computing = np.zeros(len(events), bool)
        calls = sum_by(self._links.operator[events.is_a(Kind.RUNTIME)], 1, len(operators))
        is_slow = (operators.self_ns() > _LONGEST_DISPATCH_NS) & (operators.rows != NONE)
        is_slow &= operators.has(*_COMPUTING) & (operators.subtree_sums(calls) == 0)
        computing[operators.rows[is_slow]] = True
        return computing & self.is_driving

    @cached_property
    def slow_calls(self) -> Mask:
        """Mark the slow runtime calls. A slow launch is still the cost of launching."""
        slow = self._events.is_a(Kind.RUNTIME) & (self._events.duration_ns > SLOW_CALL_NS)
        is_work = self._events.has(
            Role.LAUNCH, Role.GRAPH_LAUNCH, Role.BLOCKING_COPY, Role.ASYNC_COPY
        )
        return slow & self.is_driving & ~is_work

    @cached_property
    def starting_cold(self) -> Intervals:
        return cold_start_spans(self._trace, self._links, self.stalls)

    @cached_property
    def time_ns(self) -> Ints:
        """Find when the host began or launched each event, or NONE if that is unknown."""
        events = self._events
        launched_ns = lookup(events.start_ns, self._links.launch)
        return np.where(events.on_device, launched_ns, events.start_ns)

    @property
    def time_or_start_ns(self) -> Ints:
        """Give `time_ns`, and the start of any work whose launch is unknown."""
        return np.where(self.time_ns == NONE, self._events.start_ns, self.time_ns)

    @cached_property
    def compiled_work(self) -> Ints:
        """Find the rows of XLA's operations on the CPU, in the order in which they began."""
        events = self._events
        is_part = np.array([*(bool(each.function) for each in self._trace.details), False])
        rows = np.flatnonzero(is_part[events.details] & ~events.on_device)
        return rows[np.argsort(events.start_ns[rows], kind="stable")]

    @cached_property
    def calculating(self) -> Mask:
        """Mark the operations of JAX and TensorFlow on the CPU, but not the calls around them."""
        calculating = self._events.has(Role.LIBRARY_OPERATOR) & self._trace.provenance.is_xla
        calculating[self.compiled_work] = True
        return calculating

    @cached_property
    def calling_functions(self) -> Mask:
        """Mark the calls of the program's compiled functions, as against single operations."""
        trace, calls = self._trace, self._events.has(Role.JIT_CALL)
        if trace.provenance.framework == "TensorFlow":
            return calls
        if not trace.is_live and calls.any():
            # A file does not say which functions are JAX's own, unless one has nearly every call.
            counts = np.bincount(self._events.symbol[calls])
            if counts.max() >= _NEARLY_ALL * counts.sum():
                return calls & np.isin(self._events.symbol, counts.argmax())
        return calls & is_named(trace, self._events.symbol, trace.compiled.functions)

    @cached_property
    def compiled_work_dispatched_ns(self) -> Ints:
        return self._links.dispatched_ns[self.compiled_work]

    @cached_property
    def executing(self) -> Intervals:
        """Find when XLA was running a function on the CPU."""
        executors = np.flatnonzero(self._events.has(Role.EXECUTOR))
        return Intervals.of(self._events, np.union1d(self.compiled_work, executors))

    def dispatching_stack_at(self, time_ns: Ints) -> Ints:
        """Look up the call stack that asked for the work that XLA was doing at each time."""
        events, rows = self._events, self.compiled_work
        latest = lookup(rows, np.searchsorted(events.start_ns[rows], time_ns, "right") - 1)
        return np.where(self.executing.holds(time_ns), lookup(self._links.stack, latest), NONE)

    def stack_at(self, time_ns: Ints) -> Ints:
        """Look up the main thread's call stack at each time."""
        log = self._trace.line_log
        if log is None:
            return np.full(len(time_ns), NONE)
        runs = self.main_runs
        run = np.searchsorted(log.runs.start_ns[runs], time_ns, "right") - 1
        row = lookup(runs, run)
        stack = lookup(log.runs.stack, row)
        if log.stacks.folded_ns.any():  # A gap is then most likely more of the same hot loop.
            return stack
        return np.where(time_ns < lookup(log.runs.end_ns, row), stack, NONE)

    @cached_property
    def main_runs(self) -> Ints:
        log = self._trace.line_log
        return np.flatnonzero(log.runs.lane == self.main_lane) if log else np.zeros(0, np.intp)
