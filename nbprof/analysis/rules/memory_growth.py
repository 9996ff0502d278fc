"""Live memory rises step after step."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
from nbprof.analysis.memory import MemoryHistory
from nbprof.model.events import NONE, Ints, Kind
from nbprof.units import size

_FEWEST_STEPS = 4
_SLICES = 8
_LEAST_RISING_SHARE = 0.8
_LEAST_BYTES = 32 << 10
_LEAST_SHARE_OF_PEAK = 0.01
_ALWAYS_ENOUGH_BYTES = 16 << 20


def check(evidence: Evidence) -> Diagnosis | None:
    return next(filter(None, (_check(evidence, history) for history in evidence.memory)), None)


def _check(evidence: Evidence, history: MemoryHistory) -> Diagnosis | None:
    # The first step is left out: it makes the gradients and the optimizer's state.
    ends_ns = np.array([s.start_ns + s.wall_ns for s in evidence.steps if s.steady or s.warmup])
    has_steps = len(ends_ns) > _FEWEST_STEPS
    if not has_steps:
        ends_ns = _loop_ends_ns(evidence, history)
    events = np.searchsorted(history.time_ns, ends_ns, "right") - 1
    if len(events) <= _FEWEST_STEPS or events[0] < 0:
        return None
    rises = np.diff(history.allocated_bytes[events])
    grown = int(rises.sum())
    least = min(_LEAST_SHARE_OF_PEAK * history.allocated_bytes[history.peak], _ALWAYS_ENOUGH_BYTES)
    if (rises > 0).mean() < _LEAST_RISING_SHARE or grown < max(least, _LEAST_BYTES):
        return None

    # What the last step allocated may only be waiting for the next one to replace it.
    kept = (
        history.live_after(events[-1])
        & (history.time_ns > ends_ns[0])
        & (history.time_ns <= ends_ns[-2])
    )
    line = evidence.top_line(history.stack[kept], history.size_bytes[kept])
    pace = f"{size(int(np.median(rises)))} a step" if has_steps else "steadily"
    return Diagnosis(
        "memory-growth",
        Stake(line=line, example_ns=(int(ends_ns[0]), int(ends_ns[-1]))),
        f"Memory on {history.label} grew by {size(grown)}, {pace}."
        + " This line allocated most of what stayed." * bool(line),
        "If tensors are collected in a list or a running sum, store loss.item() or "
        ".detach().cpu(): a tensor keeps its whole autograd graph alive. %gpumemory shows who "
        "holds them.",
    )


def _loop_ends_ns(evidence: Evidence, history: MemoryHistory) -> Ints:
    """With no steps, stand-ins for them: times when the line that kept the most allocated again."""
    log, kept = evidence.trace.line_log, history.live_after(len(history.time_ns) - 1)
    kept &= history.stack >= 0
    if log is None or not kept.any():
        return history.time_ns[:0]
    stack = np.bincount(history.stack[kept], history.size_bytes[kept]).argmax()
    hits_ns: Ints = log.runs.start_ns[(log.runs.stack == stack) & log.runs.is_hit][1:]
    # One forward pass keeps each layer's activations, as it must.
    calls = evidence.busy_with(evidence.trace.events.kind == Kind.MODULE).index_at(hits_ns)
    ends_ns: Ints = hits_ns[(calls == NONE) | (np.diff(calls, prepend=NONE) != 0)]
    return ends_ns[:: max(1, len(ends_ns) // _SLICES)]
