"""Finding where a first call loads kernels, creates handles or autotunes.

Recent traces record the loading of kernels. The rest is inferred from slow first calls.
"""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.core.stalls import Stalls
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import ATEN_OPERATORS, Family, Role
from nbprof.model.trace import Trace

SLOW_CALL_NS = 1_000_000
"""A launch or a set-up call that takes longer is loading something, or is held up."""
_SLOW_FIRST_CALL_NS = 20_000_000
"""Whatever call comes first creates the context, if it takes this long."""
_NATIVE = (
    *ATEN_OPERATORS,
    Role.LIBRARY_OPERATOR,
    Role.FRAMEWORK_CALL,
    Role.DISPATCH,
    Role.EXECUTOR,
)


def cold_start_spans(trace: Trace, links: Links, stalls: Stalls) -> Intervals:
    events, operators = trace.events, links.operators
    # No warm-up removes these, so they must not make a call or an operator seem slow.
    recurring = Intervals.joined([stalls.tracing, stalls.full_queue])
    own_ns = events.duration_ns - recurring.covered_within(events.start_ns, events.end_ns)
    kernels = np.flatnonzero(events.is_a(Kind.KERNEL) & (links.launch != NONE))
    kernels = kernels[np.argsort(events.start_ns[kernels], kind="stable")]
    first, last = (
        rows[np.unique(events.name[rows], return_index=True)[1]]
        for rows in (kernels, kernels[::-1])
    )
    cold = _slow_first_operators(operators, recurring, links.operator[first], links.operator[last])
    calls = events.is_a(Kind.RUNTIME)

    sets_up = events.has(Role.SET_UP)
    loads = sets_up.copy()
    loads[links.launch[first]] = True
    # Libraries start up with a free of nothing.
    loads |= events.has(Role.FREE) & np.isin(links.operator, cold)
    loads &= (own_ns > SLOW_CALL_NS) & ~events.has(Role.GRAPH_LAUNCH)
    before_any_work = events.end_ns <= events.start_ns[events.on_device].min(initial=trace.wall_ns)
    loads |= calls & before_any_work & (own_ns > _SLOW_FIRST_CALL_NS)

    # Set-up calls do not end a pause: cuDNN makes hundreds of short ones for each new kernel.
    ends_a_pause = calls & ~sets_up & ~events.has(Role.QUERY)
    inner = Intervals.of(events, ends_a_pause & np.isin(links.operator, cold))
    children = np.isin(operators.parent, cold)
    pauses = (
        Intervals.union(operators.start_ns[cold], operators.end_ns[cold])
        .minus(Intervals.union(operators.start_ns[children], operators.end_ns[children]))
        .minus(inner)
        .minus(recurring)
    )
    # cuDNN's benchmark mode times each algorithm from inside the operator.
    tuned = np.unique(links.operator[events.has(Role.EVENT_SYNC) & (links.operator != NONE)])
    tuned = tuned[operators.family[tuned] == Family.CONVOLUTIONS]
    return Intervals.joined(
        [
            stalls.loading,
            Intervals.of(events, loads),
            pauses.take(pauses.duration_ns > SLOW_CALL_NS),
            Intervals.union(operators.start_ns[tuned], operators.end_ns[tuned]),
        ]
    ).minus(recurring)


def _slow_first_operators(
    operators: Nesting, recurring: Intervals, first: Ints, last: Ints
) -> Ints:
    """Of the first operators to launch each kernel, keep those far slower than the last to."""
    first, last = first[first != NONE], last[first != NONE]
    own_ns = operators.duration_ns - recurring.covered_within(operators.start_ns, operators.end_ns)
    first_ns, last_ns = own_ns[first], lookup(own_ns, last)
    is_slow = (first_ns > SLOW_CALL_NS) & ((first == last) | (first_ns > 2 * last_ns))
    slow: Ints = first[is_slow & operators.has(*_NATIVE)[first]]
    return slow
