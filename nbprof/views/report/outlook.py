"""Sentences on how close the run came to the GPU's limit, and on what a change would save."""

from __future__ import annotations

from nbprof.analysis.diagnosis import Problem
from nbprof.analysis.efficiency.work import Work
from nbprof.analysis.recording import Analysis
from nbprof.analysis.replay.what_if import Factors, Prediction, predict
from nbprof.units import duration, percent
from nbprof.views.report.table import Figure

_ALMOST_NOTHING = 0.05
_LEAST_COVERED_SHARE = 0.2
_BOUNDS = {"compute": "arithmetic", "memory": "memory bandwidth"}


def limit_sentence(analysis: Analysis) -> str | None:
    """Say what limits the computing, or how to find out."""
    work, first = analysis.work, analysis.judged[0]
    if (work.covered_share or 0) < _LEAST_COVERED_SHARE:
        is_eager = first.program.framework == "PyTorch" and not first.program.uses_graphs
        if analysis.operators_by_shape or not (first.devices and is_eager):
            return None
        option = "--shapes" if first.trace.is_live else "record_shapes=True"
        return f"Record with `{option}` to see how close it came to the GPU's limit"
    covered = percent(work.covered_share or 0, 1)
    whole, device = ("GPU time", "GPU") if first.devices else ("operator time", "machine")
    subject = f"The operators whose work can be counted ({covered} of {whole})"
    if work.peak_share is None:
        return f"{subject} ran at {work.rate_in_words}"
    mostly = f", which for them is mostly set by {_BOUNDS[work.bound]}" if work.bound else ""
    return f"{subject} reached {percent(work.peak_share, 1)} of the {device}'s limit{mostly}"


def efficiency_cell(work: Work) -> Figure:
    """Rate a row, unless most of its time has no formula."""
    if 2 * (work.covered_share or 0) <= 1:
        return Figure("", None)
    if work.peak_share is None:
        return Figure(work.rate_in_words, work.flops_per_second)
    return Figure(f"{percent(work.peak_share, 1)} {work.bound or ''}".rstrip(), work.peak_share)


def rate_cell(work: Work, column: str | None) -> tuple[str, ...]:
    return (efficiency_cell(work),) if column else ()


def efficiency_column(analysis: Analysis) -> str | None:
    if not analysis.work.ns:
        return None
    return "rate" if analysis.work.peak_share is None else "of peak"


def prediction_in_words(analysis: Analysis, condition: str, prediction: Prediction) -> str:
    what, (low_ns, high_ns) = "a step" if prediction.is_of_a_step else "this", prediction.range_ns
    first = analysis.judged[0]
    limit = first.program.label(prediction.next_limit)
    untraced = ""
    if low_ns < (1 - _ALMOST_NOTHING) * high_ns:
        untraced = f" (as little as {duration(low_ns)} without tracing)"
    return (
        f"{condition}, {what} would take about {duration(prediction.after_ns)}{untraced} instead "
        f"of {duration(prediction.before_ns)}, and its largest cost would be {limit}."
    )


def remedy_sentence(analysis: Analysis, problem: Problem) -> str:
    """Predict the effect of mending a finding about the window, if a replay can."""
    process, remedy = analysis.processes[problem.process], problem.measured.remedy()
    if remedy is None or problem.measured.cost.window_name != process.window.name:
        return ""
    processes = [process] if remedy.change.work else analysis.judged
    return prediction_in_words(analysis, remedy.condition, predict(processes, remedy.change))


def faster_gpu_sentence(analysis: Analysis) -> str | None:
    if not (analysis.judged and all(p.devices and p.knows_idle_time for p in analysis.judged)):
        return None
    prediction = predict(analysis.judged, Factors(gpu=0.5), with_range=False)
    before_ns, after_ns = prediction.before_ns, prediction.after_ns
    if before_ns - after_ns < _ALMOST_NOTHING * before_ns:
        return "A GPU twice as fast would save almost nothing."
    return (
        f"A GPU twice as fast would save about {percent(before_ns - after_ns, before_ns)} of "
        f"{analysis.judged[0].window.name} ({duration(before_ns)} to {duration(after_ns)})."
    )
