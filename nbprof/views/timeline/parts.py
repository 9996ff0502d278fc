"""What a timeline is made of. The browser draws these, and knows nothing of GPUs or PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nbprof.model.columns import NONE, Columns, Ints
from nbprof.model.intervals import Intervals


@dataclass(frozen=True)
class Category:
    name: str
    colour: str
    in_legend: bool = True
    nests: bool = True
    """Whether several of its labels in an origin lie one inside the next."""
    button: str = ""
    """The hint for a button that lights up its label, if it should have one."""
    in_tooltip: bool = False
    """Whether a slice's tooltip gives the detail of its innermost label of this category."""


@dataclass(frozen=True)
class Label:
    category: Category
    name: str
    detail: str = ""
    """A longer form of the name, for a click or a search."""
    keys: tuple[str, ...] = ()
    """See `Target.key`. The first is its own, and any others are those of its kind."""
    undercounted: bool = False
    """Whether some of its runs have no slice, so that their count is a lower bound."""


@dataclass(frozen=True, eq=False)
class Slices(Columns):
    start_ns: Ints
    end_ns: Ints
    label: Ints
    """Index into `Timeline.labels`."""
    origin: Ints
    """Index into `Timeline.origins`."""
    frame: Ints
    """Index into `Timeline.frames`."""
    flow_out: Ints
    """An arrow leads from here to each slice whose `flow_in` is the same number."""
    flow_in: Ints
    size_bytes: Ints
    step: Ints
    """The step that this slice is, or for the GPU's work the step that launched it."""
    counted: Ints
    """1 if the totals count it as a run, and 0 if it resumes or repeats one."""
    timed: Ints
    """1 if the totals add its time, and 0 if another slice with its label has that time."""
    merged: Ints
    """How many slices this one stands for. It has the label and origin of the longest of them."""
    gaps_ns: Ints
    """The time between the slices that were merged."""

    @classmethod
    def of(cls, start_ns: ArrayLike, end_ns: ArrayLike, label: ArrayLike, **more: Ints) -> Slices:
        starts, ends = np.asarray(start_ns, np.int64), np.asarray(end_ns, np.int64)
        optional = "origin", "frame", "flow_out", "flow_in", "size_bytes", "step"
        defaults = dict.fromkeys(optional, NONE)
        defaults |= {"counted": 1, "timed": 1, "merged": 1, "gaps_ns": 0}
        filled = {name: np.broadcast_to(np.int32(v), len(starts)) for name, v in defaults.items()}
        return cls(starts, ends, np.asarray(label, np.int32), **filled | more)


@dataclass(frozen=True, eq=False)
class SliceLane:
    title: str
    rows: tuple[Slices, ...]
    """Each is in time order, with no overlap."""
    caption: str = ""
    hint: str = ""
    """What the lane shows, for someone who points at its title."""
    group: str = ""
    """The lanes of a group are added up in the totals of a range. Other lanes are left out."""
    counts: Literal["overlapping", "beginning", "none"] = "overlapping"
    """Which runs a range counts: those that overlap it, or only those that begin in it."""
    markers: bool = False
    """Whether the slices are instants."""
    incomplete: bool = False
    """Whether records are missing, so that an empty stretch may not have been idle."""
    on_gpu: bool = False
    """Whether the flame graph counts its slices as GPU time."""
    in_overview: bool = False
    size: Literal["normal", "tall", "collapsed"] = "normal"
    """Its initial height. A tall lane has room for a second line of title."""
    lights_up: bool = False
    """Whether a click on a slice highlights all that has its label, or was caused by it."""

    def __len__(self) -> int:
        return sum(map(len, self.rows))


@dataclass(frozen=True, eq=False)
class Readings(Columns):
    """A counter's values in time order. Each holds for an interval, and gaps have no value."""

    start_ns: Ints
    end_ns: Ints
    value: Ints
    """Of readings that were merged, the highest."""
    lowest: Ints

    @classmethod
    def of(cls, start_ns: Ints, end_ns: Ints, value: Ints) -> Readings:
        return cls(start_ns, end_ns, value, lowest=value)


@dataclass(frozen=True)
class Mark:
    time_ns: int
    value: int
    text: str


@dataclass(frozen=True, eq=False)
class CounterLane:
    title: str
    readings: Readings
    unit: Literal["percent", "milliwatts", "bytes"]
    colour: str
    top: int
    """The value at the top of the lane."""
    caption: str = ""
    mark: Mark | None = None
    hint: str = ""

    def __len__(self) -> int:
        return len(self.readings)


@dataclass(frozen=True, eq=False)
class Heading:
    """The title of the lanes up to the next heading, which fold into it."""

    title: str
    caption: str
    key: str
    """See `Target.key`."""
    is_folded: bool
    lacks_lanes: bool = False
    """Whether only the main lanes follow, to keep a large job small."""

    def __len__(self) -> int:
        return 0


TimelineLane: TypeAlias = SliceLane | CounterLane | Heading


@dataclass(frozen=True, eq=False)
class Frames(Columns):
    """The flame graph: a tree of call paths. The whole is first, and parents precede children."""

    parent: Ints
    label: Ints
    host_ns: Ints
    """The length of the host's slices that have this frame, and at least that of its children."""
    gpu_ns: Ints
    """The length of the GPU's slices that have this frame. It leaves out its children's."""


@dataclass(frozen=True, eq=False)
class Timeline:
    wall_ns: int
    traced: Intervals
    lanes: tuple[TimelineLane, ...]
    labels: Sequence[Label]
    origins: Sequence[tuple[int, ...]]
    """Each lists the labels of what caused a slice, such as its operator, modules and lines."""
    frames: Frames
    resolution_ns: int = 0
    """If not 0, slices shorter than this may have been merged."""

    def __len__(self) -> int:
        return sum(map(len, self.lanes))
