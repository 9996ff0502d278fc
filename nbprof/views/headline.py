"""What a report opens with: the answer, in a sentence or two."""

from __future__ import annotations

from nbprof.analysis.evidence import Diagnosis
from nbprof.analysis.summary import Summary
from nbprof.units import counted, duration, percent
from nbprof.views.kernel_names import short_kernel_name

_HEALTHY_BUSY_SHARE = 0.85
_ONE_CALL_SHARE = 0.7
_IDLE_WORDS = {
    "dataloader": "waiting for the DataLoader",
    "sync": "refilling the queue after a sync",
    "compile": "compiling",
    "allocation": "allocating memory, which is usual in a first run",
    "gc": "garbage collection",
    "launch": "the overhead of operators and launches",
    "python": "Python code between operators",
    "other": "CPU operators, queued work that could not start, or a first run's slow CUDA calls",
    "unknown": "not recorded",
}


def headline(summary: Summary) -> str:
    trace, coverage = summary.trace, summary.coverage
    traced = duration(trace.traced.total_ns)
    if trace.untraced_reason:
        return f"Nothing was traced in {duration(trace.wall_ns)}, because {trace.untraced_reason}."
    if coverage.status == "missing":
        if coverage.launches:
            launches = counted(coverage.launches, "launch", "launches")
            return f"GPU activity was not captured: {launches} in {traced} left no record."
        return f"GPU activity was not captured, though a GPU was in use during these {traced}."
    top = next((diagnosis for diagnosis in summary.diagnoses if diagnosis.brief), None)
    if top and coverage.status != "partial":
        return _lead_with(top, summary)
    if coverage.status == "none":
        # Lines are recorded from the start, even if tracing had to wait for an import.
        span_ns = min(trace.wall_ns, sum(line.self_cpu_ns for line in summary.lines))
        span = duration(max(trace.traced.total_ns, span_ns))
        return f"No GPU work ran in {span}{_most_host_time(summary)}."

    subject = "The GPU was" if len(summary.devices) == 1 else "At least one GPU was"
    idle = summary.idle.by_cause()
    traced_ns = trace.traced.total_ns
    busy = f"{percent(traced_ns - sum(idle.values()), traced_ns)} of {traced}"
    if coverage.status == "partial":
        lost = f"{coverage.launches_without_activity:,} of {coverage.launches:,} launches"
        return f"{subject} busy for at least {busy}, but {lost} left no record."
    return f"{subject} busy for {busy}{_most_gpu_time(summary)}."


def all_clear(summary: Summary) -> str | None:
    """What to say when no rule fired, which is not always that all is well."""
    if summary.diagnoses or summary.trace.untraced_reason or not len(summary.trace.events):
        return None
    if summary.coverage.status in ("partial", "missing"):
        return "No findings, but the missing records may hide some."
    if not summary.devices or summary.steady_busy_share >= _HEALTHY_BUSY_SHARE:
        return "No findings: nothing looks wrong."
    idle = summary.idle.by_cause()
    return (
        "No findings: no known fault repeats. The largest part of the idle time is "
        f"{_IDLE_WORDS[max(idle, key=lambda cause: idle[cause])]}."
    )


def cause_clause(top: Diagnosis) -> str:
    line = top.stake.line
    place = f" at {line.file} line {line.line}" if line else ""
    return f"{percent(top.stake.share, 1)} is {top.brief}{place}; {top.hint}."


def _lead_with(top: Diagnosis, summary: Summary) -> str:
    cause, traced_ns = cause_clause(top), summary.trace.traced.total_ns
    warmups = 0 if top.stake.is_of_all_time else sum(step.warmup for step in summary.steps)
    after_warmup = f" after {counted(warmups, 'warm-up step')}" * bool(warmups)
    if not summary.devices:
        return f"No GPU work ran in {duration(traced_ns)}. Of the time{after_warmup}, {cause}"
    busy = summary.steady_busy_share
    if top.stake.is_of_all_time:
        busy = 1 - int(summary.idle.duration_ns.sum()) / traced_ns
    subject = "The GPU was" if len(summary.devices) == 1 else "The GPUs were"
    state = f"busy {percent(busy, 1)}" if top.is_device_work else f"idle {percent(1 - busy, 1)}"
    return f"{subject} {state} of the time{after_warmup}. {cause}"


def phases_sentence(summary: Summary) -> str | None:
    phases = _is_one_call(summary) and _phases(summary)
    if not phases or phases in headline(summary):
        return None
    return f"Of the {'GPU work' if summary.gpu_ns else 'time'}, {phases}."


def _is_one_call(summary: Summary) -> bool:
    """Whether a single line, such as trainer.train(), hides where the time went."""
    times_ns = [line.self_gpu_ns if summary.gpu_ns else line.self_cpu_ns for line in summary.lines]
    is_explained = sum(summary.phases_ns.values()) > (summary.gpu_ns or summary.traced.total_ns) / 4
    return bool(times_ns) and is_explained and max(times_ns) > _ONE_CALL_SHARE * sum(times_ns)


def _is_one_bare_line(summary: Summary) -> bool:
    return len(summary.lines) == 1 and _is_one_call(summary)


def _phases(summary: Summary) -> str:
    """Empty unless there are several."""
    whole_ns = summary.gpu_ns or summary.traced.total_ns
    (name, time_ns), *others = summary.phases_ns.items()
    rest = "".join(f", {percent(ns, whole_ns)} {n}" for n, ns in others if ns > whole_ns / 100)
    return rest and f"{percent(time_ns, whole_ns)} was {name}{rest}"


def _most_gpu_time(summary: Summary) -> str:
    if _is_one_call(summary) and (phases := _phases(summary)):
        return f". Of its work, {phases}"
    line = max(summary.lines, key=lambda line: line.self_gpu_ns, default=None)
    if line and line.self_gpu_ns and not _is_one_bare_line(summary):
        share = percent(line.self_gpu_ns, summary.gpu_ns)
        return f", and {share} of the GPU work came from {line.file} line {line.line}"
    sources = [(operator.self_gpu_ns, operator.name) for operator in summary.operators[:1]]
    sources += [(k.total_ns, short_kernel_name(k.name)) for k in summary.kernels[:1]]
    gpu_ns, name = max(sources, key=lambda source: source[0], default=(0, ""))
    if gpu_ns:
        return f", and {percent(gpu_ns, summary.gpu_ns)} of the GPU work was {name}"
    return ""


def _most_host_time(summary: Summary) -> str:
    if _is_one_call(summary) and (phases := _phases(summary)):
        return f"; {phases}"
    if summary.lines and not _is_one_bare_line(summary):
        line = max(summary.lines, key=lambda line: line.self_cpu_ns)
        return f"; {line.file} line {line.line} took the longest, {duration(line.self_cpu_ns)}"
    if summary.operators:
        operator = summary.operators[0]
        return f"; {operator.name} took the longest, {duration(operator.self_cpu_ns)}"
    return ""
