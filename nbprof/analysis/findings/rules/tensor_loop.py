"""A Python loop calls a few small operators many times, where one batched operator would do."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten
from nbprof.analysis.efficiency.calls import own_time_ns
from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.fixes.foreach import as_foreach
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.step_bounds import backward_passes
from nbprof.model.columns import NONE, Ints, Mask, distinct_rows, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.roles import ATEN_OPERATORS, Role
from nbprof.units import duration

_LEAST_SHARE = 0.20
_FEWEST_ITERATIONS = 50
"""For each step or backward pass, since those are the iterations of the training loop."""
_FEWEST_PARAMETERS = 4
"""The same for a loop that is known to be over a model's parameters."""
_MOST_OPERATORS = 16
"""In one iteration."""
_MOST_MODULES = 2
"""A line that runs in more modules than this belongs to the layers of a model."""
_LONGEST_MEDIAN_NS = 50_000
_INDEXING = aten("select slice index index_put_")


@dataclass(frozen=True)
class TensorLoop(Rule):
    name, label = "tensor-loop", "loop of small operators"
    frameworks = ("PyTorch",)

    operators: int
    median_ns: int
    has_backward: bool
    updates_in_place: bool
    """As a loop over a model's parameters does."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, account, links = process.trace, process.account, process.links
        operators, nodes = links.operators, _written_operators(process)
        if len(nodes) < _FEWEST_ITERATIONS or process.program.generates:
            return None
        nodes = nodes[_by_line(process, nodes) if trace.is_live else _by_pattern(process, nodes)]
        if not len(nodes) or (median_ns := _median_ns(process, nodes)) > _LONGEST_MEDIAN_NS:
            return None
        # The loop also makes a node of the autograd graph for each of its operators.
        looped = operators.inherit(
            np.where(np.isin(np.arange(len(operators)), nodes), np.arange(len(operators)), NONE)
        )
        origin = lookup(looped, links.forward_of_operator)
        backward = np.flatnonzero((origin != NONE) & (operators.parent == NONE))
        both = np.concatenate([nodes, backward])
        stacks = links.stack_of_operator[np.concatenate([nodes, origin[backward]])]
        order = np.argsort(operators.start_ns[both], kind="stable")
        start_ns, end_ns = operators.start_ns[both][order], operators.end_ns[both][order]

        # A piece is the loop's if it lies in one of those operators, or shortly after one.
        latest = np.searchsorted(start_ns, account.middle_ns, "right") - 1
        next_call = np.searchsorted(process.host.in_calls.start_ns, end_ns)
        until_ns = np.append(process.host.in_calls.start_ns, trace.wall_ns)[next_call]
        pieces = account.middle_ns < lookup(until_ns, latest)
        pieces &= account.has(Cause.LAUNCH, Cause.PYTHON, Cause.SYNC) | (
            account.has(Cause.COMPUTE) & (account.device == NONE)
        )
        pieces &= ~(account.in_python & process.host.in_long_stretch(account.start_ns))
        cost = cost_to_host(process, pieces, stacks[order][latest[pieces]])
        if not cost.reaches(_LEAST_SHARE):
            return None
        names = Counter(trace.strings[name] for name in operators.name[nodes].tolist())
        if process.devices and len(names) == 1 and not len(backward) and not _in_place(names):
            return None  # One operator that is called over and over has nothing to be joined with.
        count = int(process.window.spans.holds(operators.start_ns[nodes]).sum())
        return cls(cost, count, median_ns, len(backward) > 0, _in_place(names))

    def describe(self, program: Program) -> Wording:
        message = (
            f"It called {self.operators:,} operators, with a median of {duration(self.median_ns)} "
            f"of work each{', and their backward steps' * self.has_backward}."
        )
        brief = "in a Python loop of small operators"
        if self.updates_in_place:
            return Wording(
                "A Python loop updates tensors one at a time",
                message,
                "The `torch._foreach_*` operators update a whole list of tensors at once.",
                program.code.importing(as_foreach(program.code.loop_around(self.cost.line))),
                brief,
            )
        advice = "Replace the loop with operators on whole tensors, or with `torch.vmap`."
        if program.can_compile and not program.is_compiled:
            advice += " If each iteration needs the last, try `torch.compile`."
        return Wording("A Python loop calls many small operators", message, advice, brief=brief)


def _in_place(names: Counter[str]) -> bool:
    """Say whether the loop works in place on whole tensors, rather than on parts of one."""
    in_place = sum(count for name, count in names.items() if name.endswith("_"))
    return 4 * in_place >= names.total() and _INDEXING.isdisjoint(names)


def _written_operators(process: ProcessAnalysis) -> Ints:
    """List the operators that the main thread's own code called, in order."""
    host, operators = process.host, process.links.operators
    is_aten = operators.has(*ATEN_OPERATORS)
    is_outermost = is_aten & (
        lookup(operators.inherit(np.where(is_aten, 1, NONE)), operators.parent) != 1
    )
    tasks = Intervals.of(
        process.events, host.loading | host.driving(Role.COMPILE, Role.UPDATE, Role.ZERO_GRAD)
    )
    is_own = ~(tasks.holds(operators.start_ns) | host.backward.holds(operators.start_ns))
    return np.flatnonzero(
        is_outermost & is_own & (operators.lane == host.main_lane) & (operators.rows != NONE)
    )


def _by_line(process: ProcessAnalysis, nodes: Ints) -> Mask:
    """Mark the operators of lines that ran very often, and called few operators each time."""
    log, links = process.trace.line_log, process.links
    if log is None:
        return np.zeros(len(nodes), bool)
    size, stack = len(log.stacks), links.stack_of_operator[nodes]
    hits = sum_by(log.runs.stack[log.runs.is_hit], 1, size)
    # Steps that are only the calls of a module may be the very loop to look for.
    steps = sum(bool(step.kind or process.trace.step_marks) for step in process.steps)
    rounds = max(steps, len(backward_passes(process.trace, process.host)), 1)
    module = lookup(links.modules.name, links.module_of_operator[nodes])
    modules = sum_by(stack[distinct_rows(stack, module)[1]], 1, size)
    fewest = np.where(_is_over_parameters(process), _FEWEST_PARAMETERS, _FEWEST_ITERATIONS)
    is_looped = (hits >= fewest * rounds) & (modules <= _MOST_MODULES)
    is_looped &= sum_by(stack, 1, size) <= _MOST_OPERATORS * hits
    looped: Mask = np.append(is_looped, False)[stack]
    return looped


def _is_over_parameters(process: ProcessAnalysis) -> Mask:
    """Mark the stacks whose line is in a loop over `parameters()`."""
    log, code = process.trace.line_log, process.program.code
    assert log
    marked = np.array(["parameters()" in code.header_of_loop(line) for line in log.lines], bool)
    return marked[log.stacks.line]


def _by_pattern(process: ProcessAnalysis, nodes: Ints) -> Mask:
    """Mark the operators in a short sequence that repeats within a step. A file has no lines."""
    operators, looped = process.links.operators, np.zeros(len(nodes), bool)
    edges_ns = np.sort(
        [
            *(step.start_ns for step in process.steps),
            *backward_passes(process.trace, process.host).start_ns,
        ]
    )
    name, round_ = operators.name[nodes], np.searchsorted(edges_ns, operators.start_ns[nodes])
    for period in range(2, _MOST_OPERATORS + 1):
        repeats = (name[period:] == name[:-period]) & (round_[period:] == round_[:-period])
        run = np.cumsum(~repeats)
        looped[period:] |= repeats & (np.bincount(run)[run] >= _FEWEST_ITERATIONS * period)
    return looped


def _median_ns(process: ProcessAnalysis, nodes: Ints) -> int:
    """Find the median work of those operators that launched some, or with no GPU of them all."""
    operators = process.links.operators
    work_ns = operators.duration_ns[nodes]
    if process.devices:
        own_ns = own_time_ns(process.trace, process.links, on_gpu=True)
        work_ns = operators.subtree_sums(own_ns)[nodes]
    return int(np.median(work_ns[work_ns > 0])) if work_ns.any() else 0
