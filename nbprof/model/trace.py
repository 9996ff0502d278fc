"""Everything that was recorded, whether live or in a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from nbprof.model.allocations import Allocations, KnownStorages
from nbprof.model.columns import NONE, Ints
from nbprof.model.compiled import Compiled
from nbprof.model.details import Details
from nbprof.model.events import Events, Kind, Lane
from nbprof.model.facts import Facts
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog
from nbprof.model.markers import BatchSize, Compile, Signpost, StepMark, StepSigns
from nbprof.model.notes import Note
from nbprof.model.run import Run
from nbprof.model.samples import Samples
from nbprof.model.segments import FailedAllocation, Segment
from nbprof.model.state import DeviceState, Snapshot
from nbprof.model.timed import Timed
from nbprof.model.workers import Worker


@dataclass(frozen=True)
class DeviceInfo:
    """What a trace says about a GPU. What it does not say is None."""

    name: str | None = None
    capability: tuple[int, int] | None = None
    """Compute capability, as (major, minor). AMD devices report their gfx version here."""
    memory_bytes: int | None = None
    sm_count: int | None = None
    """Streaming multiprocessors, or on AMD compute units."""
    clock_khz: int | None = None
    """This and the next two are read only live."""
    memory_clock_khz: int | None = None
    memory_bus_bits: int | None = None


@dataclass(frozen=True)
class PeakRates:
    """A device's limits, as the user has stated them."""

    flops_per_second: float | None = None
    bytes_per_second: float | None = None


@dataclass(frozen=True)
class Overhead:
    """What tracing added to the host's time."""

    added_ns: int
    method: Literal["measured", "estimated"]
    in_python_ns: int
    """The part that fell between operators. The rest fell in them."""


@dataclass(frozen=True)
class Provenance:
    """What made a trace."""

    made_by: Literal["nbprof", "another profiler", "the allocator"] = "another profiler"
    """The allocator's snapshots have nothing but memory."""
    options: tuple[str, ...] = ()
    """Those of nbprof's flags that affect tracing's overhead."""

    # The rest is what the events' names show.
    framework: Literal["PyTorch", "JAX", "TensorFlow"] | None = None
    library: str | None = None
    """The one that ran the training loop. Only Python's frames show it."""
    calls_hip: bool = False
    kernels_capability: tuple[int, int] | None = None
    """The newest compute capability after which a kernel is named."""
    has_backward_kernels: bool = False
    has_quantised_kernels: bool = False

    @property
    def is_xla(self) -> bool:
        return self.framework in ("JAX", "TensorFlow")


@dataclass(frozen=True)
class Settings:
    """What the running program was asked about itself. What it was not asked is None."""

    tf32_allowed: bool | None = None
    cpu_count: int | None = None
    worker_count: int | None = None
    """The most workers that a DataLoader had, whenever they started."""


@dataclass(frozen=True)
class Gaps:
    """What is missing from a trace."""

    truncated: bool = False
    untraced_reason: str | None = None
    """Why there are no operators at all, as a clause that follows "because"."""
    has_unseen_threads: bool = False
    """Whether threads that were not traced did much work."""
    unread_device: str | None = None
    """The kind of accelerator, such as "TPU", whose work is in the file but cannot be read."""
    gpu_unobserved: bool = False
    """Whether a GPU was in use while the profiler could not see it."""
    gpu_gap_explained: bool = False
    """Whether the notes already say why records from the GPU are missing."""


@dataclass(frozen=True, eq=False)
class Memory(Timed):
    """What the allocator did, and how it stood at the end."""

    allocations: Allocations | None = None
    known_storages: KnownStorages | None = None
    """None if nobody looked for weights, as in another tool's file."""
    segments: tuple[Segment, ...] = ()
    """The GPUs' reserved memory at the end."""
    failed_allocation: FailedAllocation | None = None
    shapes_kept_tensors: bool = False
    """Whether recording shapes under torch.func made PyTorch keep tensors alive."""


@dataclass(frozen=True, eq=False)
class Devices(Timed):
    """The GPUs: what they are, and their readings before, during and after the recording."""

    info: Mapping[int, DeviceInfo] = field(default_factory=dict)
    """By CUDA index."""
    stated_peak: PeakRates | None = None
    samples: Samples | None = None
    state_before: Snapshot | None = None
    state_after: Snapshot | None = None

    def info_of(self, index: int) -> DeviceInfo:
        return self.info.get(index, DeviceInfo())

    def state_of(self, index: int) -> DeviceState:
        """The state of a GPU at the end, with no readings if it was not recorded."""
        states = self.state_after.devices if self.state_after else ()
        return next((each for each in states if each.cuda_index == index), DeviceState())


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace(Timed):
    """What one process did.

    All times count from the start of the recording, and lie between 0 and `wall_ns`.
    """

    events: Events
    strings: tuple[str, ...]
    lanes: tuple[Lane, ...]
    origin_ns: int
    """Time 0 on the recording's own clock, which is usually Unix time."""
    wall_ns: int
    traced: Intervals
    """When the profiler was running. It covers all device work."""
    details: tuple[Details, ...] = ()
    """The events' distinct arguments, each stored once."""
    provenance: Provenance = Provenance()
    settings: Settings = Settings()
    facts: Facts = field(default_factory=Facts)
    gaps: Gaps = Gaps()
    memory: Memory = Memory()
    devices: Devices = Devices()
    rank: int | None = None
    world_size: int | None = None
    line_log: LineLog | None = None
    step_marks: tuple[StepMark, ...] = ()
    """The calls of `nbprof.step()`."""
    step_signs: StepSigns = field(default_factory=StepSigns)
    batch_sizes: tuple[BatchSize, ...] = ()
    run: Run | None = None
    """All the steps of a live recording, if it had any."""
    workers: tuple[Worker, ...] = ()
    """Only those that started during the recording."""
    compiled: Compiled = field(default_factory=Compiled)
    compiles: tuple[Compile, ...] = ()
    signposts: tuple[Signpost, ...] = ()
    overhead: Overhead | None = None
    error: str | None = None
    """The name of the exception that ended the code."""
    notes: tuple[Note, ...] = ()

    @property
    def is_live(self) -> bool:
        return self.provenance.made_by == "nbprof"

    @property
    def is_memory_snapshot(self) -> bool:
        return self.provenance.made_by == "the allocator"

    def with_gaps(self, **changes: Any) -> Trace:
        return replace(self, gaps=replace(self.gaps, **changes))

    def with_memory(self, **changes: Any) -> Trace:
        return replace(self, memory=replace(self.memory, **changes))

    def with_devices(self, **changes: Any) -> Trace:
        return replace(self, devices=replace(self.devices, **changes))

    def with_settings(self, **changes: Any) -> Trace:
        return replace(self, settings=replace(self.settings, **changes))

    def demangled_names(self) -> dict[str, str]:
        """For each kernel's recorded name, its demangled one."""
        rows, strings = self.events.rows(Kind.KERNEL), self.strings
        name, symbol = self.events.name[rows], self.events.symbol[rows]
        shown = np.full(len(strings), NONE)
        shown[name] = np.where(symbol == NONE, name, symbol)
        return {strings[i]: strings[shown[i]] for i in np.flatnonzero(shown != NONE).tolist()}

    def device_column(self) -> Ints:
        """For each event, its device, or NONE on the host."""
        devices = [NONE if lane.device is None else lane.device for lane in self.lanes]
        return np.array(devices, np.int32)[self.events.lane]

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
            gaps=Gaps(untraced_reason=reason),
        )
