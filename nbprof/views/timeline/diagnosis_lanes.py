"""The lanes of steps, of the causes of idle time, of workers and of signposts."""

from __future__ import annotations

import json

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.program import Program
from nbprof.analysis.time.causes import IDLE_CAUSES, Cause
from nbprof.analysis.time.steps import spans_on_host
from nbprof.model.intervals import Intervals
from nbprof.model.markers import Signpost
from nbprof.paths import without_home
from nbprof.units import elided
from nbprof.views.palette import CAUSE_COLOURS
from nbprof.views.targets import key_of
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
    return [SliceLane("Steps", stacked(Slices.of(spans.start_ns, spans.end_ns, label)))]


def idle_lanes(process: ProcessAnalysis, labels: Labels, origins: Origins) -> list[SliceLane]:
    if not process.devices:
        return []
    cause_labels = labels.add(_cause_label(cause, process.program) for cause in IDLE_CAUSES)
    lanes = []
    for device in process.judged_devices:
        account = process.accounts[device]
        if not len(idle := account.take(account.is_idle)):
            continue
        opens = np.ones(len(idle), bool)
        opens[1:] = idle.start_ns[1:] > idle.end_ns[:-1]
        opens[1:] |= (np.diff(idle.cause) != 0) | (np.diff(idle.stack) != 0)
        label = cause_labels[idle.cause[opens] - IDLE_CAUSES[0]]
        origin = origins.of_stacks(idle.stack[opens])
        row = Slices.of(idle.start_ns[opens], idle.end_ns[np.roll(opens, -1)], label, origin=origin)
        title = f"GPU {device} idle" if len(process.devices) > 1 else "GPU idle"
        lanes.append(SliceLane(title, (row,), "by cause", group=title))
    return lanes


def worker_lanes(process: ProcessAnalysis, labels: Labels) -> list[SliceLane]:
    """Give each of a DataLoader's workers a lane, which its successors in later epochs share."""
    workers, lanes = process.trace.workers, []
    for number in sorted({worker.number for worker in workers}):
        batches = Intervals.concatenate([each.batches for each in workers if each.number == number])
        label = labels.add([Label(palette.BATCH, "Making a batch")]).repeat(len(batches))
        lanes.append(
            SliceLane(
                f"Worker {number}", stacked(Slices.of(batches.start_ns, batches.end_ns, label))
            )
        )
    return lanes


def signpost_lanes(process: ProcessAnalysis, labels: Labels) -> list[SliceLane]:
    signposts = sorted(process.trace.signposts, key=lambda signpost: signpost.time_ns)
    if not signposts:
        return []
    time_ns = [signpost.time_ns for signpost in signposts]
    row = Slices.of(time_ns, time_ns, labels.add(map(_signpost_label, signposts)))
    return [SliceLane("Signposts", (row,), markers=True)]


def _cause_label(cause: Cause, program: Program) -> Label:
    # The time bar already has a legend of the causes.
    category = Category("Idle", CAUSE_COLOURS[cause.key], in_legend=False)
    return Label(category, program.label(cause), key=key_of("idle", cause.key))


def _signpost_label(signpost: Signpost) -> Label:
    parameters = json.dumps(signpost.parameters, ensure_ascii=False) if signpost.parameters else ""
    name, detail = (
        elided(without_home(text), _LONGEST_SIGNPOST)
        for text in (f"{signpost.category}: {signpost.name}", parameters)
    )
    return Label(palette.SIGNPOST, name, detail)
