"""Everything that was recorded, whether live or in a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nbprof.model.allocations import Allocations
from nbprof.model.events import Events, Lane
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog
from nbprof.model.markers import Compile, Signpost
from nbprof.model.notes import Note
from nbprof.model.samples import Samples
from nbprof.model.state import Snapshot


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    """All times count from the start of the recording, and lie between 0 and `wall_ns`."""

    events: Events
    strings: tuple[str, ...]
    lanes: tuple[Lane, ...]
    origin_ns: int
    """Time 0 on the recording's own clock, which is usually Unix time."""
    wall_ns: int
    traced: Intervals
    """When the profiler was watching. It covers all device work."""
    device_names: Mapping[int, str] = field(default_factory=dict)
    device_capabilities: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """Compute capability, as (major, minor). AMD devices report their gfx version here."""
    device_memory_bytes: Mapping[int, int] = field(default_factory=dict)
    framework: Literal["PyTorch", "XLA"] = "PyTorch"
    """XLA stands for JAX and TensorFlow. Traces of other tools are read like PyTorch's."""
    rank: int | None = None
    world_size: int | None = None
    line_log: LineLog | None = None
    allocations: Allocations | None = None
    samples: Samples | None = None
    state_before: Snapshot | None = None
    state_after: Snapshot | None = None
    step_marks_ns: tuple[int, ...] = ()
    """When `nbprof.step()` was called."""
    compiles: tuple[Compile, ...] = ()
    signposts: tuple[Signpost, ...] = ()
    options: tuple[str, ...] | None = None
    """The flags that affect tracing's overhead. None if another tool made the recording."""
    tf32_allowed: bool | None = None
    truncated: bool = False
    untraced_reason: str | None = None
    """Why there are no operators at all, as a clause that follows "because"."""
    gpu_unobserved: bool = False
    """Whether a GPU was in use while the profiler could not see it."""
    gpu_gap_explained: bool = False
    """Whether the notes already say why records from the GPU are missing."""
    notes: tuple[Note, ...] = ()

    @classmethod
    def untraced(cls, origin_ns: int, wall_ns: int, reason: str | None) -> Trace:
        """A recording of nothing but its length."""
        return cls(
            events=Events.of([]),
            strings=(),
            lanes=(),
            origin_ns=origin_ns,
            wall_ns=wall_ns,
            traced=Intervals.union([], []),
            untraced_reason=reason,
        )
