"""The reader for the bare array that PyTorch's autograd profiler wrote before Kineto."""

from __future__ import annotations

from collections.abc import Iterable

from nbprof.formats.building.builder import TraceBuilder, spans
from nbprof.formats.trace_event.reader import BaseEvent, TraceEventReader
from nbprof.model.events import Kind
from nbprof.model.recording import Recording

HOST_PROCESS = "CPU functions"
_DEVICE_PROCESS = "CUDA functions"
_LAUNCH_FLOW = "cpu_to_cuda"


def read_legacy_autograd(blocks: Iterable[bytes]) -> Recording:
    document, builder = TraceEventReader(blocks, BaseEvent, with_flows=True), TraceBuilder()
    used_a_gpu = False
    for batch, others in document:
        # The device's spans time whole operators and nest. As kernels they would count twice.
        operators = [event for event in batch if event.pid == HOST_PROCESS]
        on_device = sum(event.pid == _DEVICE_PROCESS for event in batch)
        used_a_gpu |= on_device > 0 or any(event.cat == _LAUNCH_FLOW for event in others)
        builder.lost_events += len(batch) - len(operators) - on_device
        builder.add(
            spans(
                [event.ts for event in operators],
                [event.dur for event in operators],
                kind=Kind.OPERATOR,
                name=builder.strings.column(event.name for event in operators),
                lane=builder.threads.column((event.pid, event.tid) for event in operators),
            )
        )
    builder.lost_events += document.unreadable_events
    builder.cut_off = document.cut_off
    if used_a_gpu:
        builder.gpu_gap = (
            "This trace is from PyTorch's legacy autograd profiler, whose files hold no kernels. "
            "Record with nbprof or torch.profiler to see the GPU."
        )
    return Recording.of(builder.build(builder.take_events(), gpu_unobserved=used_a_gpu))
