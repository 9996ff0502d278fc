"""Timing the steps of a loop, and telling the steady ones from the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import aten, backward_nodes, operators_named
from nbprof.analysis.time.backlog import backlog_end_ns
from nbprof.analysis.time.generation import Tokens
from nbprof.analysis.time.step_bounds import step_bounds
from nbprof.analysis.time.step_sizes import StepSize, generation_sizes, step_sizes
from nbprof.model.columns import NONE, Ints, Mask, sum_by
from nbprof.model.events import Events
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from nbprof.model.roles import Role
from nbprof.model.trace import Trace
from nbprof.steps import Sign

_SLOWER_THAN_STEADY = 1.5
_MORE_FORWARD_WORK = 1.1
_LEAST_EXCESS_NS = 5_000_000
"""The operating system alone can cause smaller delays."""
_LEAST_STOP_SHARE = 0.25
"""The profiler's stop is told from the noise of a step only if it adds this much to one."""
LAYER = aten("mm addmm bmm convolution embedding")


@dataclass(frozen=True)
class StepRow:
    index: int
    start_ns: int
    wall_ns: int
    """The step's duration on the host, which can run far ahead of the GPU."""
    gpu_ns: int
    """The work that the step launched, whenever it ran."""
    elapsed_ns: int
    """The time from the previous step's end to this one's, once the work that it queued is done."""
    done_ns: int
    warmup: bool
    steady: bool
    """False for warm-up, for steps of a rarer kind, and for those with `extra_work` or no work."""
    kind: str | None
    samples: int | None = field(init=False)
    tokens: int | None = field(init=False)
    extra_work: str | None
    """"evaluation", "checkpoint" or "compile", if the step held one and most steps did not."""
    size: StepSize

    def __post_init__(self) -> None:
        object.__setattr__(self, "samples", self.size.samples)
        object.__setattr__(self, "tokens", self.size.tokens)


class StepTimes(NamedTuple):
    wall_ns: Ints
    gpu_ns: Ints
    elapsed_ns: Ints
    done_ns: Ints


def time_steps(trace: Trace, host: HostEvents, bounds: Intervals) -> StepTimes:
    """Time stretches of the host's work, as StepRow defines those times."""
    events, end_ns = trace.events, bounds.end_ns
    work = np.flatnonzero(events.on_device & (host.time_ns != NONE))
    step = bounds.index_at(host.time_ns[work])
    gpu_ns = sum_by(step, events.duration_ns[work], len(bounds))
    # XLA's threads on the CPU work through a queue, as a GPU does.
    work = np.append(work, host.compiled_work)
    step = np.append(step, bounds.index_at(host.compiled_work_dispatched_ns))
    done_ns = end_ns.copy()
    np.maximum.at(done_ns, step[step != NONE], events.end_ns[work][step != NONE])
    done_ns = np.maximum.accumulate(done_ns)
    began_ns = np.maximum(bounds.start_ns, np.append(0, done_ns[:-1]))
    began_ns = began_ns.clip(min=backlog_end_ns(trace, host))
    elapsed_ns = trace.traced.covered_within(began_ns.clip(max=done_ns), done_ns)
    wall_ns = trace.traced.covered_within(bounds.start_ns, end_ns)
    return StepTimes(wall_ns, gpu_ns, elapsed_ns, done_ns)


def find_steps(
    trace: Trace, host: HostEvents, tokens: Tokens, lost_launches: Mask, cut: Intervals
) -> list[StepRow]:
    """Find the steps. Those that begin in `cut` lack a part, and so are not steady."""
    bounds, basis = step_bounds(trace, host, tokens)
    if not len(bounds):
        return []
    wall_ns, gpu_ns, elapsed_ns, done_ns = time_steps(trace, host, bounds)
    marks = trace.step_marks[-len(bounds) :] if basis is Sign.MARK else [StepMark(0)] * len(bounds)
    seen_kinds: Sequence[str | None]
    if np.array_equal(bounds.end_ns, tokens.end_ns):
        is_first = tokens.is_first.tolist()
        seen_kinds = ["prefill" if each else "decode" for each in is_first]
        sizes = generation_sizes(trace.batch_sizes, bounds, is_first)
    else:
        seen_kinds = _kinds(trace, host, bounds, basis)
        sizes = step_sizes(trace.batch_sizes, bounds, marks)
    kinds = [mark.kind or seen for mark, seen in zip(marks, seen_kinds, strict=True)]
    main_kind = next(
        (k for k in ("train", "decode") if k in kinds), Counter(kinds).most_common(1)[0][0]
    )
    extra_work = _extra_work(trace, host, bounds)
    is_alike = np.array([k == main_kind and not x for k, x in zip(kinds, extra_work, strict=True)])
    is_alike &= _is_whole(trace, host, bounds, lost_launches) & ~cut.holds(bounds.start_ns)
    is_alike[-1] &= not _ends_with_the_profilers_stop(trace, host, bounds)

    alike, is_warmup = np.flatnonzero(is_alike), np.zeros(len(bounds), bool)
    warmups = _warmup_steps(elapsed_ns[alike])
    compiles = count_in(bounds, trace.events, host.driving(Role.COMPILE)) > 0
    # A model that is only called warms up in one call. Several slow ones had larger inputs.
    if not (basis is Sign.CALL and warmups > 1 and not host.driving(Role.COMPILE).any()):
        is_warmup[alike[:warmups]] = True
    is_steady = is_alike & ~is_warmup
    # Several such steps stay steady, so that a comparison shows the gain of ending them.
    compiling = np.flatnonzero(is_steady & compiles)
    if len(compiling) == 1 and _is_slow(elapsed_ns[compiling], elapsed_ns[is_steady]).all():
        is_steady[compiling], extra_work[compiling[0]] = False, "compile"
    columns = (
        *(each.tolist() for each in (bounds.start_ns, wall_ns, gpu_ns, elapsed_ns, done_ns)),
        *(is_warmup.tolist(), is_steady.tolist(), kinds, extra_work, sizes),
    )
    return [StepRow(index, *row) for index, row in enumerate(zip(*columns, strict=True))]


def spans_of(steps: Sequence[StepRow], traced: Intervals) -> Intervals:
    """Find when each step set the pace. That time leaves out the pauses between cells."""
    done_ns = np.array([step.done_ns for step in steps], np.int64)
    before_ns = traced.covered_before(done_ns) - np.array([s.elapsed_ns for s in steps], np.int64)
    return Intervals(traced.time_covering(before_ns).clip(max=done_ns), done_ns)


def spans_on_host(steps: Sequence[StepRow], traced: Intervals) -> Intervals:
    """Find when the host was in each step. A step's wall time leaves out pauses between cells."""
    start_ns = np.array([step.start_ns for step in steps], np.int64)
    wall_ns = np.array([step.wall_ns for step in steps], np.int64)
    return Intervals(
        start_ns, traced.time_covering(traced.covered_before(start_ns) + wall_ns).clip(start_ns)
    )


def steady_paces_ns(steps: Sequence[StepRow]) -> Ints:
    return np.array([step.elapsed_ns for step in steps if step.steady], np.int64)


def _kinds(
    trace: Trace, host: HostEvents, steps: Intervals, basis: Sign | None
) -> list[str | None]:
    """Tell what each step did. Other loops have no kind unless the user gives one."""
    events = trace.events
    if basis is Sign.BATCH:
        trains = count_in(steps, events, backward_nodes(trace)) > 0
        other = None if trace.provenance.is_xla else "evaluation"
        return ["train" if each else other for each in trains.tolist()]
    is_training = len(host.backward) or host.updating.any() or basis is Sign.UPDATE
    return ["train" if is_training else None] * len(steps)


def count_in(steps: Intervals, events: Events, rows: Mask) -> Ints:
    return sum_by(steps.index_at(events.start_ns[rows]), 1, len(steps))


def _extra_work(trace: Trace, host: HostEvents, steps: Intervals) -> list[str | None]:
    """Name what each step held that most did not. An evaluation is forward with no backward."""
    events = trace.events
    layers, in_backward = operators_named(trace, LAYER), host.backward.holds(events.start_ns)
    forward, backward = (count_in(steps, events, layers & m) for m in (~in_backward, in_backward))
    usual_forward, usual_backward = (
        np.quantile(n, 0.5, method="lower") for n in (forward, backward)
    )
    evaluates = (forward > _MORE_FORWARD_WORK * usual_forward) & (backward == usual_backward)
    evaluates &= usual_backward > 0
    is_told = host.evaluating.covered_within(steps.start_ns, steps.end_ns) > 0
    evaluates |= is_told & (is_told.mean() <= 0.5)
    saves = count_in(steps, events, host.driving(Role.CHECKPOINT)) > 0
    saves &= saves.mean() <= 0.5
    pairs = zip(evaluates.tolist(), saves.tolist(), strict=True)
    return [
        "evaluation" if evaluation else "checkpoint" if save else None for evaluation, save in pairs
    ]


def _is_whole(trace: Trace, host: HostEvents, steps: Intervals, lost_launches: Mask) -> Mask:
    """Rule out the profiler's empty last step, and steps whose GPU records were mostly lost."""
    events = trace.events
    recorded = sum_by(steps.index_at(host.time_ns[events.on_device]), 1, len(steps))
    is_whole: Mask = count_in(steps, events, lost_launches) <= recorded
    if not is_whole.any():
        is_whole[:] = True
    has_work = count_in(steps, events, host.dispatching) > 0
    is_whole[-1] &= has_work[-1] or not has_work.any()
    return is_whole


def _ends_with_the_profilers_stop(trace: Trace, host: HostEvents, steps: Intervals) -> bool:
    """Whether a file's last step goes on after its work for far longer than any other step did.

    A profiler can close that step only after it has begun to collect its records.
    """
    if trace.is_live or len(steps) == 1:
        return False
    events = trace.events
    calls_end_ns = np.append(0, host.in_calls.end_ns)
    quiet_ns = calls_end_ns[np.searchsorted(host.in_calls.start_ns, steps.end_ns)]
    quiet_ns[-1] = events.end_ns[events.on_device].max(initial=quiet_ns[-1])
    tail_ns = steps.end_ns - quiet_ns.clip(steps.start_ns, steps.end_ns)
    least_ns = max(_LEAST_EXCESS_NS, _LEAST_STOP_SHARE * float(np.median(steps.duration_ns)))
    return bool(tail_ns[-1] > tail_ns[:-1].max() + least_ns)


def _is_slow(elapsed_ns: Ints, usual_ns: Ints) -> Mask:
    return elapsed_ns > _SLOWER_THAN_STEADY * float(np.median(usual_ns))


def _warmup_steps(elapsed_ns: Ints) -> int:
    """Count the leading steps that are much slower than the later half."""
    half = len(elapsed_ns) // 2
    if not half:
        return 0
    is_slow = _is_slow(elapsed_ns[:half], elapsed_ns[half:])
    is_slow[:1] |= is_slow[1:2].any()  # The second step can be the one that tunes or records.
    return int(np.argmin(np.append(is_slow, False)))
