"""What caused each event: its launch, operator, module, source line and forward operator."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nbprof.analysis.core.jit_calls import dispatching_rows
from nbprof.analysis.core.names import backward_nodes
from nbprof.analysis.core.nesting import Nesting, latest_started
from nbprof.analysis.core.recomputation import with_recomputation
from nbprof.model.columns import NONE, Ints, Mask, lookup, rows_after_taking
from nbprof.model.events import Events, Kind, last_match, launch_rows
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog
from nbprof.model.roles import Role
from nbprof.model.timed import TimeRange
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class Links:
    """Indices from each event to what caused it. They are NONE where there is no such link."""

    operators: Nesting
    modules: Nesting
    forward_of_operator: Ints
    """For each node of `operators` in a backward pass, the node of its forward operator."""
    is_recomputed: Mask
    """For each node of `operators`, whether checkpointing ran it again in a backward pass."""
    stack_of_operator: Ints
    module_of_operator: Ints
    # The others have an entry for each event.
    launch: Ints
    """For device work, the row of the runtime call that launched it."""
    operator: Ints
    """The innermost enclosing node of `operators`. For an operator, its own node."""
    module: Ints
    """The innermost enclosing node of `modules`. For a module, its own node."""
    stack: Ints
    """The call stack in the line log."""
    dispatched_ns: Ints
    """When a call handed it to XLA, or else when it began. Negative if that was before a range."""
    place: Ints
    """Its origin inside compiled code, or that of the operator that it is part of."""
    place_of_operator: Ints
    backward_stack_of_place: Ints
    """This and the next are NONE unless the place is in a backward pass."""
    backward_module_of_place: Ints

    @property
    def forward(self) -> Ints:
        """Find the node of the forward operator behind each event of a backward pass."""
        return lookup(self.forward_of_operator, self.operator)

    @property
    def forward_stack_of_operator(self) -> Ints:
        """For each node of `operators` in a backward pass, the stack that it is the backward of."""
        placed = lookup(self.backward_stack_of_place, self.place_of_operator)
        return _first_known(placed, lookup(self.stack_of_operator, self.forward_of_operator))

    @property
    def forward_module_of_operator(self) -> Ints:
        placed = lookup(self.backward_module_of_place, self.place_of_operator)
        return _first_known(placed, lookup(self.module_of_operator, self.forward_of_operator))

    @property
    def forward_stack(self) -> Ints:
        """The same for each event. A replayed kernel has a place, and no operator of its own."""
        placed = lookup(self.backward_stack_of_place, self.place)
        return _first_known(placed, lookup(self.forward_stack_of_operator, self.operator))

    @property
    def forward_module(self) -> Ints:
        placed = lookup(self.backward_module_of_place, self.place)
        return _first_known(placed, lookup(self.forward_module_of_operator, self.operator))

    def cut(self, kept: Mask, shown: TimeRange, origin_ns: int) -> Links:
        """Keep the links of these events, even to operators and modules outside the range."""
        new_row = rows_after_taking(kept)
        return replace(
            self,
            operators=self.operators.cut(shown, origin_ns, new_row),
            modules=self.modules.cut(shown, origin_ns, new_row),
            launch=lookup(new_row, self.launch[kept]),
            operator=self.operator[kept],
            module=self.module[kept],
            stack=self.stack[kept],
            place=self.place[kept],
            dispatched_ns=self.dispatched_ns[kept] - origin_ns,
        )


def link(trace: Trace) -> Links:
    events = trace.events
    launch = launch_rows(events)
    # Device work takes the thread and time of its launch. Midpoints tolerate the small
    # difference between the profiler's clock and the line log's.
    host_row = np.where(events.on_device, launch, np.arange(len(events)))
    lane = lookup(_true_lanes(events), host_row)
    time_ns = lookup(events.start_ns + events.duration_ns // 2, host_row)
    # A module belongs to the line that called it. Its midpoint would find a line inside it.
    # XLA's executor can close its span long after it has let the waiting line go on.
    time_ns = np.where(
        events.is_a(Kind.MODULE) | events.has(Role.EXECUTOR), events.start_ns, time_ns
    )

    operators = Nesting(events, Kind.OPERATOR)
    place_of_operator, place = events.place[operators.rows], events.place
    if trace.compiled.placements and not trace.provenance.is_xla:
        # So does a compiled graph, and each operator around it.
        is_placed = place_of_operator != NONE
        around = operators.rows[operators.subtree_sums(is_placed.astype(int)) > is_placed]
        time_ns[around] = events.start_ns[around]
    is_backward = backward_nodes(trace)
    forward = _forward_nodes(events, operators, is_backward)
    forward, is_recomputed = with_recomputation(trace, operators, forward, is_backward)
    # A module that is called again in a backward pass counts as backward work of its first call.
    in_backward = Intervals.of(events, is_backward).holds(events.start_ns)
    modules = Nesting(events, Kind.MODULE, ~in_backward)
    launches_or_is_launched = (events.kind == Kind.RUNTIME) | events.on_device
    operator = _enclosing(operators, np.where(launches_or_is_launched, lane, NONE), time_ns)
    module, stack = _enclosing(modules, lane, time_ns), stacks_at(trace.line_log, lane, time_ns)
    dispatched_ns = events.start_ns
    if events.has(Role.JIT_CALL).any():
        dispatch = dispatching_rows(trace, host_row)
        stack = np.where(dispatch == NONE, stack, stack[dispatch])
        dispatched_ns = np.where(dispatch == NONE, dispatched_ns, dispatched_ns[dispatch])
    placed_stack, placed_module, goes_backward = _placements(trace, modules)
    if trace.compiled.calls or trace.compiled.placements:
        place_of_operator = operators.inherit(place_of_operator)
        place = _first_known(place, lookup(place_of_operator, operator))
    if trace.compiled.placements:
        stack = _first_known(lookup(np.where(goes_backward, NONE, placed_stack), place), stack)
        replayed = np.where(events.on_device, events.place, NONE)
        module = _first_known(
            lookup(np.where(goes_backward, NONE, placed_module), replayed), module
        )
    return Links(
        operators=operators,
        modules=modules,
        forward_of_operator=forward,
        is_recomputed=is_recomputed,
        stack_of_operator=stack[operators.rows],
        module_of_operator=module[operators.rows],
        launch=launch,
        operator=operator,
        module=module,
        stack=stack,
        dispatched_ns=dispatched_ns,
        place=place,
        place_of_operator=place_of_operator,
        backward_stack_of_place=np.where(goes_backward, placed_stack, NONE),
        backward_module_of_place=np.where(goes_backward, placed_module, NONE),
    )


def _first_known(first: Ints, second: Ints) -> Ints:
    return np.where(first == NONE, second, first)


def _placements(trace: Trace, modules: Nesting) -> tuple[Ints, Ints, Mask]:
    """Give each one's stack, a call of its module, and whether it is in a backward pass."""
    rows = [(each.stack, each.module, each.is_backward) for each in trace.compiled.placements]
    stack, name, is_backward = np.array(rows, np.int64).reshape(-1, 3).T
    return stack, last_match(modules.name, name) if rows else name, is_backward == 1


def _true_lanes(events: Events) -> Ints:
    """Move each runtime call to the thread of the operator whose id it bears, if that holds it.

    Kineto can give a new thread's launches the id of a thread that has ended.
    """
    calls, operators = events.rows(Kind.RUNTIME), events.rows(Kind.OPERATOR)
    # Some releases repeat the correlation as the id, which then says nothing about an operator.
    ids = events.external_id[calls]
    calls = calls[(ids > 0) & (ids != events.correlation[calls])]
    owner = lookup(operators, last_match(events.external_id[operators], events.external_id[calls]))
    holds = (owner != NONE) & (events.start_ns[owner] <= events.start_ns[calls])
    holds &= events.end_ns[calls] <= events.end_ns[owner]
    lane = events.lane.copy()
    lane[calls[holds]] = lane[owner[holds]]
    return lane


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


def _forward_nodes(events: Events, operators: Nesting, is_backward: Mask) -> Ints:
    """For each operator within a backward node, find that node's forward operator."""
    sequence = events.sequence[operators.rows]
    forward_thread = events.forward_thread[operators.rows]
    is_forward = (sequence != NONE) & (forward_thread <= 0)
    is_node = is_backward[operators.rows] & (sequence != NONE)
    forward = np.full(len(operators), NONE)
    for thread in np.unique(forward_thread[forward_thread > 0]):
        backward = np.flatnonzero(is_node & (forward_thread == thread))
        # Each thread numbers its own operators, and the trace does not say which lane a
        # framework thread is: take the lane that explains the most. Several operators can share a
        # sequence number, and the last of them created the backward node.
        explained = 0
        for lane in np.unique(operators.lane[is_forward]):
            candidates = np.flatnonzero(is_forward & (operators.lane == lane))
            matched = lookup(candidates, last_match(sequence[candidates], sequence[backward]))
            if (count := int((matched != NONE).sum())) > explained:
                explained, forward[backward] = count, matched
    return operators.inherit(forward)
