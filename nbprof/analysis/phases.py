"""Time by phase of training, which explains a loop that lives inside a library."""

from __future__ import annotations

from nbprof.analysis.devices import covered
from nbprof.analysis.host import Host
from nbprof.model.events import NONE, Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


def time_by_phase(trace: Trace, host: Host) -> dict[str, int]:
    """GPU time by when it was launched, or host time if there was none. The largest is first."""
    events = trace.events
    # An earlier phase wins: checkpointing calls modules during the backward pass.
    phases = {
        "compiling": covered(events, host.compiling),
        "backward": host.backward,
        "loading data": covered(events, host.loading),
        "forward": covered(events, events.kind == Kind.MODULE),
        "optimizer": host.optimizing,
    }
    launched_ns, work_ns = host.time_ns[events.on_device], events.duration_ns[events.on_device]
    taken, times_ns = Intervals.union([], []), {}
    for name, spans in phases.items():
        own = spans.minus(taken)
        both = Intervals.concatenate([taken, own])
        taken = Intervals.union(both.start_ns, both.end_ns)
        if len(work_ns):
            times_ns[name] = int(work_ns[own.index_at(launched_ns) != NONE].sum())
        else:
            times_ns[name] = int(trace.traced.covered_within(own.start_ns, own.end_ns).sum())
    return {name: ns for name, ns in sorted(times_ns.items(), key=lambda item: -item[1]) if ns}
