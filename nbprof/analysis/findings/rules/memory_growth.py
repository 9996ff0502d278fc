"""Live memory rises step after step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import Cost, top_line
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.memory.history import MemoryHistory
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.units import size

_TITLE = "Memory grows with every step"
_FEWEST_STEPS = 4
_SLICES = 8
_LEAST_RISING_SHARE = 0.8
_LEAST_BYTES = 32 << 10
_LEAST_SHARE_OF_PEAK = 0.01
_ALWAYS_ENOUGH_BYTES = 16 << 20


@dataclass(frozen=True)
class MemoryGrowth(Rule):
    name, tier = "memory-growth", Tier.MISTAKE
    needs_idle_time = is_about_time = False

    device: str
    grown_bytes: int
    bytes_per_step: int | None
    may_be_from_shapes: bool
    holder: str | None = None
    full_at_step: int | None = None

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        """The allocator's totals cover the whole run. Only its history, if any, shows a line."""
        found = (cls._measure(process, history) for history in process.memory_histories)
        traced, run, growth = (
            next(filter(None, found), None),
            process.trace.run,
            process.course.leak,
        )
        # The report on a failed allocation already says what held the memory.
        if not (run and growth) or process.trace.memory.failed_allocation:
            return traced
        devices, index = process.trace.devices, run.device or 0
        total_bytes = (
            devices.info_of(index).memory_bytes or devices.state_of(index).memory_total_bytes
        )
        steps_left = total_bytes and (total_bytes - growth.last_bytes) // growth.bytes_per_step
        return cls(
            traced.cost if traced else Cost(),
            f"GPU {index}",
            growth.grown_bytes,
            growth.bytes_per_step,
            process.trace.memory.shapes_kept_tensors,
            run.holder,
            growth.last_step + steps_left if steps_left else None,
        )

    @classmethod
    def _measure(cls, process: ProcessAnalysis, history: MemoryHistory) -> Self | None:
        # The first step is left out: it makes the gradients and the optimizer's state.
        ends_ns = np.array([s.start_ns + s.wall_ns for s in process.steps if s.steady or s.warmup])
        has_steps = len(ends_ns) > _FEWEST_STEPS
        if not has_steps:
            ends_ns = _loop_ends_ns(process, history)
        events = np.searchsorted(history.time_ns, ends_ns, "right") - 1
        if len(events) <= _FEWEST_STEPS or events[0] < 0:
            return None
        rises, peak = np.diff(history.allocated_bytes[events]), history.allocated_bytes.max()
        least = max(min(_LEAST_SHARE_OF_PEAK * peak, _ALWAYS_ENOUGH_BYTES), _LEAST_BYTES)
        if (rises > 0).mean() < _LEAST_RISING_SHARE or rises.sum() < least:
            return None

        # Ignore the last step's allocations, which the next step might have freed.
        kept = history.live_after(events[-1])
        kept &= (history.time_ns > ends_ns[0]) & (history.time_ns <= ends_ns[-2])
        line = top_line(process, history.stack[kept], history.size_bytes[kept])
        cost = Cost(line=line, worst_ns=(int(ends_ns[0]), int(ends_ns[-1])))
        per_step = int(np.median(rises)) if has_steps else None
        return cls(
            cost,
            history.label,
            int(rises.sum()),
            per_step,
            process.trace.memory.shapes_kept_tensors,
        )

    def describe(self, program: Program) -> Wording:
        pace = "steadily" if self.bytes_per_step is None else f"{size(self.bytes_per_step)} a step"
        place = " This line allocated most of what stayed." if self.cost.line else ""
        if self.may_be_from_shapes:
            return Wording(
                _TITLE,
                f"Memory on {self.device} grew by {size(self.grown_bytes)}, {pace}. `--shapes` "
                "itself causes that under `torch.func`, by making PyTorch keep the tensors.",
                "Profile again without `--shapes`, to see whether the code has a leak of its own.",
            )
        advice = (
            "If tensors are collected in a list or a running sum, store `.detach().cpu()` or "
            "`.item()`: a tensor keeps its whole autograd graph alive."
        )
        if program.library == "Transformers":
            advice = "If that is in an evaluation, set `eval_accumulation_steps`."
        message = f"Memory on {self.device} grew by {size(self.grown_bytes)}, {pace}.{place}"
        if self.holder:
            message += f" `{self.holder}` holds it."
        elif program.takes_our_options:
            advice += " `%gpumemory` shows who holds them."
        if self.full_at_step:
            message += f" If that went on, the GPU would be full by step {self.full_at_step:,}."
        return Wording(_TITLE, message, advice)


def _loop_ends_ns(process: ProcessAnalysis, history: MemoryHistory) -> Ints:
    """Without steps, treat each run of the line that retains the most memory as one iteration."""
    log, kept = process.trace.line_log, history.live_after(len(history.time_ns) - 1)
    kept &= history.stack >= 0
    if log is None or not kept.any():
        return history.time_ns[:0]
    stack = np.bincount(history.stack[kept], history.size_bytes[kept]).argmax()
    hits_ns: Ints = log.runs.start_ns[(log.runs.stack == stack) & log.runs.is_hit][1:]
    # Count one hit for each forward pass: keeping each layer's activations is not a leak.
    calls = Intervals.of(process.events, process.events.kind == Kind.MODULE).index_at(hits_ns)
    ends_ns: Ints = hits_ns[(calls == NONE) | (np.diff(calls, prepend=NONE) != 0)]
    return ends_ns[:: max(1, len(ends_ns) // _SLICES)]
