"""The worker's sampling thread."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from typing import Any

from nbprof import clock
from nbprof.gpu import nvml
from nbprof.gpu.protocol import SAMPLED_FIELDS

_FIRST_PERIOD_SECONDS = 0.05
_MOST_ROUNDS = 4096
_PATIENCE_SECONDS = 2
_MEMORY = 2 + SAMPLED_FIELDS.index("memory_used_bytes")


class Sampler:
    """Takes a full reading, then samples until it is stopped, then takes another."""

    def __init__(self, read_all: Callable[[], dict[str, Any]]) -> None:
        self._read_all = read_all
        self._result: dict[str, Any] = {"before": None, "after": None, "problem": None}
        self._rounds: list[list[list[Any]]] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> dict[str, Any]:
        """Whatever was gathered, even if NVML has hung since."""
        self._stopping.set()
        self._thread.join(_PATIENCE_SECONDS)
        samples = [sample for samples in self._rounds for sample in samples]
        return {**self._result, "samples": samples, "is_stuck": self._thread.is_alive()}

    def _run(self) -> None:
        try:
            self._result["before"] = self._read_all()
            self._sample(nvml.find_devices())
            self._result["after"] = self._read_all()
        except nvml.NotStarted as refusal:
            self._result["problem"] = str(refusal)
        except Exception as error:
            traceback.print_exc()
            self._result["problem"] = f"Sampling the devices failed: {error!r}."

    def _sample(self, devices: list[nvml.Device]) -> None:
        period = _FIRST_PERIOD_SECONDS
        while True:
            self._rounds.append([_sample_of(*each) for each in enumerate(devices)])
            if len(self._rounds) >= _MOST_ROUNDS:
                self._rounds, period = thinned(self._rounds), 2 * period
            if self._stopping.wait(period):
                return


def thinned(rounds: list[list[list[Any]]]) -> list[list[list[Any]]]:
    """Half as many. Of each two, a device keeps the sample with more memory, and so its peak."""
    return [
        [max(pair, key=lambda sample: sample[_MEMORY] or 0) for pair in zip(*two, strict=True)]
        for two in zip(rounds[::2], rounds[1::2], strict=True)
    ]


def _sample_of(position: int, device: nvml.Device) -> list[Any]:
    reading = device.read(SAMPLED_FIELDS)
    return [clock.now_ns(), position, *(reading[field] for field in SAMPLED_FIELDS)]
