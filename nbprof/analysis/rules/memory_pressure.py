"""A device is nearly full, counting its other tenants."""

from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
from nbprof.analysis.memory import MemoryRow, memory_rows
from nbprof.model.state import Device
from nbprof.units import percent, size

_LEAST_SHARE = 0.90


def check(evidence: Evidence) -> Diagnosis | None:
    rows = memory_rows(evidence.trace, evidence.memory)
    return next(filter(None, (_check(evidence, r) for r in rows if r.device != "cpu")), None)


def _check(evidence: Evidence, row: MemoryRow) -> Diagnosis | None:
    trace, index = evidence.trace, int(row.device.removeprefix("cuda:"))
    devices = trace.state_after.devices if trace.state_after else ()
    device = next((each for each in devices if each.cuda_index == index), Device())
    total = device.memory_total_bytes or trace.device_memory_bytes.get(index)
    tensors = row.peak_allocated_bytes or row.allocated_after_bytes or 0
    # Not PyTorch's cache, which fills any GPU and gives way when it must.
    others = max(0, (device.memory_used_bytes or 0) - (device.reserved_bytes or 0))
    if not total or tensors + others < _LEAST_SHARE * total:
        return None
    stake = Stake()
    for history in (each for each in evidence.memory if each.device == index):
        live, peak_ns = history.live_after(history.peak), int(history.time_ns[history.peak])
        line = evidence.top_line(history.stack[live], history.size_bytes[live])
        stake = Stake(
            line=line, example_ns=(int(history.time_ns[live].min(initial=peak_ns)), peak_ns)
        )
    return Diagnosis(
        "memory-pressure",
        stake,
        f"{row.device} was {percent(tensors + others, total)} full: {size(tensors)} of tensors"
        + f" and {size(others)} of contexts and other processes" * bool(others)
        + f", out of {size(total)}.",
        "Lower the batch size and accumulate gradients, or use autocast or activation "
        "checkpointing. --memory shows the lines behind the peak, and %gpumemory who holds it now.",
    )
