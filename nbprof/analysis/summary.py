"""All the figures of a trace, in one place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nbprof.analysis.attribution import Attribution, LineRow, ModuleRow, OperatorRow, ShapeRow
from nbprof.analysis.communication import Communication
from nbprof.analysis.coverage import Coverage, check_coverage, sort_launches
from nbprof.analysis.devices import DeviceRow, KernelRow, device_column, device_rows, kernel_rows
from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.host import Host
from nbprof.analysis.idle import Idle, blame_idle
from nbprof.analysis.links import Links, link
from nbprof.analysis.memory import MemoryHistory, MemoryRow, memory_histories, memory_rows
from nbprof.analysis.phases import time_by_phase
from nbprof.analysis.rules import find_all
from nbprof.analysis.steps import StepRow, find_steps
from nbprof.analysis.usage import UsageRow, usage_rows
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.plain import plain
from nbprof.model.trace import Trace

_TABLES = ("kernels", "operators", "operators_by_shape", "modules", "lines", "steps")


@dataclass(frozen=True, eq=False)
class Tables:
    """The figures that one process and a whole job have in common."""

    coverage: Coverage
    devices: list[DeviceRow]
    kernels: list[KernelRow]
    operators: list[OperatorRow]
    operators_by_shape: list[ShapeRow]
    modules: list[ModuleRow]
    lines: list[LineRow]
    steps: list[StepRow]
    diagnoses: list[Diagnosis]
    cells: Mapping[str, tuple[str, ...]]
    """The text of each cell in `lines`."""

    @property
    def gpu_ns(self) -> int:
        """The sum of all device work, which exceeds busy time where work overlaps."""
        return sum(d.kernel_ns + d.memcpy_ns + d.memset_ns for d in self.devices)

    def tables_dict(self) -> dict[str, Any]:
        return {
            "gpu_trace": plain(self.coverage),
            **{name: plain(getattr(self, name)) for name in _TABLES},
            "findings": [plain(diagnosis.finding) for diagnosis in self.diagnoses],
        }


@dataclass(frozen=True, eq=False)
class Summary(Tables):
    trace: Trace
    links: Links
    communication: Communication
    phases_ns: dict[str, int]
    device_usage: list[UsageRow]
    memory: list[MemoryRow]
    memory_histories: list[MemoryHistory]
    idle: Idle
    """When no device was working. If `devices` is empty, that is all of the traced time."""
    idle_by_device: list[dict[str, int]]
    idle_ends_ns: int
    """In a file, the idle time before the first launch and after the last activity."""
    judged: Intervals
    """The time on which findings rest."""
    steady_busy_share: float

    @property
    def parts(self) -> list[Summary]:
        """For code that treats one process as a job of one."""
        return [self]

    @property
    def traced(self) -> Intervals:
        return self.trace.traced

    @property
    def notes(self) -> tuple[Note, ...]:
        state = self.trace.state_after
        return self.coverage.notes + self.trace.notes + (state.notes if state else ())

    @property
    def untraced_notes(self) -> tuple[Note, ...]:
        reason = self.trace.untraced_reason
        return (Note(f"Nothing was traced, because {reason}.", warning=True),) if reason else ()

    @property
    def peak_bytes(self) -> int:
        return max((row.peak_allocated_bytes or 0 for row in self.memory), default=0)

    def device_dicts(self) -> list[dict[str, Any]]:
        return [
            plain(device) | {"idle_by_cause": dict(idle)}
            for device, idle in zip(self.devices, self.idle_by_device, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        trace = self.trace
        return {
            "wall_ns": trace.wall_ns,
            "traced_ns": trace.traced.total_ns,
            "truncated": trace.truncated,
            "notes": plain(self.untraced_notes + self.notes),
            "devices": self.device_dicts(),
            "ranks": [],
            **self.tables_dict(),
            "compiles": plain(trace.compiles),
            "signposts": plain(trace.signposts),
            "memory": plain(self.memory),
            "device_usage": plain(self.device_usage),
            "state_before": plain(trace.state_before),
            "state_after": plain(trace.state_after),
        }


def summarise(trace: Trace) -> Summary:
    links = link(trace)
    host, attribution = Host(trace, links), Attribution(trace, links)
    coverage, devices = check_coverage(trace, links), device_rows(trace)
    steps, usage = find_steps(trace, host), usage_rows(trace.samples)
    _, lost_launches = sort_launches(trace)
    idle = blame_idle(trace, host, trace.events.on_device, lost_launches)
    idle_by_device = [idle] * len(devices)
    if len(devices) > 1:
        device = device_column(trace)
        idle_by_device = [
            blame_idle(trace, host, device == d.index, lost_launches) for d in devices
        ]
    memory = memory_histories(trace, links)
    evidence = Evidence(trace, links, host, coverage, steps, idle, usage, memory)
    return Summary(
        trace=trace,
        links=links,
        phases_ns=time_by_phase(trace, host),
        communication=evidence.communication,
        cells=trace.line_log.cells if trace.line_log else {},
        judged=evidence.judged,
        coverage=coverage,
        devices=devices,
        kernels=kernel_rows(trace),
        operators=attribution.operators(),
        operators_by_shape=attribution.operators_by_shape(),
        modules=attribution.modules(),
        lines=attribution.lines(idle if devices else None, memory),
        steps=steps,
        device_usage=usage,
        memory=memory_rows(trace, memory),
        memory_histories=memory,
        idle=idle,
        idle_by_device=[each.by_cause() for each in idle_by_device],
        idle_ends_ns=trace.traced.total_ns - evidence.active.total_ns,
        steady_busy_share=evidence.busy_share,
        diagnoses=find_all(evidence),
    )
