"""The GPU, or on a CPU the whole loop, waits for batches."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.idle import Cause
from nbprof.analysis.rules.wording import share_of_time
from nbprof.units import duration

_LEAST_SHARE = 0.10
_WITH_WORKERS = re.compile(r"^enumerate\(DataLoader\)#_MultiProcessing")


def check(evidence: Evidence) -> Diagnosis | None:
    idle, calls = evidence.idle, evidence.busy_with(evidence.host.loading)
    if not evidence.knows_idle_time or len(calls) < 2:
        return None
    waiting = idle.cause == Cause.DATALOADER
    # The first batch also pays for starting the workers.
    later = evidence.idle_stake(waiting & (idle.start_ns >= calls.end_ns[0]))
    if not later.reaches(_LEAST_SHARE):
        return None
    has_workers = evidence.host.ranges(_WITH_WORKERS).any()
    stake = later if has_workers else evidence.idle_stake(waiting)
    mean_ns = int(np.mean((calls.end_ns - calls.start_ns)[1:]))
    who = "The GPU" if evidence.on_gpu else "The loop"
    message = (
        f"{who} waited for the DataLoader for {share_of_time(evidence, stake)}. A batch took "
        f"{duration(mean_ns)} on average, with {'' if has_workers else 'no '}worker processes."
    )
    if has_workers:
        hint = "try more workers or cheaper samples"
        advice = (
            "Raise num_workers, set persistent_workers=True, or do less for each sample "
            "(decode and resize ahead of time)."
        )
    else:
        hint = "try num_workers"
        advice = (
            "Load in parallel with DataLoader(num_workers=4). If the data is already in memory, "
            "index whole batches instead of single samples."
        )
    return Diagnosis("dataloader", stake, message, advice, "waiting for the DataLoader", hint)
