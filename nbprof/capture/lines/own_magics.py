"""Keeping nbprof's own magics, such as `%gputrace stop`, out of the user's lines."""

from __future__ import annotations

import re

import numpy as np

from nbprof.capture.lines.line_recorder import KINDS, NO_LINE, LineRecorder
from nbprof.source.sources import Sources

# Not the line magic %gpuprofile, whose statement is the user's.
_OWN_MAGIC = re.compile(
    r"\s*(%%gpuprofile|%gpu(trace|state|memory)|%(un|re)?load_ext\s+nbprof"
    r"""|get_ipython\(\)\.run_line_magic\(["']gpu(trace|state|memory))\b"""
)


def erase_own_magics(recorder: LineRecorder, sources: Sources) -> list[tuple[int, int]]:
    """Give the runs of those lines to no line, and return when each began and ended."""
    ours = {
        number
        for number, stack in enumerate(recorder.stacks)
        if _OWN_MAGIC.match(sources.line_at(stack.code, stack.offset).source)
    }
    for totals in (recorder.folded_ns, recorder.folded_entries):
        for entry in [entry for entry in totals if entry // KINDS in ours]:
            del totals[entry]
    log = recorder.log
    runs = np.flatnonzero(np.isin(np.array(log[1:-2:2], np.int64) // KINDS, [*ours])).tolist()
    for run in runs:
        log[2 * run + 1] = KINDS * NO_LINE
    return [(log[2 * run], log[2 * run + 2]) for run in runs]
