"""Time by Python function, in a recording that has stacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nbprof.analysis.core.figures import Name, Total
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.tables.grouping import Groups
from nbprof.model.columns import NONE, Ints, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace
from nbprof.source.frame_names import Frame, with_whole_path


@dataclass(frozen=True)
class FunctionRow:
    name: Name
    file: Name
    line: Annotated[int, min]
    """The line of its `def`."""
    count: Total
    cpu_ns: Total
    self_cpu_ns: Total
    """Less the Python functions that it called. Calls into C, operators included, are its own."""
    gpu_ns: Total

    @property
    def order(self) -> int:
        return -self.self_cpu_ns


class Functions:
    def __init__(self, trace: Trace, host: HostEvents) -> None:
        self._trace, self._host, events = trace, host, trace.events
        self._frames: dict[int, Frame] = {}
        for name in np.unique(events.name[events.rows(Kind.PYTHON)]).tolist():
            frame = with_whole_path(trace.strings[name])
            # A cell's functions are in the table of lines.
            if frame and not (frame.runs_the_cell or frame.is_in_a_cell):
                self._frames[name] = frame
        self._calls = Nesting(
            events, Kind.PYTHON, np.isin(events.name, list(self._frames)) & host.is_driving
        )

    def rows(self) -> list[FunctionRow]:
        calls, events = self._calls, self._trace.events
        if not len(calls):
            return []
        work = np.flatnonzero(events.on_device)
        launcher = self._innermost(
            lookup(events.lane, self._host.launch[work]), self._host.time_ns[work]
        )
        by_name = Groups(calls, calls.name, len(self._trace.strings))
        count, cpu_ns, self_cpu_ns, gpu_ns = (
            by_name.own(calls.rows != NONE),
            by_name.once(calls.duration_ns),
            by_name.own(calls.self_ns()),
            by_name.inclusive(sum_by(launcher, events.duration_ns[work], len(calls))),
        )
        return [
            FunctionRow(f.function, f.file, f.line, count[i], cpu_ns[i], self_cpu_ns[i], gpu_ns[i])
            for i, f in self._frames.items()
            if count[i]
        ]

    def costliest_at(self, spans: Intervals, weights_ns: Ints | None) -> Frame | None:
        """Find the innermost function outside the framework that has over half of these spans.

        With weights, each span counts for that much, at its middle.
        """
        calls = self._calls
        if not len(calls):
            return None
        is_own = ~np.isin(
            calls.name, [i for i, frame in self._frames.items() if frame.is_the_frameworks]
        )
        all_ns = spans.total_ns if weights_ns is None else weights_ns.sum()
        name = calls.inherit(np.where(is_own, calls.name, NONE))
        if weights_ns is None:
            whole_ns = spans.covered_within(calls.start_ns, calls.end_ns) * (
                calls.lane == self._host.main_lane
            )
            weights_ns = whole_ns - sum_by(calls.parent, whole_ns, len(calls))
        else:
            lane = np.full(len(spans), self._host.main_lane)
            name = lookup(name, self._innermost(lane, (spans.start_ns + spans.end_ns) // 2))
        sums = sum_by(name, weights_ns, len(self._trace.strings))
        return self._frames[int(sums.argmax())] if 2 * sums.max() > all_ns else None

    def _innermost(self, lane: Ints, time_ns: Ints) -> Ints:
        """Autograd's thread has no frames. It works for the function that called backward()."""
        node = self._calls.innermost(lane, time_ns)
        main = np.where((node == NONE) & (lane != NONE), self._host.main_lane, NONE)
        return np.where(node == NONE, self._calls.innermost(main, time_ns), node)
