"""Running the rules, and turning their measurements into findings that do not overlap."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nbprof.analysis.findings.cost import Cost, after_claiming
from nbprof.analysis.findings.fixes.edits import as_code
from nbprof.analysis.findings.rules import RULES
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.findings.rules.straggler import Straggler
from nbprof.analysis.process import ProcessAnalysis
from nbprof.errors import Faults
from nbprof.units import named_ranks

_LEAST_SHARE_OF_ALL = 0.05
"""Of the traced time, for a finding about the time outside the steady steps."""


@dataclass(frozen=True)
class Finding:
    rule: str
    title: str
    message: str
    advice: str
    fix: str | None
    """Code to copy. A comment above each part says where it goes."""
    try_with: str | None
    """The options with which `%%gputry` tests the advice, if it can."""
    share: float | None
    """Its part of the time bar. None if it takes no time there."""
    at_stake_ns: int
    """Its time in all that was traced, which is about the most that a fix could save."""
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
    cost: Cost
    """As the report shows it. In a job, that is the mean over the ranks."""
    finding: Finding
    asides: tuple[str, ...] = ()
    """The sentences of its message that give its cost again, in other terms."""


@dataclass(frozen=True)
class Diagnosis:
    problems: list[Problem]
    """The most important first."""
    failures: tuple[str, ...]
    """A warning for each rule that raised."""

    def of(self, rule: type[Rule]) -> Problem | None:
        return next((each for each in self.problems if isinstance(each.measured, rule)), None)


def diagnose(
    processes: Sequence[ProcessAnalysis], accounted: Sequence[int], is_job: bool
) -> Diagnosis:
    """Judge the window, and then the time after it if that is longer, as a long evaluation is.

    `accounted` has the indices of the processes that the time bar is the mean of.
    """
    judge = _Judge(processes, accounted, is_job)
    about_time = [rule for rule in RULES if rule.is_about_time]
    if any(process.trace.memory.failed_allocation for process in processes):
        # Advice on speed, such as a larger batch, is of no use to code that does not fit.
        problems = judge.run([rule for rule in RULES if rule not in about_time])
        return Diagnosis(problems, judge.faults.warnings)
    problems = judge.run(RULES)
    with judge.faults.contained("check the time after the steps"):
        if judge.turn_to_the_unsteady_time():
            said = {(each.finding.title, each.cost.line) for each in problems}
            later = judge.run([rule for rule in about_time if rule.tier is not Tier.MISTAKE])
            least_ns = _LEAST_SHARE_OF_ALL * max(each.trace.traced.total_ns for each in processes)
            problems += [
                each
                for each in later
                if (each.finding.title, each.cost.line) not in said
                and each.finding.at_stake_ns >= least_ns
            ]
    return Diagnosis(_in_order(problems, processes[0].trace.is_live), judge.faults.warnings)


def _in_order(problems: Sequence[Problem], is_live: bool) -> list[Problem]:
    """A file only suggests a mistake, which the running program would have confirmed."""
    tuning = (each for each in problems if each.measured.tier is Tier.TUNING)
    most_tuning_ns = max((each.finding.at_stake_ns for each in tuning), default=0)

    def weight(problem: Problem) -> tuple[bool, int]:
        is_mistake = is_live and problem.measured.tier is Tier.MISTAKE
        is_trend = is_live and problem.measured.tier is Tier.TREND
        return is_trend, problem.finding.at_stake_ns + is_mistake * (most_tuning_ns + 1)

    return sorted(problems, key=weight, reverse=True)


class _Judge:
    """Runs rules in turn. Each sees only the time that those before it have left."""

    def __init__(
        self, processes: Sequence[ProcessAnalysis], accounted: Sequence[int], is_job: bool
    ) -> None:
        self.faults = Faults()
        self._processes, self._accounted, self._is_job = list(processes), accounted, is_job
        self._bar_window = processes[accounted[0]].window.name if accounted else None

    def run(self, rules: Sequence[type[Rule]]) -> list[Problem]:
        """If a rule raises, the others still run."""
        problems: list[Problem] = []
        for rule in rules:
            if any(each.finding.rule in rule.explained_by for each in problems):
                continue
            with self.faults.contained(f"check for {rule.name}"):
                if found := rule.measure_all(self._processes):
                    costs = rule.costs(found, self._processes)
                    problems.append(self._problem(found, costs))
                    self._processes = list(map(after_claiming, self._processes, costs))
        return problems

    def turn_to_the_unsteady_time(self) -> bool:
        parts = [(process, process.window.unsteady_part()) for process in self._processes]
        self._processes = [process.with_window(part) for process, part in parts if part]
        return len(self._processes) == len(parts)

    def _problem(self, found: Mapping[int, Rule], costs: Sequence[Cost]) -> Problem:
        worst = max(found, key=lambda index: found[index].cost.total_ns)
        measured = found[worst]
        program = self._processes[worst].program
        wording, own = measured.describe(program), measured.cost
        cost = own
        if self._is_job and own.ns and self._accounted:
            mean = Cost.mean([costs[index] for index in self._accounted])
            times = {name: getattr(mean, name) for name in ("ns", "window_ns", "ns_by_cause")}
            cost = replace(own, **times, ns_by_line=mean.ns_by_line if own.ns_by_line else {})
        message = " ".join([wording.message, *_details(cost)]).strip()
        asides = tuple(each for each in _details(cost) if "%" in each)
        if self._is_job and not isinstance(measured, Straggler):  # That one names its rank itself.
            ranks = {index: self._processes[index].trace.rank or 0 for index in found}
            if message == " ".join(asides):
                message = f"It is found on {named_ranks(ranks.values())}. {message}".strip()
            else:
                message = f"Rank {ranks.pop(worst)}: {message}"
                message += f" The same is found on {named_ranks(ranks.values())}." if ranks else ""
        line = own.line
        finding = Finding(
            measured.name,
            wording.title,
            message,
            wording.advice,
            as_code(wording.fix),
            (wording.try_with or None) if program.can_be_tried and not self._is_job else None,
            cost.share if cost.ns and cost.window_name == self._bar_window else None,
            own.total_ns,
            *((line.file, line.line, line.source) if line else (None, None, None)),
            *(own.worst_ns or (None, None)),
        )
        return Problem(measured, wording, worst, cost, finding, asides)


def _details(cost: Cost) -> Iterator[str]:
    if cost.few_steps:
        yield "Nearly all of it is in {:,} of the {:,} steps.".format(*cost.few_steps)
    if cost.is_spread:
        yield f"The time is {cost.place_in_words}."
    yield from filter(None, [cost.tracing_in_words])
