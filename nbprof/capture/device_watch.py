"""The devices before, during and after a recording."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.process_state import with_frameworks
from nbprof.errors import MonitorError
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.gpu.monitor import shared_monitor
from nbprof.gpu.protocol import SAMPLED_FIELDS
from nbprof.gpu.snapshot import DriverFacts, build_snapshot, cuda_indices
from nbprof.tensors.allocator import read_allocator

if TYPE_CHECKING:
    from nbprof.model.samples import Samples
    from nbprof.model.trace import Trace

_PROMPT_NS = 50_000_000


class DeviceWatch:
    """Samples the devices from its creation until `stop`.

    Starting never waits for NVML, and with no NVIDIA driver no worker is started.
    """

    def __init__(self) -> None:
        self._start_ns = clock.now_ns()
        self._facts_before, self._allocator_before = DriverFacts.now(), read_allocator()
        self._sampled: dict[str, Any] = dict.fromkeys(("before", "after", "samples", "problem"))
        self._is_sampling = driver.is_installed() or driver.nvml_is_installed()
        if self._is_sampling:
            try:
                shared_monitor().start_sampling()
            except MonitorError as error:
                self._is_sampling, self._sampled["problem"] = False, str(error)

    def stop(self) -> None:
        if self._is_sampling:
            self._is_sampling = False
            try:
                self._sampled = shared_monitor().stop_sampling()
            except MonitorError as error:
                self._sampled["problem"] = str(error)

    def added_to(self, trace: Trace) -> Trace:
        HISTORY.devices_seen_working |= {
            lane.device for lane in trace.lanes if lane.device is not None
        }
        facts, sampled = DriverFacts.now(), self._sampled
        problem = sampled["problem"]
        before = build_snapshot(self._facts_before, self._if_prompt(sampled["before"]), problem)
        after = build_snapshot(facts, sampled["after"], problem)
        samples = None
        if sampled["samples"]:
            indices = cuda_indices(facts, sampled["before"]["devices"])
            samples = _as_columns(sampled["samples"], indices, trace)
        return trace.with_devices(
            state_before=with_frameworks(before, self._allocator_before),
            state_after=with_frameworks(after, read_allocator()),
            samples=samples,
        )

    def _if_prompt(self, reading: dict[str, Any] | None) -> dict[str, Any] | None:
        """Blank the sampled fields of a first reading that came after the code had begun."""
        if reading is None or reading["time_ns"] - self._start_ns <= _PROMPT_NS:
            return reading
        late = dict.fromkeys(SAMPLED_FIELDS, "NVML was still starting")
        devices = [
            {**device, **dict.fromkeys(late), "unavailable": late | device["unavailable"]}
            for device in reading["devices"]
        ]
        return {**reading, "devices": devices}


def _as_columns(rows: list[list[Any]], cuda_index_at: dict[int, int], trace: Trace) -> Samples:
    import numpy as np

    from nbprof.model.columns import NONE
    from nbprof.model.samples import Samples

    end_ns = trace.origin_ns + trace.wall_ns
    rows = sorted(
        (row for row in rows if row[1] in cuda_index_at and trace.origin_ns <= row[0] <= end_ns),
        key=lambda row: row[0],
    )
    readings = {
        field: np.array([row[column] for row in rows], np.float64)
        for column, field in enumerate(SAMPLED_FIELDS, start=2)
    }
    return Samples(
        time_ns=np.array([row[0] - trace.origin_ns for row in rows], np.int64),
        device=np.array([cuda_index_at[row[1]] for row in rows], np.int32),
        throttle_mask=np.nan_to_num(readings.pop("throttle_mask"), nan=NONE).astype(np.int64),
        **readings,
    )
