"""The host spends long stretches in Python, or asleep in it, with nothing queued."""

import re
from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import Cost, cost_to_host
from nbprof.analysis.findings.fixes import keras
from nbprof.analysis.findings.library_place import LibraryPlace, library_place
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, lookup
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role

_LEAST_SHARE = 0.15
_SMALLEST_COST_NS = 10_000_000
SLEEP = re.compile(r"\bsleep\(")
WAIT = re.compile(r"\.(get|join|wait|result|acquire|recv)\(\)")
LOAD = re.compile(r"\b(from_pretrained|pipeline|load|load_dataset|read_csv|read_parquet)\(")
_NEARLY_ALL, _ONE_LINE = 0.9, 0.8
_FROM_A_LIST = re.compile(r"torch\.(\w*[tT]ensor)\(")
_IMPORT = re.compile(r"\s*(import|from \S+ import)\b")


@dataclass(frozen=True)
class PythonBound(Rule):
    name = "python-bound"

    longest_ns: int
    on_gpu: bool
    is_frameworks: bool
    """Whether it is inside the optimizer's update or the backward pass."""
    inside: LibraryPlace
    runs: int
    """Of the costliest line."""
    is_in_steps: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, account, host = process.trace, process.account, process.host
        if not host.dispatching.any():
            return None
        pieces = account.has(Cause.PYTHON) & host.in_long_stretch(account.start_ns)
        pieces &= ~Intervals.of(trace.events, host.driving(Role.CHECKPOINT)).holds(
            account.middle_ns
        )
        if trace.line_log and trace.is_live:
            pieces &= account.stack != NONE  # The rest is IPython's, between the cell's statements.
        cost = cost_to_host(process, pieces)
        if not cost.reaches(_LEAST_SHARE) or cost.total_ns < _SMALLEST_COST_NS:
            return None
        if trace.line_log and cost.line and _is_about_one_line(cost):
            line = lookup(trace.line_log.stacks.line, account.stack)
            pieces &= line == trace.line_log.lines.index(cost.line)
            cost = cost_to_host(process, pieces)
        assert cost.worst_ns
        spans = Intervals.of(account, pieces).intersection(process.window.spans)
        frameworks = Intervals.joined([host.optimizing, host.backward])
        is_frameworks = 2 * spans.intersection(frameworks).total_ns > spans.total_ns
        longest_ns = cost.worst_ns[1] - cost.worst_ns[0]
        place = cost.line and line_identity(cost.line)
        runs = sum(row.hits for row in process.lines if line_identity(row) == place)
        inside = library_place(process, spans)
        return cls(
            cost, longest_ns, process.on_gpu, is_frameworks, inside, runs, process.window.steps > 0
        )

    def describe(self, program: Program) -> Wording:
        code = "Python code" if program.is_python else "Code on the host"
        title = f"{code} runs while the GPU waits" if self.on_gpu else f"{code} takes the time"
        is_once = self.longest_ns >= _NEARLY_ALL * self.cost.ns
        message = f"In that time there was no call of {program.calls_in_words}."
        if is_once:
            message = f"That happened once, with no call of {program.calls_in_words}."
        source = self.cost.line.source if self.cost.line and not self.cost.is_spread else ""
        if SLEEP.search(source):
            return Wording("The code sleeps", "", "Remove the pause, or shorten it.")
        if WAIT.search(source):
            advice = "Speed that one up, or start its work earlier."
            return Wording("The code waits for another thread or process", "", advice)
        if _IMPORT.match(source):
            advice = "A process pays for an import once. Record again to leave it out."
            return Wording("The code imports a library", "", advice)
        if LOAD.search(source) and self.runs > 1:
            advice = "If it loads the same thing each time, load that once and keep it."
            return Wording(
                "The code loads again and again", f"This line ran {self.runs:,} times.", advice
            )
        if not program.is_python:
            advice = "Record the host's activity too, to see what it was doing."
            return Wording(title, message, advice)
        run = program.facts.keras
        if run and not is_once and program.code.at(self.cost.line).calls(run.method):
            change = keras.fewer_steps(program, self.cost.line)
            if run.has_one_batch:
                return Wording(
                    f"`{run.method}` sets itself up for every batch", "", change.sentence
                )
            if not self.is_in_steps or self.cost.few_steps:
                advice = "Keras sets up each call and each epoch, so make those fewer and longer."
                return Wording(title, "", advice)
            return Wording(
                title, "", f"Keras pays that for each step, so {change.words}.", change.fix
            )
        if run and not is_once and "model.predict(" in source:
            advice = "Call it less often, or use `predict_on_batch` if the input fits in one batch."
            return Wording("`predict` sets itself up at each call", "", advice)
        advice = self._advice(program, source, is_once)
        return Wording(title, message + self.inside.place, advice + self.inside.next_step)

    def _advice(self, program: Program, source: str, is_once: bool) -> str:
        if _FROM_A_LIST.search(source):
            return "If its argument is a list of arrays, join them first with `np.array`."
        if is_once and not source:
            return "If it is set-up, warm up and record again."
        if program.generates:
            return "That cost comes with each token, so generate several sequences at once."
        if self.is_frameworks or program.library:
            return "That cost comes with each call, so use larger batches."
        return "Make it cheaper, or write it with operators on whole tensors."


def _is_about_one_line(cost: Cost) -> bool:
    """Say whether the finding is worded for its costliest line, and so must have its figure."""
    if cost.line is None or cost.is_spread:
        return False
    source = cost.line.source
    is_named = SLEEP.search(source) or WAIT.search(source) or _IMPORT.match(source)
    return bool(is_named) or cost.ns_by_line[cost.line] >= _ONE_LINE * cost.ns
