"""What the host's events mean: waits, loading, compiling, allocating and the rest."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

from nbprof.analysis.devices import covered
from nbprof.analysis.links import Links
from nbprof.analysis.names import named
from nbprof.analysis.trees import lookup, sum_by
from nbprof.model.events import NONE, Ints, Kind, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.markers import COMPILE_SPAN_PREFIX, GC_SPAN, GLOO_SPAN, JAX_COMPILE_SPAN_PREFIX
from nbprof.model.trace import Trace

LOADER = re.compile(r"^enumerate\(Data(Loader|Pipe)\)")
OPTIMIZER_STEP = re.compile(r"^Optimizer\.step#")
PROFILER_STEP = re.compile(r"^ProfilerStep#\d+$")
_ANY_RANGE = re.compile(r"^(ProfilerStep#|Optimizer\.|enumerate\(|gloo:)")
_COMPILE = re.compile(
    rf"^({re.escape(COMPILE_SPAN_PREFIX)}|{re.escape(JAX_COMPILE_SPAN_PREFIX)})|\(dynamo_timed\)$"
)
_GC = re.compile(rf"^{GC_SPAN}$")
_SYNCHRONIZE = re.compile(r"Synchronize|Memcpy(WithStream|[DH]to[DH])?(_v\d+)?$")
_BLOCKING_COPY = re.compile("Pageable")
_ALLOCATE = re.compile(
    r"^(cuda|cu|hip)(Malloc|Free|HostAlloc|HostMalloc|Mem(Alloc|Free|Create|Map|Unmap))"
)

_LONGEST_CALL_NS = 1_000_000
"""A runtime call that takes longer is loading a library or waiting, not launching."""
_LONGEST_DISPATCH_NS = 200_000
"""An operator that takes longer and launches nothing is computing on the CPU."""


class Host:
    """Masks over the events. Only threads that drive the work count, not watchdogs or pinners."""

    def __init__(self, trace: Trace, links: Links) -> None:
        self._trace, self._links, self._events = trace, links, trace.events
        self.launch = links.launch

    @cached_property
    def main_lane(self) -> int:
        """The recording thread, or in a file the one with the most forward operators."""
        operators = self._links.operators
        log = self._trace.line_log
        in_backward = operators.inherit(
            np.where(self._events.forward_thread[operators.rows] > 0, 1, NONE)
        )
        lanes = operators.lane[in_backward == NONE]
        if log and (not len(lanes) or (lanes == log.main_lane).any()):
            return log.main_lane
        if not len(lanes):
            lanes = self._events.lane[~self._events.on_device]
        return int(np.bincount(lanes).argmax()) if len(lanes) else NONE

    @cached_property
    def is_driving(self) -> Mask:
        events = self._events
        # XLA hands all its work to threads of its own.
        lanes = np.full(len(self._trace.lanes) + 1, self._trace.framework == "XLA")
        lanes[self.main_lane] = True
        lanes[events.lane[self._links.launch[self._links.launch != NONE]]] = True
        lanes[events.lane[events.forward_thread > 0]] = True
        driving: Mask = lanes[events.lane]
        return driving

    def ranges(self, pattern: re.Pattern[str]) -> Mask:
        """Annotations by name. Traces from before 2022 file them as operators."""
        trace = self._trace
        return named(trace, Kind.ANNOTATION, pattern) | named(trace, Kind.OPERATOR, pattern)

    @cached_property
    def loading(self) -> Mask:
        return self.ranges(LOADER) & self.is_driving

    @cached_property
    def communicating(self) -> Mask:
        """gloo's collectives, which run on threads of their own."""
        return self.ranges(GLOO_SPAN)

    @cached_property
    def backward(self) -> Intervals:
        return covered(self._events, self._events.forward_thread > 0)

    @cached_property
    def optimizing(self) -> Intervals:
        """After the closure, in which Lightning runs the forward and backward passes."""
        steps, backward_ns = (
            covered(self._events, self.ranges(OPTIMIZER_STEP)),
            self.backward.end_ns,
        )
        latest_ns = lookup(backward_ns, np.searchsorted(backward_ns, steps.end_ns) - 1)
        return Intervals(np.maximum(steps.start_ns, latest_ns), steps.end_ns)

    @cached_property
    def compiling(self) -> Mask:
        """Waiting for Inductor's workers happens inside these spans."""
        return self.ranges(_COMPILE) & self.is_driving

    @cached_property
    def collecting(self) -> Mask:
        return self.ranges(_GC) | named(self._trace, Kind.PYTHON, _GC)

    @cached_property
    def allocating(self) -> Mask:
        return named(self._trace, Kind.RUNTIME, _ALLOCATE) & self.is_driving

    @cached_property
    def waiting(self) -> Mask:
        """Calls that return only when the GPU has caught up."""
        waits = named(self._trace, Kind.RUNTIME, _SYNCHRONIZE)
        copies = self._links.launch[named(self._trace, Kind.MEMCPY, _BLOCKING_COPY)]
        waits[copies[copies != NONE]] = True
        return waits & self.is_driving

    @cached_property
    def dispatching(self) -> Mask:
        kind = self._events.kind
        is_call = (kind == Kind.OPERATOR) | (kind == Kind.RUNTIME)
        dispatching: Mask = is_call & self.is_driving & ~self.ranges(_ANY_RANGE)
        return dispatching

    @cached_property
    def busy_otherwise(self) -> Mask:
        events, operators = self._events, self._links.operators
        duration_ns = events.duration_ns
        busy: Mask = (events.kind == Kind.RUNTIME) & (duration_ns > _LONGEST_CALL_NS)
        calls = sum_by(self._links.operator[events.kind == Kind.RUNTIME], 1, len(operators))
        computes = (operators.subtree_sums(calls) == 0) & (
            operators.duration_ns > _LONGEST_DISPATCH_NS
        )
        busy[operators.rows[computes]] = True
        return busy & self.dispatching

    @cached_property
    def time_ns(self) -> Ints:
        """For each event, when the host began it or launched it. NONE if that is unknown."""
        events = self._events
        launched_ns = lookup(events.start_ns, self._links.launch)
        return np.where(events.on_device, launched_ns, events.start_ns)

    def stack_at(self, time_ns: Ints) -> Ints:
        """The main thread's call stack at each time."""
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
