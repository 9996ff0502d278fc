"""What the report says and draws of the whole run, beyond its traced part."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.recording import Analysis
from nbprof.analysis.time.window import LeftOut
from nbprof.units import counted, duration, long_duration, rounded, size
from nbprof.views.report.blocks import Overview, Strip, WholeRun
from nbprof.views.report.palette import HOST_COLOUR, MEMORY_COLOUR

_SLICES = 120
_LONG_NS = 10 * 10**9
_FEWEST_ROWS = 10
_RECURRING = LeftOut.EVALUATION, LeftOut.CHECKPOINT


def stop_sentences(analysis: Analysis) -> list[str]:
    """If --stop ended the code, say so, and how long it would have run."""
    process = analysis.processes[0]
    run, steady = process.trace.run, process.course.steady
    if not (run and run.was_stopped):
        return []
    sentences = [f"Stopped after {counted(process.course.figures.steps or 0, 'step')}"]
    if run.length and steady and process.window.steps:
        overhead = process.overhead_within(process.window.spans)
        gpu_ns = process.breakdown.busy_ns if process.devices else 0
        total_ns = max(process.window.total_ns - (overhead.added_ns if overhead else 0), gpu_ns)
        extra = (process.window.left_out.get(why) for why in _RECURRING)
        total_ns += sum(each.total_ns for each in extra if each)
        count = len(steady) + sum(s.extra_work not in (None, "compile") for s in process.steps)
        whole = "this loop's" if run.length.of == "run" else "an epoch of"
        estimate = long_duration(total_ns * run.length.steps // count)
        sentences.append(f"At this pace, {whole} {run.length.steps:,} would take about {estimate}")
    return sentences


def watch_sentence(analysis: Analysis) -> str:
    totals, wall = analysis.processes[0].course.figures, long_duration(analysis.wall_ns)
    if not (totals.steps and totals.last_step_ns):
        return f"The code ran for {wall}, with no update, batch or call of nbprof.step() to watch"
    steps, pace = counted(totals.steps, "step"), duration(totals.last_step_ns)
    samples = max(row.samples or 0 for row in analysis.processes[0].course.rows[-3:])
    rate = f" ({rounded(samples * 1e9 / totals.last_step_ns)} samples/s)" if samples else ""
    return f"The code took {steps} in {wall}, and ended at {pace} a step{rate}"


def pace_block(analysis: Analysis) -> WholeRun | None:
    """Draw a run that was long or only watched, or that has a trend."""
    process = analysis.processes[0]
    course, rows = process.course, process.course.rows
    watched_ns = sum(row.total_ns for row in rows if not row.is_traced)
    has_a_trend = course.after_trace or course.in_trace or course.leak
    if len(rows) < _FEWEST_ROWS or not (has_a_trend or watched_ns > _LONG_NS or not process.steps):
        return None
    first_steps, steps = [row.first_step for row in rows], rows[-1].first_step + rows[-1].steps
    row_of = (
        np.searchsorted(first_steps, np.linspace(0, steps, _SLICES, endpoint=False), "right") - 1
    )
    step_ns = np.array([row.total_ns / row.steps for row in rows])[row_of]
    top_ns = min(step_ns.max(), 1.25 * np.quantile(step_ns, 0.95)) or 1
    ends = course.figures.first_step_ns, course.figures.last_step_ns
    words = " to ".join(duration(each) for each in ends if each)
    strips = [Strip("Step", words, HOST_COLOUR, tuple((step_ns / top_ns).clip(0, 1).tolist()))]
    if known := [(row.first_step, row.allocated_bytes) for row in rows if row.allocated_bytes]:
        sizes = np.interp(
            np.array(first_steps)[row_of], [s for s, _ in known], [b for _, b in known]
        )
        words = f"{size(known[0][1])} to {size(known[-1][1])}"
        strips.append(Strip("Memory", words, MEMORY_COLOUR, tuple((sizes / sizes.max()).tolist())))
    if process.steps and not all(row.is_traced for row in rows):
        levels = np.zeros(_SLICES)
        levels[[_SLICES * row.first_step // steps for row in rows if row.is_traced]] = 1
        levels[np.array([row.is_traced for row in rows])[row_of]] = 1
        strips.append(Strip("Traced", "", HOST_COLOUR, tuple(levels.tolist())))
    return WholeRun(Overview(tuple(strips), (True,) * _SLICES, "step 1", f"step {steps:,}"))
