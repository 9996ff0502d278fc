"""All the figures of a trace, in one place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nbprof.analysis.attribution import Attribution, LineRow, ModuleRow, OperatorRow, ShapeRow
from nbprof.analysis.coverage import Coverage, check_coverage
from nbprof.analysis.devices import DeviceRow, KernelRow, device_rows, kernel_rows
from nbprof.analysis.links import Links, link
from nbprof.analysis.usage import UsageRow, usage_rows
from nbprof.model.notes import Note
from nbprof.model.plain import plain
from nbprof.model.trace import Trace

_TABLES = (
    *("devices", "kernels", "operators", "operators_by_shape", "modules", "lines"),
    "device_usage",
)


@dataclass(frozen=True, eq=False)
class Summary:
    trace: Trace
    links: Links
    coverage: Coverage
    devices: list[DeviceRow]
    kernels: list[KernelRow]
    operators: list[OperatorRow]
    operators_by_shape: list[ShapeRow]
    modules: list[ModuleRow]
    lines: list[LineRow]
    device_usage: list[UsageRow]

    @property
    def notes(self) -> tuple[Note, ...]:
        state = self.trace.state_after
        return self.coverage.notes + self.trace.notes + (state.notes if state else ())

    @property
    def gpu_ns(self) -> int:
        """The sum of all device work, which exceeds busy time where work overlaps."""
        return sum(d.kernel_ns + d.memcpy_ns + d.memset_ns for d in self.devices)

    def to_dict(self) -> dict[str, Any]:
        reason = self.trace.untraced_reason
        untraced = [f"Nothing was traced, because {reason}."] if reason else []
        return {
            "wall_ns": self.trace.wall_ns,
            "traced_ns": self.trace.traced.total_ns,
            "truncated": self.trace.truncated,
            "notes": untraced + [note.text for note in self.notes],
            "gpu_trace": plain(self.coverage),
            **{name: plain(getattr(self, name)) for name in _TABLES},
            "state_before": plain(self.trace.state_before),
            "state_after": plain(self.trace.state_after),
        }


def summarise(trace: Trace) -> Summary:
    links = link(trace)
    attribution = Attribution(trace, links)
    return Summary(
        trace=trace,
        links=links,
        coverage=check_coverage(trace, links),
        devices=device_rows(trace),
        kernels=kernel_rows(trace),
        operators=attribution.operators(),
        operators_by_shape=attribution.operators_by_shape(),
        modules=attribution.modules(),
        lines=attribution.lines(),
        device_usage=usage_rows(trace.samples),
    )
