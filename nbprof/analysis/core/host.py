"""Classifies the host's events: waiting, loading, compiling, allocating and the rest."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

from nbprof.analysis.core.cold_start import SLOW_CALL_NS, cold_start_spans
from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import (
    COMPILE,
    GRAPH_LAUNCH,
    UPLOAD,
    annotated,
    backward_nodes,
    matching,
    named,
)
from nbprof.analysis.core.stalls import Stalls
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.markers import (
    CHECKPOINT_SPAN,
    EVALUATION_SPAN,
    GC_SPAN,
    GENERATION_SPAN,
    GLOO_SPAN,
    START_WORKERS_SPAN,
    STOP_WORKERS_SPAN,
)
from nbprof.model.trace import Trace

LOADER = re.compile(r"^enumerate\(Data(Loader|Pipe)\)")
OPTIMIZER_STEP = re.compile(r"^Optimizer\.step#")
PROFILER_STEP = re.compile(r"^ProfilerStep#\d+$")
_OPTIMIZER = re.compile(r"^Optimizer\.")
_ANY_RANGE = re.compile(r"^(ProfilerStep#|Optimizer\.|enumerate\(|gloo:)")
_GC = re.compile(rf"^{GC_SPAN}$")
_XLA_COMPILE = re.compile("backend_compile|PJRT_Client_Compile|^XlaCompile")
_XLA_WAIT = re.compile("block_until_ready")
_FROM_WORKERS = re.compile(r"^enumerate\(DataLoader\)#\w*MultiProcessing")
_EVALUATION = re.compile(rf"^{EVALUATION_SPAN}$|transformers/trainer\.py\(\d+\): evaluation_loop$")
_GENERATION = re.compile(rf"^{GENERATION_SPAN}$|generation/utils\.py\(\d+\): generate$")
_STOP_WORKERS = re.compile(f"^{STOP_WORKERS_SPAN}$")
_START_WORKERS = re.compile(rf"^{START_WORKERS_SPAN}$|data/dataloader\.py\(\d+\): _get_iterator$")
_CHECKPOINT = re.compile(rf"^{CHECKPOINT_SPAN}$|^torch/serialization\.py\(\d+\): save$")
_SYNCHRONIZE = re.compile(r"Synchronize|Memcpy(?!.*Async)")
_COPY_OR_LAUNCH = re.compile("Memcpy|Launch")
_COPY = re.compile("Memcpy")
_CPU_KERNEL = re.compile(r"^(?!autograd::|torch::|c10d|_c10d)\w+::|cpp_fused")
_BOOKKEEPING = re.compile(
    r"^aten::(empty\w*|as_strided|view\w*|reshape|select|slice|narrow|t|transpose|permute|expand"
    r"|(un)?squeeze|detach|alias|to|set_|resize_|(un)?flatten\w*|unbind|split\w*|record_stream)$"
)
PAGEABLE = re.compile("Pageable")
# ROCm does not say whether the host's memory was pinned, only whether the call blocked.
_ROCM_HOST_COPY = re.compile(r"\(Host -> Device|Device -> Host\)")
_ROCM_BLOCKING_CALL = re.compile("^hipMemcpy(WithStream)?$")
_ALLOCATE = re.compile(
    r"^(cuda|cu|hip)(Malloc|Free|HostAlloc|HostMalloc|Mem(Alloc|Free|Create|Map|Unmap))"
)

_SMALLEST_BULK_BYTES = 256 << 10
_SHORTEST_BULK_NS = 25_000
"""A copy of unknown size counts as large if it takes this long."""
_LONGEST_DISPATCH_NS = 100_000
"""An operator that takes longer by itself, and launches nothing, is computing on the CPU."""
_LONGEST_LAUNCH_NS = 100_000
"""A kernel's launch that takes longer is waiting for room in the GPU's queue."""
_XLA_EXECUTOR = re.compile("^ThunkExecutor::")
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

    @cached_property
    def fetching(self) -> Mask:
        """Mark the requests for a batch."""
        return annotated(self._trace, LOADER) & self.is_driving

    @cached_property
    def fetching_from_workers(self) -> Mask:
        return annotated(self._trace, _FROM_WORKERS) & self.is_driving

    @cached_property
    def starting_workers(self) -> Mask:
        return self._spans_or_frames(_START_WORKERS) & self.is_driving

    @cached_property
    def changing_workers(self) -> Mask:
        return self.starting_workers | (annotated(self._trace, _STOP_WORKERS) & self.is_driving)

    @cached_property
    def loading(self) -> Mask:
        return self.fetching | self.changing_workers

    @cached_property
    def saving(self) -> Mask:
        return self._spans_or_frames(_CHECKPOINT) & self.is_driving

    @cached_property
    def evaluating(self) -> Intervals:
        """Find the evaluation loops that a training library was seen to run."""
        return Intervals.of(self._events, self._spans_or_frames(_EVALUATION) & self.is_driving)

    @cached_property
    def generating(self) -> Intervals:
        return Intervals.of(self._events, self._spans_or_frames(_GENERATION) & self.is_driving)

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
    def updating(self) -> Mask:
        return annotated(self._trace, OPTIMIZER_STEP)

    @cached_property
    def communicating(self) -> Mask:
        """Mark gloo's collectives, which run on threads of their own."""
        return annotated(self._trace, GLOO_SPAN)

    @cached_property
    def in_optimizer(self) -> Mask:
        """Mark the spans of an optimizer's step() and zero_grad()."""
        return annotated(self._trace, _OPTIMIZER)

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
    def compiling(self) -> Mask:
        """Mark the spans of compiles, which include waiting for Inductor's workers."""
        spans = annotated(self._trace, COMPILE)
        if self._trace.provenance.is_xla:
            spans |= self._spans_or_frames(_XLA_COMPILE)
        return spans & self.is_driving

    @cached_property
    def collecting(self) -> Mask:
        return self._spans_or_frames(_GC)

    @cached_property
    def allocating(self) -> Mask:
        return named(self._trace, Kind.RUNTIME, _ALLOCATE) & self.is_driving

    @cached_property
    def waiting(self) -> Mask:
        """Mark the calls that return only when the GPU has caught up."""
        trace, events, launch = self._trace, self._events, self._links.launch
        waits = named(trace, Kind.RUNTIME, _SYNCHRONIZE)
        # The driver can set a pageable upload's data aside, and return before the copy begins.
        is_staged = named(trace, Kind.MEMCPY, UPLOAD) & (events.end_ns[launch] < events.start_ns)
        copies = launch[named(trace, Kind.MEMCPY, PAGEABLE) & ~is_staged]
        waits[copies[copies != NONE]] = True
        return waits & self.is_driving

    @cached_property
    def stalls(self) -> Stalls:
        return Stalls.of(self._trace)

    @cached_property
    def held_up(self) -> Intervals:
        """Find when calls waited for room in the GPU's queue. Older traces allow only a guess."""
        if self.stalls.are_recorded:
            return self.stalls.full_queue
        events, is_graph = self._events, named(self._trace, Kind.RUNTIME, GRAPH_LAUNCH)
        is_slow = events.duration_ns > np.where(is_graph, SLOW_CALL_NS, _LONGEST_LAUNCH_NS)
        return Intervals.of(events, events.is_a(Kind.RUNTIME) & is_slow)

    @cached_property
    def waiting_for_arrays(self) -> Mask:
        """Mark JAX's waits, which make no call into the GPU's runtime."""
        return named(self._trace, Kind.PYTHON, _XLA_WAIT)

    @cached_property
    def copying(self) -> Mask:
        """Mark the copies that block the host."""
        return self.waiting & named(self._trace, Kind.RUNTIME, _COPY)

    @cached_property
    def bulk_copies(self) -> Mask:
        """Mark the large copies between the host and a GPU that block the host."""
        trace, events, launch = self._trace, self._events, self._links.launch
        is_large = events.size_bytes >= _SMALLEST_BULK_BYTES
        is_large |= (events.size_bytes == NONE) & (events.duration_ns >= _SHORTEST_BULK_NS)
        blocks = named(trace, Kind.RUNTIME, _ROCM_BLOCKING_CALL)[launch] & (launch != NONE)
        blocks &= named(trace, Kind.MEMCPY, _ROCM_HOST_COPY)
        copies: Mask = (named(trace, Kind.MEMCPY, PAGEABLE) | blocks) & is_large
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
        dispatching: Mask = (
            self._events.is_call & self.is_driving & ~annotated(self._trace, _ANY_RANGE)
        )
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
        return named(self._trace, Kind.OPERATOR, _CPU_KERNEL) & ~self.is_driving

    @cached_property
    def computing(self) -> Mask:
        """Mark the operators that compute on the CPU."""
        trace, events, operators = self._trace, self._events, self._links.operators
        computing = np.zeros(len(events), bool)
        if trace.provenance.is_xla:  # Its spans on the host are only those of its runtime.
            return computing
        calls = sum_by(self._links.operator[events.is_a(Kind.RUNTIME)], 1, len(operators))
        is_slow = (operators.self_ns() > _LONGEST_DISPATCH_NS) & (operators.rows != NONE)
        nodes = np.flatnonzero(is_slow & (operators.subtree_sums(calls) == 0))
        names = operators.name[nodes]
        is_kernel = matching(trace, names, _CPU_KERNEL) & ~matching(trace, names, _BOOKKEEPING)
        computing[operators.rows[nodes[is_kernel]]] = True
        return computing & self.is_driving

    @cached_property
    def slow_calls(self) -> Mask:
        """Mark the slow runtime calls. A slow launch is still the cost of launching."""
        slow = self._events.is_a(Kind.RUNTIME) & (self._events.duration_ns > SLOW_CALL_NS)
        return slow & self.is_driving & ~named(self._trace, Kind.RUNTIME, _COPY_OR_LAUNCH)

    @cached_property
    def starting_cold(self) -> Intervals:
        return cold_start_spans(self._trace, self._links, self.stalls)

    def _spans_or_frames(self, pattern: re.Pattern[str]) -> Mask:
        return annotated(self._trace, pattern) | named(self._trace, Kind.PYTHON, pattern)

    @cached_property
    def time_ns(self) -> Ints:
        """Find when the host began or launched each event, or NONE if that is unknown."""
        events = self._events
        launched_ns = lookup(events.start_ns, self._links.launch)
        return np.where(events.on_device, launched_ns, events.start_ns)

    @cached_property
    def compiled_work(self) -> Ints:
        """Find the rows of XLA's operations on the CPU, in the order in which they began."""
        events = self._events
        is_part = np.array([*(bool(each.function) for each in self._trace.details), False])
        rows = np.flatnonzero(is_part[events.details] & ~events.on_device)
        return rows[np.argsort(events.start_ns[rows], kind="stable")]

    @cached_property
    def compiled_work_dispatched_ns(self) -> Ints:
        return self._links.dispatched_ns[self.compiled_work]

    def dispatching_stack_at(self, time_ns: Ints) -> Ints:
        """Look up the call stack that asked for the work that XLA was doing at each time."""
        events, rows = self._events, self.compiled_work
        latest = lookup(rows, np.searchsorted(events.start_ns[rows], time_ns, "right") - 1)
        executing = Intervals.of(events, named(self._trace, Kind.OPERATOR, _XLA_EXECUTOR))
        is_running = Intervals.of(events, rows).holds(time_ns) | executing.holds(time_ns)
        return np.where(is_running, lookup(self._links.stack, latest), NONE)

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
