"""A loop runs JAX or TensorFlow one operation at a time, with no compiled function around them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.trees import Forest
from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.fixes import keras
from nbprof.analysis.findings.fixes.compiling import under_a_compiler
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import COMPILERS, Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog
from nbprof.model.origin import SourceLine
from nbprof.model.roles import Role

_LEAST_SHARE = 0.2
_FEWEST_OPERATIONS, _FEWEST_IN_A_STEP, _FEWEST_STEPS = 100, 5, 3


@dataclass(frozen=True)
class NotJitted(Rule):
    name, label = "not-jitted", "one operation at a time"
    frameworks = (*COMPILERS, "Keras")

    operations: int
    inside: tuple[SourceLine, ...]
    """If most of the operations are in one function, a line of it, and then all that it ran."""
    loop: tuple[SourceLine, ...]

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, account, run = process.trace, process.account, process.program.facts.keras
        log, is_compiled = trace.line_log, run and not run.runs_eagerly
        if not (log and trace.is_live and trace.provenance.is_xla) or is_compiled:
            return None
        loop_line, callee = _loop_lines(process)
        stacks = process.links.stack[_single_operations(process)]
        stacks = stacks[lookup(loop_line, stacks) != NONE]
        busy = sum_by(loop_line[stacks], 1, len(log.lines))
        runs = np.array(_runs_of_lines(process))
        if len(stacks) < max(_FEWEST_OPERATIONS, _FEWEST_IN_A_STEP * runs[busy > 0].max(initial=0)):
            return None
        pieces = account.has(Cause.PYTHON, Cause.LAUNCH)
        if not process.devices:  # All of a call counts as computing there.
            computing = Intervals.of(trace.events, process.host.calculating)
            pieces |= account.has(Cause.COMPUTE) & ~computing.holds(account.middle_ns)
        if run:  # A callback's `predict` has its own set-up, which no compiler removes.
            nested = process.host.stack_at(process.host.evaluating.start_ns)
            pieces &= ~np.isin(account.stack, nested[lookup(callee, nested) != NONE])
        line = lookup(loop_line, account.stack)
        pieces &= np.append(busy, 0)[line] > 0
        if not (cost := cost_to_host(process, pieces)).reaches(_LEAST_SHARE):
            return None
        cost = replace(cost, line=log.lines[busy.argmax()], ns_by_line={})
        loop = tuple(log.lines[each] for each in np.unique(loop_line[loop_line != NONE]))
        return cls(cost, len(stacks), _main_function(log, callee, stacks), loop)

    def describe(self, program: Program) -> Wording:
        decorator = COMPILERS[program.framework or ""]
        change = Change(f"move the loop's body into a function under `@{decorator}`")
        if program.facts.keras:
            change = keras.fewer_steps(program, self.cost.line)
        elif self.inside:
            change = under_a_compiler(program.code, decorator, self.inside, self.loop)
        return Wording(
            "Operations run one at a time",
            f"Python dispatched each of {self.operations:,} operations by itself.",
            change.sentence
            + " That must only compute, with no printing, Python state or reading of values."
            * (not program.library),
            change.fix,
            brief="dispatching one operation at a time",
        )


def _single_operations(process: ProcessAnalysis) -> Ints:
    """Find the rows of the operations that the loop's own thread ran outside any function."""
    host, operators = process.host, process.links.operators
    is_single = (operators.parent == NONE) & (operators.lane == host.main_lane)
    rows = operators.rows[is_single & operators.has(Role.JIT_CALL, Role.LIBRARY_OPERATOR)]
    rows = rows[~np.append(host.calling_functions, True)[rows]]
    aside = Intervals.of(process.events, host.loading | process.events.has(Role.COMPILE))
    return np.compress(~aside.holds(process.events.start_ns[rows]), rows)


def _main_function(log: LineLog, callee: Ints, stacks: Ints) -> tuple[SourceLine, ...]:
    """Find the function in which most of these stacks are, and list its lines and its callees'."""
    functions = [(each.file, each.function) for each in log.lines]
    called = [each for each in callee[stacks].tolist() if each != NONE]
    for main, count in Counter(functions[each] for each in called).most_common(1):
        if 2 * count > len(stacks):
            own = [line for line, function in enumerate(functions) if function == main]
            below = np.unique(log.stacks.line[np.isin(callee, own)]).tolist()
            return tuple(log.lines[each] for each in sorted(below, key=lambda n: n not in own))
    return ()


def _runs_of_lines(process: ProcessAnalysis) -> list[int]:
    """Under Keras, the one line of its call stands for all its steps."""
    hits = {line_identity(row): row.hits for row in process.lines}
    least = len(process.steps) if process.program.facts.keras else 0
    lines = process.trace.line_log.lines if process.trace.line_log else ()
    return [max(least, hits.get(line_identity(each), 0)) for each in lines]


def _loop_lines(process: ProcessAnalysis) -> tuple[Ints, Ints]:
    """For each stack, give its outermost line that ran repeatedly, and the one that this called."""
    assert process.trace.line_log
    stacks, runs = process.trace.line_log.stacks, np.array(_runs_of_lines(process))
    forest, repeats = Forest(stacks.parent), runs[stacks.line] >= _FEWEST_STEPS
    is_loop = repeats & (lookup(forest.inherit(np.where(repeats, 1, NONE)), stacks.parent) == NONE)
    is_callee = np.append(is_loop, False)[stacks.parent]
    loop_line, callee = (
        forest.inherit(np.where(m, stacks.line, NONE)) for m in (is_loop, is_callee)
    )
    return loop_line, callee
