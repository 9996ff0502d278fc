"""Time by phase of training, which explains a loop that lives inside a library."""

from __future__ import annotations

from nbprof.analysis.core.host import HostEvents
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


def time_by_phase(trace: Trace, host: HostEvents) -> dict[str, int]:
    """Sum GPU time by the phase that launched it, or host time if there was no GPU work."""
    events = trace.events
    # An earlier phase wins: checkpointing calls modules during the backward pass.
    phases = {
        "compiling": Intervals.of(events, host.compiling),
        "backward": host.backward,
        "loading data": Intervals.of(events, host.loading),
        "forward": Intervals.of(events, events.kind == Kind.MODULE),
        "optimizer": host.optimizing,
    }
    launched_ns, work_ns = host.time_ns[events.on_device], events.duration_ns[events.on_device]
    taken, times_ns = Intervals.union([], []), {}
    for name, spans in phases.items():
        own = spans.minus(taken)
        taken = Intervals.joined([taken, own])
        if len(work_ns):
            times_ns[name] = int(work_ns[own.index_at(launched_ns) != NONE].sum())
        else:
            times_ns[name] = int(trace.traced.covered_within(own.start_ns, own.end_ns).sum())
    return times_ns
