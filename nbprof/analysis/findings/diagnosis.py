"""Running the rules, and turning their measurements into findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nbprof.analysis.findings.cost import Cost
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules import RULES
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.findings.rules.straggler import Straggler
from nbprof.analysis.process import ProcessAnalysis
from nbprof.errors import Faults
from nbprof.units import named_ranks

_LEAST_SHARE_NAMED = 0.01


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    advice: str
    at_stake_ns: int
    """An upper bound on what a fix would save."""
    file: str | None
    line: int | None
    source: str | None
    start_ns: int | None
    """The start of the worst instance, which ends at `end_ns`."""
    end_ns: int | None


@dataclass(frozen=True)
class Problem:
    """What one rule found, in the process where it costs the most."""

    measured: Rule
    wording: Wording
    process: int
    finding: Finding


@dataclass(frozen=True)
class Diagnosis:
    problems: list[Problem]
    """Sorted by cost, highest first."""
    failures: tuple[str, ...]
    """A warning for each rule that raised."""

    def of(self, rule: type[Rule]) -> Problem | None:
        return next((each for each in self.problems if isinstance(each.measured, rule)), None)


def diagnose(processes: Sequence[ProcessAnalysis], is_job: bool) -> Diagnosis:
    """Judge the window, and then the time after it if that is longer, as a long evaluation is."""
    faults = Faults()
    about_time = [rule for rule in RULES if rule.is_about_time]
    if any(process.trace.memory.failed_allocation for process in processes):
        # Advice on speed, such as a larger batch, is of no use to code that does not fit.
        problems = _judge(processes, is_job, [r for r in RULES if r not in about_time], faults)
        return Diagnosis(problems, faults.warnings)
    problems = _judge(processes, is_job, RULES, faults)
    with faults.contained("check the time after the steps"):
        unsteady = [p.with_window(rest) for p in processes if (rest := p.window.unsteady_part())]
        if len(unsteady) == len(processes):
            later = _judge(unsteady, is_job, about_time, faults)
            said = {(each.finding.rule, each.measured.cost.line) for each in problems}
            problems += [p for p in later if (p.finding.rule, p.measured.cost.line) not in said]
    problems.sort(key=lambda each: -each.finding.at_stake_ns)
    return Diagnosis(problems, faults.warnings)


def _judge(
    processes: Sequence[ProcessAnalysis], is_job: bool, rules: Sequence[type[Rule]], faults: Faults
) -> list[Problem]:
    """Run every rule. If one raises, the others still run."""
    found: dict[str, Mapping[int, Rule]] = defaultdict(dict)
    problems = []

    for rule in rules:
        with faults.contained(f"check for {rule.name}"):
            found[rule.name] = rule.measure_all(processes)
    ranks = [process.trace.rank or 0 for process in processes] if is_job else None
    for rule in rules:
        with faults.contained(f"check for {rule.name}"):
            left = {
                i: kept
                for i, own in found[rule.name].items()
                if (kept := own.without_overlap(found, i))
            }
            if left:
                problems.append(_problem(left, processes, ranks))
    return problems


def _problem(
    by_process: Mapping[int, Rule],
    processes: Sequence[ProcessAnalysis],
    ranks: Sequence[int] | None,
) -> Problem:
    worst = max(by_process, key=lambda index: by_process[index].cost.total_ns)
    measured = by_process[worst]
    cost, program = measured.cost, processes[worst].program
    wording = measured.describe(program)
    message = " ".join([wording.message, *_details(cost, program)])
    if ranks and not isinstance(measured, Straggler):  # That one names its rank itself.
        message = f"Rank {ranks[worst]}: {message}"
        if others := [ranks[index] for index in by_process if index != worst]:
            message += f" The same is found on {named_ranks(others)}."
    place = (cost.line.file, cost.line.line, cost.line.source) if cost.line else (None, None, None)
    worst_ns = cost.worst_ns or (None, None)
    finding = Finding(measured.name, message, wording.advice, cost.total_ns, *place, *worst_ns)
    return Problem(measured, wording, worst, finding)


def _details(cost: Cost, program: Program) -> Iterator[str]:
    """Show how the cost adds up from the causes in the time bar, and from its lines."""
    causes = Counter(cost.ns_by_cause).most_common()
    parts = [
        f"{program.label(cause)} {cost.percent(ns)}"
        for cause, ns in causes
        if ns >= _LEAST_SHARE_NAMED * cost.window_ns
    ]
    if parts[1:]:
        yield f"By cause, that is {', '.join(parts[:-1])} and {parts[-1]}."
    if cost.is_spread:
        yield f"It is {cost.place_in_words}."
    elif cost.ns_by_line and not cost.is_on_one_line:
        yield f"This line has {cost.percent(max(cost.ns_by_line.values()))}."
    yield from filter(None, [cost.tracing_in_words])
