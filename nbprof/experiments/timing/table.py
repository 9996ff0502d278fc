"""What a bench has measured, as plain figures that hold none of the user's objects."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import median
from typing import Literal

import numpy as np

from nbprof.analysis.comparison.verdict import Verdict
from nbprof.analysis.tables.device_usage import throttled_samples
from nbprof.experiments.rounds import Median, paired_ratio
from nbprof.experiments.timing.bench import Bench, Entry
from nbprof.model.trace import Devices
from nbprof.units import counted, elided

_GPU_BOUND_SHARE = 0.8
"""The GPU sets the pace if it takes this much of the host's time, which may include a wait."""
_MOST_NAMES, _LONGEST_VALUE = 3, 40


@dataclass(frozen=True)
class TimingRow:
    """One candidate at one point of the sweep. Times are for one call. What is unknown is None."""

    name: str
    parameters: Mapping[str, str | float | None]
    """The swept values. Any but a number or a string is given as its text."""
    error: str | None = None
    rounds: int = 0
    wall_ns: int | None = None
    """From the call to the end of its work, as the median over the rounds."""
    interval_ns: tuple[int, int] | None = None
    """Where the true median of `wall_ns` lies."""
    host_ns: int | None = None
    gpu_ns: int | None = None
    kernels: int | None = None
    peak_bytes: int | None = None
    paced_by: Literal["host", "GPU"] | None = None
    ratio: float | None = None
    """Its wall time over that of the first candidate that ran, at the same point."""
    ratio_interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    results_agree: bool | None = None
    result_difference: float | None = None
    """The largest, as a share of that value plus the median one."""


@dataclass(frozen=True)
class TimingTable:
    groups: Sequence[Sequence[TimingRow]]
    """Rows that are compared with each other: a point's candidates, or one candidate's points."""
    leads: Sequence[tuple[Median, Verdict] | None]
    """For each group, its fastest row against its second fastest."""
    warnings: Sequence[str]
    has_gpu: bool
    empties_cache: bool
    was_interrupted: bool

    @property
    def rows(self) -> list[TimingRow]:
        return [row for group in self.groups for row in group]

    @classmethod
    def of(cls, bench: Bench) -> TimingTable:
        groups = [list(group) for _, group in groupby(bench.entries, lambda entry: entry.point)]
        groups = groups if groups[0][1:] else [bench.entries]
        warnings = [*_spoilers(bench.entries), *_throttling(bench.readings), *bench.notes]
        return cls(
            list(map(_rows, groups)),
            list(map(_lead, groups)),
            (*dict.fromkeys(warnings), *bench.faults.warnings),
            bench.has_gpu,
            bench.empties_cache,
            bench.was_interrupted,
        )


def _times_ns(entry: Entry) -> Sequence[float]:
    """Give each round's wall time. If a call left no work, waiting for it was our own cost."""
    if entry.error:
        return ()
    return entry.wall_ns if entry.traced.left_work or entry.framework == "jax" else entry.host_ns


def _rows(entries: Sequence[Entry]) -> list[TimingRow]:
    first = next(filter(_times_ns, entries), None)
    return [_row(entry, first) for entry in entries]


def _row(entry: Entry, first: Entry | None) -> TimingRow:
    parameters = {name: _plain(value) for name, value in entry.parameters.items()}
    row = TimingRow(entry.candidate.name, parameters, entry.error)
    if not (first and (times_ns := _times_ns(entry))):
        return row
    wall, host_ns, gpu_ns = Median.of(times_ns), median(entry.host_ns), entry.traced.gpu_ns
    ratio, verdict = paired_ratio(times_ns, _times_ns(first))
    row = replace(
        row,
        rounds=len(times_ns),
        wall_ns=round(wall.value),
        interval_ns=wall.interval and (round(wall.interval[0]), round(wall.interval[1])),
        host_ns=round(host_ns),
        gpu_ns=gpu_ns,
        kernels=entry.traced.kernels,
        peak_bytes=entry.traced.peak_bytes,
        ratio=ratio.value,
    )
    if gpu_ns is not None:
        row = replace(row, paced_by="GPU" if gpu_ns >= _GPU_BOUND_SHARE * host_ns else "host")
    if entry is first:
        return row
    return replace(
        row,
        ratio_interval=ratio.interval,
        verdict=verdict,
        results_agree=entry.agreement.agree,
        result_difference=entry.agreement.difference,
    )


def _lead(entries: Sequence[Entry]) -> tuple[Median, Verdict] | None:
    ranked = sorted(filter(None, map(_times_ns, entries)), key=median)
    return paired_ratio(ranked[0], ranked[1]) if ranked[1:] else None


def _plain(value: object) -> str | float | None:
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return elided(" ".join(str(getattr(value, "__name__", value)).split()), _LONGEST_VALUE)


def _spoilers(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        subject = f"`{entry.candidate.name}`"
        if entry.changed:
            yield (
                f"{subject} changes {_listed(entry.changed)} in place, so the calls did not all "
                "start from the same values."
            )
        if entry.piling_up:
            yield (
                f"{subject} adds to the gradients of {_listed(entry.piling_up)} in every call, "
                "which takes extra work. Set them to None first, as `zero_grad()` does."
            )
        if entry.recompiles:
            yield (
                f"{subject} was compiled {counted(entry.recompiles, 'more time')} after its first "
                "call, so its time may be the compiler's, or that of uncompiled code."
            )


def _listed(names: set[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in sorted(names)[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else shown


def _throttling(devices: Devices) -> Iterator[str]:
    for index in sorted(set(devices.samples.device.tolist() if devices.samples else ())):
        if throttled := throttled_samples(devices, index):
            yield f"GPU {index} was throttled, which made it slower: {throttled.reasons_in_words}."
