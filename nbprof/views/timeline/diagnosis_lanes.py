"""The lanes of steps, of the causes of idle time, of workers and of signposts."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from nbprof.analysis.findings.program import Program
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.causes import IDLE_CAUSES, Cause
from nbprof.analysis.time.steps import spans_on_host
from nbprof.model.columns import NONE, Ints
from nbprof.model.intervals import Intervals
from nbprof.model.markers import Signpost
from nbprof.units import elided
from nbprof.views.report.palette import CAUSE_COLOURS
from nbprof.views.report.targets import BATCH_KEY, key_of
from nbprof.views.timeline import palette
from nbprof.views.timeline.labels import Labels
from nbprof.views.timeline.origins import Origins
from nbprof.views.timeline.parts import Category, Label, SliceLane, Slices
from nbprof.views.timeline.rows import stacked

_LONGEST_SIGNPOST = 500


def step_lanes(process: ProcessAnalysis, labels: Labels) -> list[SliceLane]:
    steps, traced = process.steps, process.trace.traced
    if not steps:
        return []
    spans = spans_on_host(steps, traced)
    label = labels.add(
        Label(palette.STEP, f"Step {step.index}{' (warm-up)' if step.warmup else ''}")
        for step in steps
    )
    rows = stacked(Slices.of(spans.start_ns, spans.end_ns, label, step=np.arange(len(steps))))
    return [SliceLane("Steps", rows, hint="Each turn of the loop, as the host went through it")]


def idle_lanes(
    process: ProcessAnalysis, labels: Labels, origins: Origins, traced: Intervals
) -> list[SliceLane]:
    """Show why each device was idle, or with no GPU work why no operator ran.

    In a job, `traced` includes the time in which only other ranks were. Its cause is unknown.
    """
    if not (process.devices or (process.is_captured and process.trace.traced.total_ns)):
        return []
    cause_labels = labels.add(_cause_label(cause, process.program) for cause in IDLE_CAUSES)
    unseen = traced.minus(process.trace.traced)
    unknown = cause_labels[IDLE_CAUSES.index(Cause.UNKNOWN)].repeat(len(unseen))
    lanes = []
    for device in process.accounted_devices or [NONE]:
        account = process.accounts[device]
        if len(idle := account.take(account.is_idle)) or len(unseen):
            counted = {label: c.idle_time(process, device) for label, c in origins.findings.items()}
            title = f"GPU {device} idle" if len(process.devices) > 1 else "GPU idle"
            hint = "What the GPU was waiting for, whenever it had no work"
            if device == NONE:
                title, hint = "Outside operators", "What the code was doing while no operator ran"
            row = Slices.concatenate(
                [
                    _idle_slices(idle, counted, cause_labels, origins),
                    Slices.of(unseen.start_ns, unseen.end_ns, unknown),
                ]
            )
            row = row.take(np.argsort(row.start_ns, kind="stable"))
            lanes.append(SliceLane(title, (row,), "", hint, group=title, counts="none"))
    return lanes


def _idle_slices(
    idle: Account, counted: Mapping[int, Intervals], cause_labels: Ints, origins: Origins
) -> Slices:
    """Join the pieces that have the same cause and line, and that the same findings count."""
    edges_ns = [t for spans in counted.values() for t in (spans.start_ns, spans.end_ns)]
    pieces = Intervals(idle.start_ns, idle.end_ns)
    start_ns, end_ns = pieces.cut_at(np.concatenate([idle.start_ns[:0], *edges_ns]))
    piece = pieces.index_at(start_ns)
    cause, stack = idle.cause[piece], idle.stack[piece]
    findings = [np.where(spans.holds(start_ns), label, NONE) for label, spans in counted.items()]
    opens = np.ones(len(piece), bool)
    opens[1:] = (start_ns[1:] > end_ns[:-1]) | np.diff([cause, stack, *findings]).any(axis=0)
    label = cause_labels[cause[opens] - IDLE_CAUSES[0]]
    origin = origins.of_stacks(stack[opens], [each[opens] for each in findings])
    return Slices.of(start_ns[opens], end_ns[np.roll(opens, -1)], label, origin=origin)


def worker_lanes(process: ProcessAnalysis, labels: Labels) -> list[SliceLane]:
    """Give each of a DataLoader's workers a lane, which its successors in later epochs share."""
    workers, lanes = process.trace.workers, []
    for number in sorted({worker.number for worker in workers}):
        batches = Intervals.concatenate([each.batches for each in workers if each.number == number])
        label = labels.add([Label(palette.BATCH, "Making a batch", keys=(BATCH_KEY,))]).repeat(
            len(batches)
        )
        rows = stacked(Slices.of(batches.start_ns, batches.end_ns, label))
        lanes.append(SliceLane(f"Worker {number}", rows, hint="A process of the DataLoader"))
    return lanes


def signpost_lanes(process: ProcessAnalysis, labels: Labels) -> list[SliceLane]:
    signposts = sorted(process.trace.signposts, key=lambda signpost: signpost.time_ns)
    if not signposts:
        return []
    time_ns = [signpost.time_ns for signpost in signposts]
    row = Slices.of(time_ns, time_ns, labels.add(map(_signpost_label, signposts)))
    return [SliceLane("Signposts", (row,), hint="Moments that the code marked", markers=True)]


def _cause_label(cause: Cause, program: Program) -> Label:
    # The time bar already has a legend of the causes.
    category = Category("Idle", CAUSE_COLOURS[cause.key], in_legend=False)
    return Label(category, program.label(cause), keys=(key_of("idle", cause.key),))


def _signpost_label(signpost: Signpost) -> Label:
    parameters = json.dumps(signpost.parameters, ensure_ascii=False) if signpost.parameters else ""
    name, detail = (
        elided(text, _LONGEST_SIGNPOST)
        for text in (f"{signpost.category}: {signpost.name}", parameters)
    )
    return Label(palette.SIGNPOST, name, detail)
