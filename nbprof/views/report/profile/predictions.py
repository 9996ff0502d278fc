"""Sentences on what a change would save, from the replay."""

from __future__ import annotations

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.findings.rules.base import GPU_BOUND_SHARE
from nbprof.analysis.findings.rules.dataloader import Dataloader
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.analysis.replay.replay import Factors
from nbprof.analysis.replay.what_if import NoPrediction, Prediction
from nbprof.model.intervals import Intervals
from nbprof.units import duration, percent

_ALMOST_NOTHING = 0.05


def prediction_in_words(analysis: Analysis, condition: str, prediction: Prediction) -> str:
    what = "a step" if prediction.is_of_a_step else "this"
    limit = analysis.accounted[0].program.label(prediction.next_limit)
    sentence = (
        f"{condition}, {what} would {_takes(prediction.before_ns, prediction.after_ns)}, and its "
        f"largest cost would be {limit}."
    )
    before_ns, after_ns = prediction.untraced_ns
    if 0 < after_ns < (1 - _ALMOST_NOTHING) * prediction.after_ns and before_ns:
        sentence += f" Without tracing, it would {_takes(before_ns, after_ns)}."
    return sentence


def _takes(before_ns: int, after_ns: int) -> str:
    before, after = duration(before_ns), duration(after_ns)
    if after == before:
        return f"still take about {before}"
    return (
        f"take about {after} instead of {before}"
        if after_ns
        else f"take no time instead of {before}"
    )


def loader_sentence(analysis: Analysis, problem: Problem) -> str:
    """For a finding about the DataLoader, predict the time without it.

    No other fix is predicted, since nothing says by what factor it would change any time.
    """
    window = analysis.processes[problem.process].window
    if (
        not isinstance(problem.measured, Dataloader)
        or problem.measured.cost.window_name != window.name
    ):
        return ""
    prediction = _predicted(analysis, Factors(dataloader=0))
    if prediction is None or _saves_little(prediction) or not prediction.after_ns:
        return ""
    return prediction_in_words(analysis, "With no wait for batches", prediction)


def faster_gpu_sentence(analysis: Analysis) -> str | None:
    has_gpus = all(process.devices for process in analysis.accounted)
    if not (has_gpus and (prediction := _predicted(analysis, Factors(gpu=0.5)))):
        return None
    if _saves_little(prediction):
        first = analysis.accounted[0]
        if first.overhead is None and first.breakdown.busy_share >= GPU_BOUND_SHARE:
            return None  # The host only just keeps up, and another tool's profiler has slowed it.
        return "A GPU twice as fast would save almost nothing."
    before_ns, after_ns = prediction.before_ns, prediction.after_ns
    return (
        f"A GPU twice as fast would save about {percent(before_ns - after_ns, before_ns)} of "
        f"{analysis.accounted[0].window.name} ({duration(before_ns)} to {duration(after_ns)})."
    )


def _predicted(analysis: Analysis, change: Factors) -> Prediction | None:
    if any(map(_may_wait_for_a_thread, analysis.accounted)):
        return None
    try:
        return Prediction(analysis.accounted, change)
    except NoPrediction:
        return None


def _may_wait_for_a_thread(process: ProcessAnalysis) -> bool:
    """Whether another thread ran the user's code for most of the window, as a producer does.

    Queues between threads are not in a trace, so after any speed-up it could set the pace.
    """
    if (log := process.trace.line_log) is None:
        return False
    elsewhere = Intervals.of(log.runs, log.runs.lane != log.main_lane)
    return 2 * elsewhere.intersection(process.window.spans).total_ns > process.window.total_ns


def _saves_little(prediction: Prediction) -> bool:
    return prediction.after_ns >= (1 - _ALMOST_NOTHING) * prediction.before_ns
