"""When a device or a process was busy, computing and communicating."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields

from nbprof.model.columns import Ints, Mask
from nbprof.model.events import Events, Kind
from nbprof.model.intervals import Intervals


@dataclass(frozen=True, eq=False)
class Activity:
    busy: Intervals
    """When any device work ran. Streams overlap, so this is less than the sum of the work."""
    computing: Intervals
    """When a kernel other than a collective ran, or with no GPU work an operator."""
    communicating: Intervals
    exposed: Intervals
    """The communication that does not overlap with compute."""


def device_activity(events: Events, work: Mask, collectives: Ints) -> Activity:
    computes = work & events.is_a(Kind.KERNEL)
    computes[collectives] = False
    return _activity(events, work, Intervals.of(events, computes), collectives[work[collectives]])


def process_activity(
    events: Events, devices: Iterable[Activity], dispatching: Mask, collectives: Ints
) -> Activity:
    """Join the devices' activity and the host's. Any compute can overlap with gloo's work."""
    parts = list(devices)
    computing = Intervals.joined(device.computing for device in parts)
    if not parts:
        computing = Intervals.of(events, dispatching)
    on_host = collectives[~events.on_device[collectives]]
    parts.append(_activity(events, collectives[:0], computing, on_host))
    names = (field.name for field in fields(Activity))
    return Activity(*(Intervals.joined(getattr(part, name) for part in parts) for name in names))


def _activity(
    events: Events, work: Mask | Ints, computing: Intervals, collectives: Ints
) -> Activity:
    communicating = Intervals.of(events, collectives)
    exposed = communicating.minus(computing) if len(communicating) else communicating
    return Activity(Intervals.of(events, work), computing, communicating, exposed)
