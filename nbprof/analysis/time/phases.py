"""Dividing the host's time into phases, which explain a loop that lives inside a library."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbprof.analysis.core.figures import Name, Total
from nbprof.analysis.core.host import SHORTEST_STRETCH_NS, HostEvents
from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import aten, is_named, operators_named
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.generation import Tokens
from nbprof.analysis.time.step_bounds import backward_passes
from nbprof.analysis.time.steps import LAYER, StepRow, spans_on_host
from nbprof.model.columns import NONE, Ints, Mask, distinct_rows, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import ATEN_OPERATORS, UPLOADS, Role
from nbprof.model.trace import Trace

PHASES = (
    "compile",
    "checkpoint",
    "evaluation",
    "recompute",
    "backward",
    "optimizer",
    "data",
    "prefill",
    "decode",
    "forward",
    "other",
)
"""Where two overlap, the earlier has the time."""
_COPY = aten("copy_ to _to_copy _foreach_copy_")


@dataclass(frozen=True)
class PhaseRow:
    name: Name
    wall_ns: Total
    """On the host."""
    gpu_ns: Total
    """The work that it launched, whenever that ran."""
    elapsed_ns: Total
    """The time in which its GPU work ran, or in which the GPU was idle and the host was in it."""

    @property
    def order(self) -> int:
        return -self.elapsed_ns


class Phases:
    def __init__(
        self, trace: Trace, links: Links, host: HostEvents, steps: Sequence[StepRow], tokens: Tokens
    ) -> None:
        self._trace, self._links, self._host = trace, links, host
        events = trace.events
        backward = Intervals.joined([backward_passes(trace, host), self._stated("backward")])
        optimizer = Intervals.joined(
            [
                host.optimizing,
                Intervals.of(events, events.has(Role.ZERO_GRAD)),
                self._stated("optimizer"),
            ]
        )
        spans = (
            Intervals.of(events, host.driving(Role.COMPILE)),
            Intervals.of(events, host.driving(Role.CHECKPOINT)),
            host.evaluating or self._evaluations(steps),
            self._recomputations(),
            backward,
            optimizer,
            Intervals.joined([Intervals.of(events, host.loading), self._uploads()]),
            Intervals.of(tokens, tokens.is_first),
            Intervals.of(tokens, ~tokens.is_first),
            self._forward(),
            trace.traced,
        )
        self.spans: list[Intervals] = []
        rest = trace.traced
        for each in spans:
            self.spans.append(rest.intersection(each))
            rest = rest.minus(each)

    def at(self, time_ns: Ints) -> Ints:
        """Find the phase at each time, as an index into PHASES."""
        phase = np.full(len(time_ns), len(PHASES) - 1)
        for index, spans in enumerate(self.spans[:-1]):
            if len(spans):
                phase[spans.holds(time_ns)] = index
        return phase

    @cached_property
    def _of_event(self) -> Ints:
        launched_in, stated = self.at(self._host.time_ns), self._stated_of_event
        is_known = (stated != NONE) & (launched_in != PHASES.index("evaluation"))
        return np.where(is_known, stated, launched_in).astype(np.int8)

    @cached_property
    def _stated_of_event(self) -> Ints:
        """The paths of XLA's and TensorFlow's operations tell their phase."""
        phases = [PHASES.index(each.phase) if each.phase else NONE for each in self._trace.details]
        return lookup(np.array(phases, np.int8), self._trace.events.details)

    def _stated(self, phase: str) -> Intervals:
        events = self._trace.events
        return Intervals.of(
            events, (self._stated_of_event == PHASES.index(phase)) & ~events.on_device
        )

    def cut(self, part: Trace, kept: Mask) -> Phases:
        """Keep a range's part. Its work keeps the phase that launched it, even from outside."""
        phases, offset_ns = copy.copy(self), self._trace.origin_ns - part.origin_ns
        phases._trace, phases._of_event = part, self._of_event[kept]
        phases.spans = [each.shifted(offset_ns).intersection(part.traced) for each in self.spans]
        return phases

    def rows(self, account: Account, devices: int) -> list[PhaseRow]:
        events = self._trace.events
        work, size = events.on_device, len(PHASES)
        gpu_ns = sum_by(self._of_event[work], events.duration_ns[work], size)
        busy, idle = account.take(account.work != NONE), account.take(account.work == NONE)
        busy_ns = sum_by(self._of_event[busy.work], busy.duration_ns, size)
        rows = []
        for index, (name, spans) in enumerate(zip(PHASES, self.spans, strict=True)):
            idle_ns = spans.covered_within(idle.start_ns, idle.end_ns).sum() if len(spans) else 0
            rows.append(
                PhaseRow(
                    name,
                    spans.total_ns,
                    int(gpu_ns[index]),
                    int(busy_ns[index] + idle_ns) // devices,
                )
            )
        return [row for row in rows if row.wall_ns or row.gpu_ns]

    def _recomputations(self) -> Intervals:
        """Cover what each backward node runs again, from its first such operator to its last."""
        operators, is_again = self._links.operators, self._links.is_recomputed
        nodes = np.flatnonzero(is_again & ~is_again[operators.parent])
        end_ns = np.zeros(len(operators), np.int64)
        np.maximum.at(end_ns, operators.parent[nodes], operators.end_ns[nodes])
        return Intervals.union(operators.start_ns[nodes], end_ns[operators.parent[nodes]])

    def _joined(self, nodes: Ints) -> Intervals:
        """Cover these operators, and the short stretches of Python between consecutive ones."""
        operators = self._links.operators
        spans = Intervals.union(operators.start_ns[nodes], operators.end_ns[nodes])
        is_short = spans.start_ns[1:] - spans.end_ns[:-1] < SHORTEST_STRETCH_NS
        gaps = Intervals(spans.end_ns[:-1], spans.start_ns[1:]).take(is_short)
        return Intervals.joined([spans, gaps])

    def _forward(self) -> Intervals:
        """Find the module calls and the other operators, in training only those autograd saw."""
        trace, operators, host = self._trace, self._links.operators, self._host
        is_forward = (operators.parent == NONE) & operators.has(*ATEN_OPERATORS)
        if len(host.backward):
            is_forward &= lookup(trace.events.sequence, operators.rows) != NONE
        is_call = trace.events.is_a(Kind.MODULE) | trace.events.has(Role.COMPILED_REGION)
        modules = Intervals.of(trace.events, is_call)
        return Intervals.joined(
            [modules, self._joined(np.flatnonzero(is_forward)), self._stated("forward")]
        )

    def _uploads(self) -> Intervals:
        """Find the operators that copied to a GPU, outside any module.

        Others upload for their own needs, as cuDNN does inside a convolution.
        """
        links = self._links
        nodes = links.operator[self._trace.events.has(*UPLOADS) & (links.module == NONE)]
        nodes = nodes[nodes != NONE]
        nodes = nodes[is_named(self._trace, links.operators.name[nodes], _COPY)]
        return Intervals.union(links.operators.start_ns[nodes], links.operators.end_ns[nodes])

    def _evaluations(self, steps: Sequence[StepRow]) -> Intervals:
        """Find the runs of forward passes with no backward amid training, with their batches."""
        trace, links, host = self._trace, self._links, self._host
        if not len(host.backward):
            return Intervals.union([], [])
        events = trace.events
        is_unit = operators_named(trace, LAYER) & ~host.backward.holds(events.start_ns)
        is_unit[links.modules.rows[host.model_calls]] = True
        units = Intervals.of(events, is_unit)
        trained = links.forward_of_operator[links.forward_of_operator != NONE]
        is_trained = sum_by(units.index_at(links.operators.start_ns[trained]), 1, len(units)) > 0
        # A step that is like the others may well run a frozen model, such as a teacher.
        usual = spans_on_host(
            [s for s in steps if s.kind == "train" and s.extra_work != "evaluation"], trace.traced
        )
        is_usual = usual.holds(units.start_ns)
        is_evaluated = ~is_trained & ~is_usual & (len(usual) > 0)
        passes = np.searchsorted(host.backward.start_ns, units.start_ns)
        # The same calls are no evaluation elsewhere, as when an agent acts before it learns.
        site = self._call_sites(np.flatnonzero(is_unit), units)
        is_routine = np.isin(site, site[is_usual & ~is_trained & (site != NONE)])
        is_evaluated &= np.isin(passes, passes[is_evaluated & ~is_routine])
        continues = np.append(False, is_evaluated[:-1]) & (np.diff(passes, prepend=NONE) == 0)
        batches_ns = np.sort(trace.events.start_ns[host.fetching])
        batch_ns = lookup(batches_ns, np.searchsorted(batches_ns, units.start_ns) - 1)
        before_ns = np.append(0, units.end_ns)[:-1]
        start_ns = np.where(
            continues, before_ns, np.where(batch_ns >= before_ns, batch_ns, units.start_ns)
        )
        return Intervals.union(start_ns[is_evaluated], units.end_ns[is_evaluated])

    def _call_sites(self, rows: Ints, units: Intervals) -> Ints:
        """Number the units by the name and call stack of the row that begins each, or NONE."""
        events = self._trace.events
        rows = rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows]))]
        rows = rows[np.searchsorted(events.start_ns[rows], units.start_ns)]
        stack = self._links.stack[rows]
        return np.where(stack == NONE, NONE, distinct_rows(events.name[rows], stack)[0])
