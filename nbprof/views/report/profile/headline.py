"""The headline that opens a report: how the run ended, and what its largest cost was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nbprof.analysis.findings.cost import ALL_TRACED_TIME, Cost, cost_to_host
from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.findings.rules.straggler import Straggler
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.units import counted, duration, percent
from nbprof.views.report.profile.efficiency import limit_sentence
from nbprof.views.report.profile.memory import snapshot_headline
from nbprof.views.report.profile.window import steady_steps, what_the_window_misses
from nbprof.views.report.profile.work import costliest_work, side_phases

LEAST_SECOND_LOSS = 0.1
_LEAST_LEADING_SHARE = 0.2
_HINTS_WITH_NO_RULE = {
    Cause.COMPILE: "Run it again to time the compiled code",
    Cause.GC: "Keep `gc.collect()` out of loops, and call `gc.freeze()` after set-up",
}


def headline(analysis: Analysis) -> str:
    sentences = [*_how_it_ended(analysis)]
    if analysis.fullest.trace.is_memory_snapshot:
        sentences += snapshot_headline(analysis.fullest)
    elif analysis.breakdown is None:
        sentences += _without_records(analysis)
    else:
        missed = what_the_window_misses(analysis)
        sentences += filter(None, [missed])
        sentences += _Answer(analysis, analysis.breakdown, is_of_a_part=bool(missed)).sentences()
        sentences += filter(None, [side_phases(analysis)])
    return " ".join(f"{sentence}." for sentence in sentences)


def without_findings(analysis: Analysis) -> str | None:
    """Say that no rule fired, which never means that all is well."""
    diagnosis = analysis.diagnosis
    if diagnosis.problems or diagnosis.failures or analysis.error or not analysis.breakdown:
        return None
    if analysis.breakdown.bottleneck in _HINTS_WITH_NO_RULE:
        return None
    if analysis.coverage.status == "partial" or not all(p.is_captured for p in analysis.processes):
        return "No rule found a specific fix, but the missing records may hide one."
    return "No rule found a specific fix."


def _how_it_ended(analysis: Analysis) -> Iterator[str]:
    traced, wall = duration(analysis.traced.total_ns), duration(analysis.wall_ns)
    if analysis.error == "KeyboardInterrupt":
        yield f"The code was interrupted (KeyboardInterrupt) after {wall}"
    elif analysis.error:
        yield f"The code raised {analysis.error} after {wall}"
    if analysis.truncated and analysis.traced.total_ns:
        is_live = analysis.processes[0].trace.is_live
        yield "The trace was cut short" + (f", and covers {traced} of {wall}" if is_live else "")


def _without_records(analysis: Analysis) -> Iterator[str]:
    trace, launches = analysis.processes[0].trace, analysis.coverage.launches
    traced, wall = duration(analysis.traced.total_ns), duration(analysis.wall_ns)
    own = (line for line in analysis.lines if not line.worker_ns)
    line = max(own, key=lambda line: line.self_cpu_ns, default=None)
    if analysis.is_job:
        yield f"{counted(len(analysis.ranks), 'rank')} ran for {wall}. Their work was not captured"
    elif trace.gaps.untraced_reason and not line:
        yield f"Nothing was traced in {wall}, because {trace.gaps.untraced_reason}"
    elif trace.gaps.untraced_reason:
        yield f"The code ran for {wall}, and only its lines were timed"
    elif device := trace.gaps.unread_device:
        yield f"These {traced} have work on {device} devices, which nbprof cannot read"
    elif launches:
        lost = counted(launches, "launch", "launches")
        yield f"GPU activity was not captured: {lost} in {traced} left no record"
    elif analysis.coverage.status == "missing":
        yield f"GPU activity was not captured, though a GPU was in use during these {traced}"
    else:
        yield "The trace holds no work"
    if line and line.self_cpu_ns:
        yield (
            f"On the host, {line.file} line {line.line} took the longest, "
            f"{duration(line.self_cpu_ns)}"
        )
    elif operator := next(iter(analysis.operators), None):
        yield f"On the host, {operator.name} took the longest, {duration(operator.self_cpu_ns)}"


class _Answer:
    """Words the account of the window, leading with its bottleneck."""

    def __init__(self, analysis: Analysis, time: Breakdown, is_of_a_part: bool) -> None:
        self._analysis, self._time, self._is_of_a_part = analysis, time, is_of_a_part
        first = analysis.accounted[0]
        self._program, self._window = first.program, first.window.name
        self._gpus = sum(len(process.accounted_devices) for process in analysis.accounted)
        self._straggler = analysis.diagnosis.of(Straggler)

    def sentences(self) -> Iterator[str]:
        time, cause = self._time, self._time.bottleneck
        if self._straggler:
            yield from self._about_the_straggler(self._straggler)
        if cause is Cause.COMPUTE:
            yield from self._about_compute()
            yield from filter(None, [limit_sentence(self._analysis)])
            if time.share(loss := time.largest_loss) >= LEAST_SECOND_LOSS:
                yield f"It also spent time {self._named(loss)}"
                yield from self._hint(loss)
        else:
            yield self._about_a_loss(cause)
            yield from self._qualifiers(cause)
            yield from self._hint(cause)
            if time.ns_by_cause[Cause.COMPUTE] > (
                time.idle_ns if self._gpus else self._phrase_and_cost(cause)[1].ns
            ):
                computing = percent(time.ns_by_cause[Cause.COMPUTE], time.window_ns)
                yield f"{'Computing' if self._gpus else 'Operators'} took {computing}"
                yield from filter(None, [costliest_work(self._analysis)])
        coverage = self._analysis.coverage
        if lost := coverage.launches_without_activity:
            yield (
                f"{lost:,} of {coverage.launches:,} launches left no record, so the GPU may have "
                "been busier"
            )

    def _about_the_straggler(self, problem: Problem) -> Iterator[str]:
        cost, rank = problem.measured.cost, self._analysis.ranks[problem.process].rank
        place = f", losing the most time at {cost.line.place}" if cost.line else ""
        yield f"Rank {rank} kept the others waiting for {cost.share_in_words}{place}"
        yield problem.wording.hint

    @property
    def _subject(self) -> str:
        analysis, first = self._analysis, self._analysis.accounted[0]
        if self._gpus > 1:
            subject = f"on average, each of the {self._gpus:,} GPUs"
        elif self._gpus:
            subject = "the GPU" if len(first.devices) == 1 else f"GPU {first.accounted_devices[0]}"
        else:
            span_ns = analysis.traced.total_ns if first.trace.is_live else first.active.total_ns
            is_said = analysis.error or analysis.truncated or self._is_of_a_part
            ran = f"ran on the CPU{'' if is_said else f' for {duration(span_ns)}'} and"
            ranks = counted(len(analysis.ranks), "rank")
            subject = f"{ranks} {ran} on average" if analysis.is_job else f"the code {ran}"
        if self._is_of_a_part:
            part = steady_steps(analysis) if first.window.steps else "traced part"
            return f"In the {part} ({duration(self._time.window_ns)}), {subject}"
        return subject[0].upper() + subject[1:]

    def _share(self, ns: int) -> str:
        return f"{percent(ns, self._time.window_ns)} of {self._window}"

    def _about_compute(self) -> Iterator[str]:
        computing_ns = self._time.ns_by_cause[Cause.COMPUTE]
        doing = "computing" if self._gpus else "in operators"
        sentence = f"{self._subject} spent {self._share(computing_ns)} {doing}"
        phrase, cost = self._phrase_and_cost(Cause.COMPUTE)
        is_named = self._problem_for(Cause.COMPUTE) and phrase != Cause.COMPUTE.phrase
        if is_named:
            sentence += f", and {cost.percent(cost.ns)} {phrase}{_in_brackets(cost.place_in_words)}"
        yield sentence
        yield from self._hint(Cause.COMPUTE)
        if not is_named or 2 * cost.ns < computing_ns:
            yield from filter(None, [costliest_work(self._analysis)])

    def _about_a_loss(self, cause: Cause) -> str:
        time, cost = self._time, self._analysis.cost_of(cause)
        if cause is Cause.UNKNOWN and self._gpus:
            busy, unknown = self._share(time.busy_ns), percent(cost.ns, cost.window_ns)
            return f"{self._subject} was busy for at least {busy}, and {unknown} is not known"
        if cause.is_busy or not self._gpus:
            phrase, cost = self._phrase_and_cost(cause)
            place = _in_brackets(cost.place_in_words)
            return f"{self._subject} spent {self._share(cost.ns)} {phrase}{place}"
        idle = f"{self._subject} was idle for {self._share(time.idle_ns)}"
        if 2 * self._phrase_and_cost(cause)[1].ns > time.idle_ns:
            return f"{idle}, mostly {self._named(cause)}"
        if larger := self._larger_than(cause):
            cost = larger.measured.cost
            causes = (each for each, _ in Counter(cost.ns_by_cause).most_common(2))
            phrase = larger.wording.brief or " or ".join(map(self._program.phrase, causes))
            return f"{idle}, partly {_with_figures(phrase, cost)}, and partly {self._named(cause)}"
        return f"{idle}. The largest part of that was spent {self._named(cause)}"

    def _larger_than(self, cause: Cause) -> Problem | None:
        """Find a finding whose idle time, from several other causes, exceeds this one's."""

        def idle_ns(problem: Problem) -> int:
            cost = problem.measured.cost
            others = (ns for c, ns in cost.ns_by_cause.items() if c is not cause and not c.is_busy)
            return sum(others) if cost.window_name == self._window else 0

        largest = max(self._analysis.diagnosis.problems, key=idle_ns, default=None)
        if largest is None or cause.is_busy or self._analysis.is_job:
            return None
        return largest if idle_ns(largest) > self._phrase_and_cost(cause)[1].ns else None

    def _named(self, cause: Cause) -> str:
        return _with_figures(*self._phrase_and_cost(cause))

    def _phrase_and_cost(self, cause: Cause) -> tuple[str, Cost]:
        """Describe the cause, or else a finding that says more about most of it."""
        problem = self._problem_for(cause)
        if problem and problem.wording.brief and not self._analysis.is_job:
            return problem.wording.brief, problem.measured.cost
        phrase = self._program.phrase(cause) if self._gpus else self._program.phrase_on_host(cause)
        return phrase, replace(
            self._analysis.cost_of(cause),
            ns=self._time.ns_by_cause[cause],
            window_ns=self._time.window_ns,
        )

    def _problem_for(self, cause: Cause) -> Problem | None:
        """Find the finding that explains the most of a cause, preferring one that says more."""
        least = self._time.share(cause) / 2
        if cause is Cause.COMPUTE:
            least = _LEAST_LEADING_SHARE

        def part(problem: Problem) -> float:
            cost = problem.measured.cost
            is_of_the_window = cost.window_name in (self._window, ALL_TRACED_TIME)
            return is_of_the_window * cost.ns_by_cause.get(cause, 0) / (cost.window_ns or 1)

        problems = [each for each in self._analysis.diagnosis.problems if part(each) > least]
        return max(problems, key=lambda each: (bool(each.wording.brief), part(each)), default=None)

    def _hint(self, cause: Cause) -> Iterator[str]:
        is_first = cause is self._time.bottleneck
        problem = (is_first and self._larger_than(cause)) or self._problem_for(cause)
        if self._straggler:  # It distorts every other rank's figures.
            return
        if problem and problem.wording.hint:
            yield problem.wording.hint
        elif cause in _HINTS_WITH_NO_RULE:
            yield _HINTS_WITH_NO_RULE[cause]

    def _qualifiers(self, cause: Cause) -> Iterator[str]:
        if cause not in (Cause.LAUNCH, Cause.PYTHON) or self._problem_for(cause):
            return
        first = self._analysis.accounted[0]
        cost = cost_to_host(first, first.account.has(cause))
        if cost.is_overhead_in_doubt:
            yield "Much of that may be the cost of tracing itself"
        elif 2 * cost.tracing_share > cost.share:
            yield "Most of that is the cost of tracing itself"
        elif (
            first.trace.is_live and cost.ns_by_line and 2 * sum(cost.ns_by_line.values()) < cost.ns
        ):
            yield "Most of that was outside the code's own lines, as in starting the cell"


def _with_figures(phrase: str, cost: Cost) -> str:
    return f"{phrase} ({', '.join(filter(None, [cost.percent(cost.ns), cost.place_in_words]))})"


def _in_brackets(text: str) -> str:
    return f" ({text})" if text else ""
