"""Noticing and correcting skew: a GPU's timestamps being early or late against the host's.

Cause and effect bound the skew. Work cannot start before its launch does, nor end after a call
that waited for it. Between those bounds, an idle GPU starts work within microseconds of a launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Events, Kind, Lane, launch_rows
from nbprof.model.roles import DOWNLOADS, Role
from nbprof.units import duration

_TOLERANCE_NS = 20_000
_LAUNCH_LATENCY_NS = 2_000
"""From the end of a launch to the start of its work on an idle GPU, in recordings from V100 to
B200."""
_LONGEST_LATENCY_NS = 50_000
_SHORTEST_IDLE_NS = 10_000
_FEWEST_IDLE_STARTS = 20
_STEEPEST_DRIFT = 0.05
"""Latency that grows faster than this is a queue filling up."""
_FEWEST_WITNESSES = 3
"""One or two impossible records are more likely to be damaged than to show skew."""


class _Skew(NamedTuple):
    """How late one device's timestamps are. Early ones have negative skew."""

    least_ns: float
    most_ns: float
    usual_ns: float
    """The skew that most launches onto an idle GPU show, or 0."""
    trend_ns: float
    """How much it changed over the trace, if that work shows a steady change. Else 0."""

    @property
    def drift_ns(self) -> int:
        """How far it must have changed, or 0 if one value fits the whole trace."""
        drift_ns = max(self.least_ns - self.most_ns, abs(self.trend_ns))
        return int(drift_ns) if drift_ns > _LONGEST_LATENCY_NS else 0

    @property
    def estimate_ns(self) -> int:
        a_wait_agrees = -_LONGEST_LATENCY_NS < self.least_ns <= _TOLERANCE_NS
        is_latency = a_wait_agrees or self.usual_ns <= _LONGEST_LATENCY_NS
        guess_ns = 0 if self.usual_ns > 0 and is_latency else self.usual_ns
        if self.least_ns <= _TOLERANCE_NS and self.most_ns >= -_TOLERANCE_NS and guess_ns <= 0:
            return 0
        return int(min(max(guess_ns, self.least_ns), self.most_ns))


def without_skew(events: Events, lanes: Sequence[Lane]) -> tuple[Events, list[str]]:
    """The events with each GPU's work moved onto the host's clock, and warnings that say so."""
    device_of_lane = np.array([NONE if each.device is None else each.device for each in lanes], int)
    work = np.flatnonzero(events.on_device)
    work = work[np.argsort(events.start_ns[work], kind="stable")]
    device = device_of_lane[events.lane[work]]
    devices, launch, warnings = np.unique(device).tolist(), launch_rows(events), []
    waits = _Waits(events, one_device=len(devices) == 1)
    for index in devices:
        rows = work[device == index]
        skew = _measure(events, rows, launch[rows], waits)
        if skew.drift_ns:
            warnings.append(
                f"GPU {index}'s clock drifted against the host's by about "
                f"{duration(skew.drift_ns)}, so the causes of its idle time "
                "may be wrong. Its work is still on the right lines."
            )
        elif abs(skew_ns := skew.estimate_ns) > _TOLERANCE_NS:
            events = _moved(events, rows, -skew_ns)
            warnings.append(
                f"GPU {index}'s timestamps were about {duration(abs(skew_ns))} "
                f"{'late' if skew_ns > 0 else 'early'} against the host's, and were corrected."
            )
    return events, warnings


class _Waits:
    """The calls that are known to return only once some piece of work has ended."""

    def __init__(self, events: Events, one_device: bool) -> None:
        self._events = events
        calls = events.rows(Kind.RUNTIME)
        calls = calls[np.lexsort((events.start_ns[calls], events.lane[calls]))]
        # A trace does not say which device a call waited for.
        self._device_syncs = calls[events.has(Role.DEVICE_SYNC)[calls] & one_device]
        self._is_download = events.has(*DOWNLOADS)
        # Nor which stream, but a blocking download is a copy and then a wait for its stream.
        waits = events.has(Role.STREAM_SYNC)[calls[1:]] & (np.diff(events.lane[calls]) == 0)
        self._next_wait = np.full(len(events), NONE)
        self._next_wait[calls[:-1][waits]] = calls[1:][waits]

    def overruns_ns(self, work: Ints, launch: Ints) -> Ints:
        """For each wait, how long after it the work that it waited for seems to end."""
        start_ns, end_ns = self._events.start_ns, self._events.end_ns
        wait = self._next_wait[launch]
        is_awaited = self._is_download[work] & (wait != NONE)
        order = np.argsort(end_ns[launch], kind="stable")
        launched = np.searchsorted(end_ns[launch][order], start_ns[self._device_syncs], "right")
        done_ns = np.maximum.accumulate(end_ns[work][order])[launched[launched > 0] - 1]
        return np.concatenate(
            [
                end_ns[work[is_awaited]] - end_ns[wait[is_awaited]],
                done_ns - end_ns[self._device_syncs[launched > 0]],
            ]
        )


def _measure(events: Events, work: Ints, launch: Ints, waits: _Waits) -> _Skew:
    """Measure a device's skew from its `work`, in order of start, and the `launch` of each."""
    start_ns, busy_until_ns = events.start_ns[work], np.maximum.accumulate(events.end_ns[work])
    was_idle = np.append(True, start_ns[1:] - busy_until_ns[:-1] >= _SHORTEST_IDLE_NS)
    known = launch != NONE
    work, launch, start_ns, was_idle = (c[known] for c in (work, launch, start_ns, was_idle))
    if len(work) < _FEWEST_WITNESSES:
        return _Skew(-np.inf, np.inf, 0, 0)
    delays_ns = np.sort(start_ns - events.start_ns[launch])
    overruns_ns = waits.overruns_ns(work, launch)
    latencies_ns = (start_ns - events.end_ns[launch])[was_idle]
    return _Skew(
        least_ns=overruns_ns.max() if len(overruns_ns) else -np.inf,
        most_ns=delays_ns[_FEWEST_WITNESSES - 1 if delays_ns[0] < -_TOLERANCE_NS else 0],
        usual_ns=_consensus(latencies_ns),
        trend_ns=_trend(start_ns[was_idle], latencies_ns),
    )


def _consensus(latencies_ns: Ints) -> float:
    """The skew that most of these latencies show, or 0 if they are few or scattered."""
    if len(latencies_ns) < _FEWEST_IDLE_STARTS or not _mostly_agree(latencies_ns):
        return 0
    return float(np.median(latencies_ns)) - _LAUNCH_LATENCY_NS


def _trend(times_ns: Ints, latencies_ns: Ints) -> float:
    """How much the latencies rise from first to last, if most lie on one gentle slope. Else 0."""
    if len(times_ns) < 2 * _FEWEST_IDLE_STARTS:
        return 0
    times_ns, half = times_ns - times_ns[0], len(times_ns) // 2
    rises_ns, runs_ns = (each[-half:] - each[:half] for each in (latencies_ns, times_ns))
    slope = float(np.median(rises_ns / runs_ns))
    is_drift = abs(slope) < _STEEPEST_DRIFT and _mostly_agree(latencies_ns - slope * times_ns)
    return slope * int(times_ns[-1]) if is_drift else 0


def _mostly_agree(values_ns: NDArray[Any]) -> bool:
    return bool((abs(values_ns - np.median(values_ns)) <= _TOLERANCE_NS / 2).mean() > 0.5)


def _moved(events: Events, rows: Ints, offset_ns: int) -> Events:
    offsets_ns = np.zeros(len(events), np.int64)
    offsets_ns[rows] = offset_ns
    return events.retimed(lambda time_ns: time_ns + offsets_ns)
