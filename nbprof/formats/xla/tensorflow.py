"""Finding the operators, the compiles and the waits for `tf.data` among TensorFlow's spans.

Most of its spans are the executor's own, which would otherwise pass for the costliest operators.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbprof.formats.building.batches import Memo
from nbprof.formats.xla.paths import details_of_operator
from nbprof.model.columns import NONE, Ints, Mask, lookup, nesting_order
from nbprof.model.details import Details
from nbprof.model.events import Events, Kind, launch_rows
from nbprof.model.intervals import Intervals
from nbprof.model.markers import MADE_ANEW, MOST_COMPILES, Compile
from nbprof.model.roles import OWN_SPAN_NAMES, Role
from nbprof.model.trace import Trace

_IN_A_GRAPH = re.compile(r"[^\s:]+:(\w+)$")
_EAGER = re.compile(r"Eager(?:Local)?Execute: (?!__)(\w+)$")
_RUNS_OTHERS = re.compile(r"_?Xla|__|_Send|_Recv|IteratorGetNext|.*(PartitionedCall|While|If)$")
_RUNS_XLA, _COMPILER_PASS = (
    re.compile(r".*:(_?Xla|__|\w*PartitionedCall)"),
    re.compile("HLO passes"),
)
_WAIT_FOR_DATA = re.compile(r"IteratorGetNext\w*::DoCompute")
_EXECUTOR, _RUN = re.compile("ExecutorState::Process$"), re.compile("(Function|Session)Run$")
_INTERNAL = re.compile(
    r"\w+::|Eager|TFE_|Executor|(Function|Session)Run|Validate|Prefetch|ParallelFor"
    r"|tf\.(constant|function-)|convert_to_tensor"
)
_LONGEST_GAP_NS = 50_000
"""Between two launches of one operator."""
_MOST_NAMESAKES = 3
"""Keras gives one name to its functions for training, evaluating and predicting."""


def interpreted(trace: Trace) -> Trace:
    """Any span that is not understood is kept, but as no operator."""
    events, strings, details = trace.events, Memo[str](), Memo[Details]()
    names = strings.column(trace.strings)
    details.column(trace.details)
    is_span = events.is_a(Kind.OPERATOR, Kind.OTHER)

    def named(pattern: re.Pattern[str]) -> Mask:
        matches: Mask = np.array([bool(pattern.match(each)) for each in trace.strings], bool)
        return matches[events.name] & is_span

    def having(field: str) -> Mask:
        marked: Mask = np.array([*(getattr(d, field) is not None for d in details), False])
        return marked[events.details] & is_span

    # An executor that no function started is that of a dataset's map, or of constant folding.
    is_aside = named(_EXECUTOR) & (events.external_id != NONE)
    is_aside &= ~np.isin(events.external_id, events.external_id[named(_RUN)])
    may_compute = events.is_a(Kind.OPERATOR) & ~_inside(events, is_aside)
    is_eager = named(_EAGER) & may_compute
    in_graph = named(_IN_A_GRAPH) & may_compute & ~_inside(events, is_eager)
    is_call, is_wait = having("tracing_count"), named(_WAIT_FOR_DATA)

    name, role, detail = names[events.name], events.role.copy(), events.details.copy()
    is_operator = is_eager | in_graph
    used, index = np.unique(events.name[is_operator], return_inverse=True)
    texts = [trace.strings[each] for each in used.tolist()]
    kinds = [each.rpartition(":")[2].strip() for each in texts]
    name[is_operator] = strings.column(kinds)[index]
    role[is_operator] = np.array(list(map(_role_of, kinds)), np.int8)[index]
    paths = details.column(details_of_operator(each.rpartition(" ")[2]) for each in texts)
    detail[in_graph] = paths[index][in_graph[is_operator]]
    name[is_call] = strings.column(f"tf.function({trace.strings[n]})" for n in events.name[is_call])
    # XLA compiles inside the operator that runs its program, as it does for each new shape.
    passes = Intervals.of(events, named(_COMPILER_PASS))
    has_passes = passes.covered_within(events.start_ns, events.end_ns) > 0
    role[in_graph & named(_RUNS_XLA) & has_passes] = Role.COMPILE
    role[is_call], role[is_wait] = Role.JIT_CALL, Role.BATCH
    name[is_wait] = strings[OWN_SPAN_NAMES[Role.BATCH]]

    is_work = is_operator | is_call | (having("hlo_op") & may_compute) | events.has(Role.COMPILE)
    kind = np.select([is_wait, is_span & ~is_work], [Kind.ANNOTATION, Kind.OTHER], events.kind)
    calls = list(_compiles(trace, np.flatnonzero(is_call), named(_RUN)))[:MOST_COMPILES]
    is_kept = is_work | is_wait | ~(named(_INTERNAL) | named(_IN_A_GRAPH))
    symbol = lookup(names, events.symbol)
    events = replace(
        events, kind=kind.astype(np.int8), name=name, role=role, details=detail, symbol=symbol
    )
    events = events.take(is_kept)
    compiling = Events.of(
        [each.start_ns for _, each in calls],
        end_ns=[each.start_ns + each.duration_ns for _, each in calls],
        name=strings.column(f"tf.function: {each.function}" for _, each in calls),
        lane=[lane for lane, _ in calls],
        kind=Kind.ANNOTATION,
        role=Role.COMPILE,
    )
    launchers = _operators_around_launches(events, list(details), strings)
    return replace(
        trace,
        events=Events.concatenate([events, compiling, launchers]),
        strings=tuple(strings),
        details=tuple(details),
        compiles=tuple(each for _, each in calls),
    )


def _role_of(operator: str) -> Role:
    return Role.FRAMEWORK_CALL if _RUNS_OTHERS.match(operator) else Role.LIBRARY_OPERATOR


def _inside(events: Events, around: Mask) -> Mask:
    """Mark the events that begin inside one of these spans, on its own thread."""
    inside = np.zeros(len(events), bool)
    for lane in np.unique(events.lane[around]).tolist():
        own = events.lane == lane
        inside[own] = Intervals.of(events, around & own).holds(events.start_ns[own])
    return inside


def _compiles(trace: Trace, calls: Ints, is_run: Mask) -> Iterator[tuple[int, Compile]]:
    """Give each outermost call that traced its function, up to its run, with its lane."""
    events, counts, traced = trace.events, dict[str, int](), Counter[str]()
    runs_ns, busy_until_ns = np.sort(events.start_ns[is_run]), NONE
    for row in calls[nesting_order(events.start_ns[calls], events.end_ns[calls])].tolist():
        function, details = trace.strings[events.name[row]], trace.details[events.details[row]]
        start_ns, end_ns = int(events.start_ns[row]), int(events.end_ns[row])
        # A first call that makes variables traces twice.
        earlier, counts[function] = counts.get(function, 2), details.tracing_count or 0
        if not details.was_traced or start_ns < busy_until_ns:
            continue
        traced[function] += 1
        reason = None
        if counts[function] > earlier:
            reason = "its arguments had another shape, type or Python value"
        elif traced[function] > _MOST_NAMESAKES:
            reason = MADE_ANEW
        run_ns = int(lookup(runs_ns, np.searchsorted(runs_ns, [end_ns]) - 1)[0])
        busy_until_ns, duration_ns = end_ns, (run_ns if run_ns > start_ns else end_ns) - start_ns
        yield int(events.lane[row]), Compile(function, start_ns, duration_ns, bool(reason), reason)


def _operators_around_launches(
    events: Events, details: list[Details], strings: Memo[str]
) -> Events:
    """An operator that only launches kernels leaves no span, but its kernels name it."""
    is_named = np.array([*(bool(d.hlo_op and not d.function) for d in details), False])
    launch = launch_rows(events)
    work = np.flatnonzero(is_named[events.details] & (launch != NONE))
    work = work[~_inside(events, events.has(Role.LIBRARY_OPERATOR))[launch[work]]]
    work = work[np.lexsort((events.start_ns[launch[work]], events.lane[launch[work]]))]
    paths = [details[each].hlo_op or "" for each in events.details[work].tolist()]
    calls, path = events.take(launch[work]), Memo[str]().column(paths)
    # A graph that runs again may begin with the operator that it ended with.
    is_first = (np.diff(path, prepend=NONE) != 0) | (np.diff(calls.lane, prepend=NONE) != 0)
    is_first[1:] |= calls.start_ns[1:] - calls.end_ns[:-1] > _LONGEST_GAP_NS
    return Events.of(
        calls.start_ns[is_first],
        end_ns=calls.end_ns[np.roll(is_first, -1)],
        name=strings.column(each.rpartition(":")[2] for each in paths)[is_first],
        lane=calls.lane[is_first],
        kind=Kind.OPERATOR,
        role=Role.LIBRARY_OPERATOR,
    )
