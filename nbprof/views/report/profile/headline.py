"""The headline that opens a report: how the run ended, and what its largest cost was."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbprof.analysis.findings.cost import Cost, cost_to_host
from nbprof.analysis.findings.rules.base import Tier
from nbprof.analysis.findings.rules.memory_growth import MemoryGrowth
from nbprof.analysis.findings.rules.too_often import TooOften
from nbprof.analysis.findings.shares import Share
from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.options import WATCHED_ONLY
from nbprof.units import counted, duration, percent
from nbprof.views.report.profile.course import stop_sentences, watch_sentence
from nbprof.views.report.profile.efficiency import limit_sentence
from nbprof.views.report.profile.memory import snapshot_headline
from nbprof.views.report.profile.window import steady_steps, what_the_window_misses
from nbprof.views.report.profile.work import (
    costliest_work,
    is_gpu_busy,
    most_of_the_work,
    side_phases,
)

LEAST_SECOND_LOSS = 0.1
_LEAST_LEADING_SHARE = 0.2


def headline(analysis: Analysis) -> tuple[str, str]:
    """Give the one sentence that opens the report, and those that belong with the details."""
    sentences = list(_mistake(analysis))
    if analysis.fullest.trace.is_memory_snapshot:
        sentences += snapshot_headline(analysis.fullest)
    elif analysis.breakdown is None:
        sentences += _without_records(analysis)
    else:
        missed = what_the_window_misses(analysis)
        sentences += filter(None, [missed])
        sentences += _Answer(analysis, analysis.breakdown, is_of_a_part=bool(missed)).sentences()
        if not analysis.diagnosis.of(TooOften):
            sentences += filter(None, [side_phases(analysis)])
    first, *others = sentences
    if ending := _how_it_failed(analysis):
        first = f"{ending}; {first[0].lower() if first[1].islower() else first[0]}{first[1:]}"
    return f"{first}.", " ".join(f"{each}." for each in (*others, *_how_it_was_cut(analysis)))


def without_findings(analysis: Analysis) -> str | None:
    """Say what to try, or that no rule fired, which never means that all is well."""
    diagnosis, time = analysis.diagnosis, analysis.breakdown
    if diagnosis.problems or diagnosis.failures or analysis.error or not time:
        return None
    if time.bottleneck is Cause.COMPILE:
        return "Run it again to time the compiled code."
    if is_gpu_busy(analysis):  # The sentence on the families of kernel has the advice.
        return None
    if analysis.coverage.status == "partial" or not all(p.is_captured for p in analysis.processes):
        return "No rule found a specific fix, but the missing records may hide one."
    return "No rule found a specific fix."


def _mistake(analysis: Analysis) -> Iterator[str]:
    """Name a leak, and a trend or a mistake that is the top finding. Time understates them."""
    for rank, problem in enumerate(analysis.diagnosis.problems):
        leads = rank == 0 and problem.measured.tier <= Tier.MISTAKE
        is_named = leads or isinstance(problem.measured, MemoryGrowth)
        if is_named and analysis.processes[0].trace.is_live:
            line = problem.cost.line
            yield problem.finding.title + _in_brackets(line.place if line else "")


def _how_it_failed(analysis: Analysis) -> str | None:
    wall = duration(analysis.wall_ns)
    if analysis.error == "KeyboardInterrupt":
        return f"The code was interrupted (KeyboardInterrupt) after {wall}"
    return analysis.error and f"The code raised {analysis.error} after {wall}"


def _how_it_was_cut(analysis: Analysis) -> Iterator[str]:
    traced, wall = duration(analysis.traced.total_ns), duration(analysis.wall_ns)
    if analysis.truncated and analysis.traced.total_ns and not stop_sentences(analysis):
        is_live = analysis.processes[0].trace.is_live
        yield "The trace was cut short" + (f", and covers {traced} of {wall}" if is_live else "")


def _without_records(analysis: Analysis) -> Iterator[str]:
    trace, launches = analysis.processes[0].trace, analysis.coverage.launches
    traced, wall = duration(analysis.traced.total_ns), duration(analysis.wall_ns)
    own = (line for line in analysis.lines if not line.worker_ns)
    line = max(own, key=lambda line: line.self_cpu_ns, default=None)
    if analysis.is_job:
        yield f"{counted(len(analysis.ranks), 'rank')} ran for {wall}. Their work was not captured"
    elif trace.gaps.untraced_reason == WATCHED_ONLY:
        yield watch_sentence(analysis)
    elif trace.gaps.untraced_reason and not line:
        yield f"Nothing was traced in {wall}, because {trace.gaps.untraced_reason}"
    elif trace.gaps.untraced_reason and line:
        longest = f"of which {line.file} line {line.line} took the longest"
        yield f"The code ran for {wall}, and only its lines were timed, {longest}"
        return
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
    """Words the account of the window, leading with the top finding or else the bottleneck."""

    def __init__(self, analysis: Analysis, time: Breakdown, is_of_a_part: bool) -> None:
        self._analysis, self._time, self._is_of_a_part = analysis, time, is_of_a_part
        first = analysis.accounted[0]
        self._program, self._window = first.program, first.window.name
        self._gpus = sum(len(process.accounted_devices) for process in analysis.accounted)

    def sentences(self) -> Iterator[str]:
        time, lead = self._time, self._lead()
        computing_ns = time.ns_by_cause[Cause.COMPUTE]
        if lead is None or (lead.is_busy and lead.cause is Cause.COMPUTE):
            yield from self._about_compute(lead)
            yield from filter(None, [limit_sentence(self._analysis)])
            if (loss := self._largest_loss()) and loss.ns >= LEAST_SECOND_LOSS * time.window_ns:
                yield f"It also spent time {self._named(loss)}"
        else:
            yield "; ".join([self._about_a_loss(lead), *self._doubts(lead)])
            has_computing = Cause.COMPUTE in lead.ns_by_cause and not lead.is_idle
            if computing_ns > (time.idle_ns if self._gpus else lead.ns) and not has_computing:
                computing = percent(computing_ns, time.window_ns)
                yield f"{'Computing' if self._gpus else 'Operators'} took {computing}"
                yield from filter(None, [costliest_work(self._analysis)])
        coverage = self._analysis.coverage
        if lost := coverage.launches_without_activity:
            yield (
                f"{lost:,} of {coverage.launches:,} launches left no record, so the GPU may have "
                "been busier"
            )

    def _lead(self) -> Share | None:
        """Choose what the headline is about. None stands for computing as a whole."""
        shares, least_ns = self._analysis.shares, _LEAST_LEADING_SHARE * self._time.window_ns
        found = next((each for each in shares if each.problem and each.ns >= least_ns), None)
        if found or self._time.bottleneck is Cause.COMPUTE:
            return found
        # Findings may have taken all of that cause, in small parts.
        return max(shares, key=lambda each: each.ns_by_cause.get(self._time.bottleneck, 0))

    def _largest_loss(self) -> Share | None:
        losses = (each for each in self._analysis.shares if each.cause.is_loss)
        return max(losses, key=lambda each: each.ns, default=None)

    @property
    def _subject(self) -> str:
        analysis, first = self._analysis, self._analysis.accounted[0]
        if self._gpus > 1:
            subject = f"on average, each of the {self._gpus:,} GPUs"
        elif self._gpus:
            subject = "the GPU" if len(first.devices) == 1 else f"GPU {first.accounted_devices[0]}"
        else:
            ran = "ran on the CPU and"
            ranks = counted(len(analysis.ranks), "rank")
            subject = f"{ranks} {ran} on average" if analysis.is_job else f"the code {ran}"
        if self._is_of_a_part:
            part = steady_steps(analysis) if first.window.steps else "traced part"
            return f"In the {part}, {subject}"
        return subject[0].upper() + subject[1:]

    def _of_the_window(self, ns: int, cost: Cost | None = None) -> str:
        whole = "the steps' time" if cost and cost.few_steps else self._window
        return f"{percent(ns, self._time.window_ns)} of {whole}"

    def _about_compute(self, part: Share | None) -> Iterator[str]:
        computing_ns = self._time.ns_by_cause[Cause.COMPUTE]
        doing = "computing" if self._gpus else "in operators"
        sentence = f"{self._subject} spent {self._of_the_window(computing_ns)} {doing}"
        if part:
            whole, place = self._of_the_window(part.ns), _in_brackets(_place(self._cost(part)))
            yield f"{self._subject} spent {whole} {self._phrase(part)}{place}"
        else:
            yield sentence + most_of_the_work(self._analysis)
        if not part or 2 * part.ns < computing_ns:
            yield from filter(None, [costliest_work(self._analysis)])

    def _about_a_loss(self, loss: Share) -> str:
        time, cost = self._time, self._cost(loss)
        if loss.cause is Cause.UNKNOWN and self._gpus and not loss.problem:
            busy, unknown = self._of_the_window(time.busy_ns), cost.percent(loss.ns)
            return f"{self._subject} was busy for at least {busy}, and {unknown} is not known"
        if not (loss.is_idle and self._gpus):
            share, place = self._of_the_window(loss.ns, cost), _in_brackets(_place(cost))
            return f"{self._subject} spent {share} {self._phrase(loss)}{place}"
        idle = f"{self._subject} was idle for {self._of_the_window(time.idle_ns, cost)}"
        how = "mostly" if 2 * loss.ns > time.idle_ns else "partly"
        return f"{idle}, {how} {self._phrase(loss)}{_in_brackets(_place(cost))}"

    def _named(self, share: Share) -> str:
        cost = self._cost(share)
        figures = filter(None, [cost.percent(share.ns), _place(cost)])
        return f"{self._phrase(share)} ({', '.join(figures)})"

    def _phrase(self, share: Share) -> str:
        if share.problem and share.problem.wording.brief:
            return share.problem.wording.brief
        program = self._program
        phrase = program.phrase(share.cause) if self._gpus else program.phrase_on_host(share.cause)
        return phrase + " that no finding counts" * (
            share.is_remainder and share.cause is Cause.PYTHON
        )

    def _cost(self, share: Share) -> Cost:
        if share.problem:
            return share.problem.cost
        cost = self._analysis.cost_of(share.cause)
        return replace(cost, ns_by_line={}) if share.is_remainder else cost

    def _doubts(self, loss: Share) -> Iterator[str]:
        if loss.cause not in (Cause.LAUNCH, Cause.PYTHON) or loss.problem:
            return
        first = self._analysis.accounted[0]
        cost = cost_to_host(first, first.account.has(loss.cause))
        if cost.is_overhead_in_doubt:
            yield "much of that may be the cost of tracing itself"
        elif 2 * cost.tracing_share > cost.share:
            yield "most of that is the cost of tracing itself"
        elif (
            first.trace.is_live and cost.ns_by_line and 2 * sum(cost.ns_by_line.values()) < cost.ns
        ):
            yield "most of that was outside the code's own lines, as in starting the cell"


def _place(cost: Cost) -> str:
    """Name the line that has most of a cost, with no figure of its own."""
    line, time_ns = next(iter(cost.ns_by_line.items()), (None, 0))
    if line is None or 2 * time_ns < cost.ns:
        return ""
    return f"{'at' if cost.is_on_one_line else 'chiefly at'} {line.place}"


def _in_brackets(text: str) -> str:
    return f" ({text})" if text else ""
