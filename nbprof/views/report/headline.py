"""The headline that opens a report, and the other sentences that sum up the recording."""

from __future__ import annotations

from nbprof.analysis.diagnosis import Problem
from nbprof.analysis.recording import Analysis
from nbprof.analysis.rules.straggler import Straggler
from nbprof.analysis.time.causes import CAUSES
from nbprof.units import counted, duration, percent
from nbprof.views.kernel_names import short_kernel_name

_HEALTHY_BUSY_SHARE = 0.85
_ONE_CALL_SHARE = 0.7


def headline(analysis: Analysis) -> str:
    if not analysis.truncated or not analysis.traced.total_ns:
        return _answer(analysis)
    if not analysis.processes[0].trace.is_live:
        return f"The trace was cut short. {_answer(analysis)}"
    traced, wall = duration(analysis.traced.total_ns), duration(analysis.wall_ns)
    return f"The trace was cut short, and covers {traced} of {wall}. {_answer(analysis)}"


def _answer(analysis: Analysis) -> str:
    processes, coverage = analysis.processes, analysis.coverage
    if not any(process.is_captured for process in processes):
        return _why_nothing_was_captured(analysis)
    top = _top_problem(analysis)
    if top and (analysis.is_job or coverage.status != "partial"):
        line = top.measured.cost.line
        place = f" at {line.file} line {line.line}" if line else ""
        share = percent(top.measured.cost.share, 1)
        return (
            f"{_opening(analysis, top)} {share} is {top.wording.brief}{place}; {top.wording.hint}."
        )
    if analysis.is_job:
        recorded = [process for process in processes if process.is_captured]
        whole_ns = sum(process.trace.traced.total_ns for process in recorded)
        computing = percent(sum(each.activity.computing.total_ns for each in recorded), whole_ns)
        exposed = percent(sum(each.activity.exposed.total_ns for each in recorded), whole_ns)
        return (
            f"{_ranks_ran(analysis)} They computed for {computing} of the time and only "
            f"communicated for {exposed}."
        )
    if coverage.status == "none":
        # Lines are recorded from the start, even if tracing had to wait for an import.
        lines_ns = min(analysis.wall_ns, sum(line.self_cpu_ns for line in analysis.lines))
        span = duration(max(analysis.traced.total_ns, 0 if analysis.truncated else lines_ns))
        return f"No GPU work ran in {span}{_most_host_time(analysis)}."

    subject = "The GPU was" if len(analysis.devices) == 1 else "At least one GPU was"
    time = analysis.breakdown
    busy = f"{percent(time.busy_ns, time.window_ns)} of {duration(time.window_ns)}"
    if coverage.status == "partial":
        lost = f"{coverage.launches_without_activity:,} of {coverage.launches:,} launches"
        return f"{subject} busy for at least {busy}, but {lost} left no record."
    return f"{subject} busy for {busy}{_most_gpu_time(analysis)}."


def without_findings(analysis: Analysis) -> str | None:
    """Say what it means that no rule fired, which is not always that all is well."""
    diagnosis = analysis.diagnosis
    has_events = any(len(process.events) for process in analysis.processes)
    if diagnosis.problems or diagnosis.failures or not has_events:
        return None
    if analysis.coverage.status == "partial" or not all(p.is_captured for p in analysis.processes):
        return "No findings, but the missing records may hide some."
    sentence = "No known performance problem was found."
    if not analysis.devices or analysis.steady_breakdown.busy_share >= _HEALTHY_BUSY_SHARE:
        return sentence
    idle = analysis.breakdown.idle_by_cause
    largest = CAUSES[max(idle, key=idle.__getitem__)]
    return f"{sentence} The largest part of the idle time is {largest.phrase}."


def _why_nothing_was_captured(analysis: Analysis) -> str:
    traced, launches = duration(analysis.traced.total_ns), analysis.coverage.launches
    if analysis.is_job:
        return f"{_ranks_ran(analysis)} Their work was not captured."
    if reason := analysis.processes[0].trace.untraced_reason:
        return f"Nothing was traced in {duration(analysis.wall_ns)}, because {reason}."
    if launches:
        lost = counted(launches, "launch", "launches")
        return f"GPU activity was not captured: {lost} in {traced} left no record."
    return f"GPU activity was not captured, though a GPU was in use during these {traced}."


def _top_problem(analysis: Analysis) -> Problem | None:
    """Choose the costliest, unless there is a straggler: it distorts every other rank's figures."""
    timed = (problem for problem in analysis.diagnosis.problems if problem.wording.brief)
    return analysis.diagnosis.of(Straggler) or next(timed, None)


def _ranks_ran(analysis: Analysis) -> str:
    span_ns = analysis.traced.total_ns or analysis.wall_ns
    return f"{counted(len(analysis.ranks), 'rank')} ran for {duration(span_ns)}."


def _opening(analysis: Analysis, top: Problem) -> str:
    """Describe the time of which the top problem is a share."""
    if analysis.is_job:
        return _ranks_ran(analysis)
    is_of_all_time = top.measured.cost.is_of_all_time
    warmups = 0 if is_of_all_time else sum(step.warmup for step in analysis.steps)
    after_warmup = f" after {counted(warmups, 'warm-up step')}" if warmups else ""
    if not analysis.devices:
        return (
            f"No GPU work ran in {duration(analysis.traced.total_ns)}. Of the time{after_warmup},"
        )
    busy = (analysis.breakdown if is_of_all_time else analysis.steady_breakdown).busy_share
    state = (
        f"busy {percent(busy, 1)}" if top.wording.is_device_work else f"idle {percent(1 - busy, 1)}"
    )
    subject = "The GPU was" if len(analysis.devices) == 1 else "The GPUs were"
    return f"{subject} {state} of the time{after_warmup}."


def phases_sentence(analysis: Analysis) -> str | None:
    phases = _phases(analysis)
    if not phases or phases in headline(analysis):
        return None
    return f"Of the {'GPU work' if analysis.gpu_ns else 'time'}, {phases}."


def _one_line_dominates(analysis: Analysis) -> bool:
    """Whether a single line, such as trainer.train(), hides where the time went."""
    times_ns = [
        line.self_gpu_ns if analysis.gpu_ns else line.self_cpu_ns for line in analysis.lines
    ]
    is_explained = sum(analysis.phases_ns.values()) > _work_ns(analysis) / 4
    return bool(times_ns) and is_explained and max(times_ns) > _ONE_CALL_SHARE * sum(times_ns)


def _work_ns(analysis: Analysis) -> int:
    """Return the total that phases are shares of: all GPU work, or with none the traced time."""
    return analysis.gpu_ns or sum(each.trace.traced.total_ns for each in analysis.processes)


def _is_one_line_run(analysis: Analysis) -> bool:
    return len(analysis.lines) == 1 and _one_line_dominates(analysis)


def _phases(analysis: Analysis) -> str:
    """List the phases' shares, but only if there are several and one line hides them."""
    if not _one_line_dominates(analysis):
        return ""
    whole_ns = _work_ns(analysis)
    (name, time_ns), *others = analysis.phases_ns.items()
    rest = "".join(f", {percent(ns, whole_ns)} {n}" for n, ns in others if ns > whole_ns / 100)
    return rest and f"{percent(time_ns, whole_ns)} was {name}{rest}"


def _most_gpu_time(analysis: Analysis) -> str:
    if phases := _phases(analysis):
        return f". Of its work, {phases}"
    line = max(analysis.lines, key=lambda line: line.self_gpu_ns, default=None)
    if line and line.self_gpu_ns and not _is_one_line_run(analysis):
        share = percent(line.self_gpu_ns, analysis.gpu_ns)
        return f", and {share} of the GPU work came from {line.file} line {line.line}"
    sources = [(operator.self_gpu_ns, operator.name) for operator in analysis.operators[:1]]
    sources += [(k.total_ns, short_kernel_name(k.name)) for k in analysis.kernels[:1]]
    gpu_ns, name = max(sources, key=lambda source: source[0], default=(0, ""))
    if gpu_ns:
        return f", and {percent(gpu_ns, analysis.gpu_ns)} of the GPU work was {name}"
    return ""


def _most_host_time(analysis: Analysis) -> str:
    if phases := _phases(analysis):
        return f"; {phases}"
    if analysis.lines and not _is_one_line_run(analysis):
        line = max(analysis.lines, key=lambda line: line.self_cpu_ns)
        return f"; {line.file} line {line.line} took the longest, {duration(line.self_cpu_ns)}"
    if analysis.operators:
        operator = analysis.operators[0]
        return f"; {operator.name} took the longest, {duration(operator.self_cpu_ns)}"
    return ""
