"""A device is nearly full, counting other processes' memory."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import Cost, top_line
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.memory.advice import bytes_by_use, peak_advice
from nbprof.analysis.process import ProcessAnalysis
from nbprof.units import percent, size

_LEAST_SHARE = 0.90


@dataclass(frozen=True)
class MemoryPressure(Rule):
    name = "memory-pressure"
    needs_idle_time = is_about_time = False
    frameworks = ("PyTorch",)

    device: str
    tensor_bytes: int
    other_bytes: int
    total_bytes: int
    advice: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        for row in (row for row in process.memory if row.device != "cpu"):
            index = int(row.device.removeprefix("cuda:"))
            state = process.trace.devices.state_of(index)
            total = state.memory_total_bytes or process.trace.devices.info_of(index).memory_bytes
            tensors = row.peak_allocated_bytes or row.allocated_after_bytes or 0
            # Leave out PyTorch's cache, which fills any GPU and shrinks when it must.
            others = max(0, (state.memory_used_bytes or 0) - (state.reserved_bytes or 0))
            if total and tensors + others >= _LEAST_SHARE * total:
                cost, advice = _cost_of_peak(process, index), _advice(process, row.device)
                return cls(cost, row.device, tensors, others, total, advice)
        return None

    def describe(self, program: Program) -> Wording:
        full = percent(self.tensor_bytes + self.other_bytes, self.total_bytes)
        others = f" and {size(self.other_bytes)} of contexts and other processes"
        return Wording(
            "The GPU is nearly full",
            f"{self.device} was {full} full: {size(self.tensor_bytes)} of tensors"
            f"{others if self.other_bytes else ''}, out of {size(self.total_bytes)}.",
            self.advice,
        )


def _advice(process: ProcessAnalysis, device: str) -> str:
    if advice := peak_advice(process, device):
        use, size_bytes = bytes_by_use(process, device).most_common(1)[0]
        return f"The largest part of the peak is {use.label}, at {size(size_bytes)}. {advice}"
    if process.memory_histories:
        return "The table of the peak shows the lines that allocated it."
    return "`--memory` shows what the peak is made of, and `%gpumemory` who holds the memory now."


def _cost_of_peak(process: ProcessAnalysis, device: int) -> Cost:
    """Find the line that allocated most of the peak, and the time over which that built up."""
    history = next((each for each in process.memory_histories if each.device == device), None)
    if history is None:
        return Cost()
    live, peak_ns = history.live_after(history.peak), int(history.time_ns[history.peak])
    line = top_line(process, history.stack[live], history.size_bytes[live])
    return Cost(line=line, worst_ns=(int(history.time_ns[live].min(initial=peak_ns)), peak_ns))
