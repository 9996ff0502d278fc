"""Turning the threads' raw line logs into the model's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from nbprof.capture.python import user_code
from nbprof.capture.python.line_recorder import NO_LINE, LineRecorder
from nbprof.model.columns import NONE
from nbprof.model.lines import LineLog, LineSpans, SourceLine, Stacks


def build_line_log(
    recorders: Sequence[LineRecorder], lanes: Sequence[int], start_ns: int, end_ns: int
) -> LineLog:
    """The first recorder is the recording thread's. `lanes` has one entry for each."""
    describe = cache(user_code.describe)

    def source_line(filename: str, line: int) -> SourceLine:
        file = describe(filename)
        line = file.editor_line(line)
        return SourceLine(file.name, line, file.source(line))

    places = {(filename, line) for r in recorders for _, filename, line in r.stacks}
    line_at = {place: source_line(*place) for place in places}
    lines = sorted(set(line_at.values()), key=_reading_order)
    line_index = {line: index for index, line in enumerate(lines)}

    stacks, runs, first_stack = [], [], 0
    for recorder, lane in zip(recorders, lanes, strict=True):
        recorder.fold(keep_from_ns=0, shortest_ns=0)
        callers = np.array([caller for caller, _, _ in recorder.stacks], np.int32)
        stacks.append(
            Stacks(
                line=np.array([line_index[line_at[f, n]] for _, f, n in recorder.stacks], np.int32),
                parent=np.where(callers == NO_LINE, NONE, callers + first_stack),
                folded_ns=np.array(recorder.folded_ns, np.int64),
                folded_hits=np.array(recorder.folded_hits, np.int64),
            )
        )
        runs += [
            LineSpans(
                lane=np.full(len(stack), lane, np.int32),
                stack=stack + first_stack,
                start_ns=starts.clip(start_ns, end_ns) - start_ns,
                end_ns=ends.clip(start_ns, end_ns) - start_ns,
                is_hit=is_hit,
            )
            for stack, starts, ends, is_hit in recorder.kept
        ]
        first_stack += len(recorder.stacks)
        recorder.clear()

    all_runs = LineSpans.concatenate(runs)
    files = [describe(filename) for filename in {filename for filename, _ in places}]
    return LineLog(
        lines=tuple(lines),
        stacks=Stacks.concatenate(stacks),
        runs=all_runs.take(np.argsort(all_runs.lane, kind="stable")),
        main_lane=lanes[0],
        cells={file.name: file.text for file in files if file.is_cell},
    )


def _reading_order(line: SourceLine) -> tuple[int, str, int]:
    """Cells from the newest back, which puts the profiled one first, then files by name."""
    number = line.file.removeprefix("In[").removesuffix("]")
    return (-int(number), "", line.line) if number.isdecimal() else (1, line.file, line.line)
