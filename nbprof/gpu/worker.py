"""The NVML worker process: python -m nbprof.gpu.worker PARENT_PID

A thread in the kernel would stall whenever C code holds the GIL, and would take the kernel down
with NVML. Its stderr is the log.
"""

from __future__ import annotations

import faulthandler
import json
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TextIO

from nbprof import clock
from nbprof.gpu import nvml, protocol
from nbprof.gpu.protocol import SAMPLED_FIELDS

_IDLE_SECONDS = 30
_PARENT_CHECK_SECONDS = 1
_FIRST_PERIOD_SECONDS = 0.05
_MOST_ROUNDS = 4096
_PATIENCE_SECONDS = 2
_MEMORY_COLUMN = 2 + SAMPLED_FIELDS.index("memory_used_bytes")

log = logging.getLogger("nbprof.worker")


class Sampler:
    """A thread that samples the devices until it is stopped, between two full readings."""

    def __init__(self, read_all: Callable[[], dict[str, Any]]) -> None:
        self._read_all = read_all
        self._result: dict[str, Any] = {"before": None, "after": None, "problem": None}
        self._rounds: list[list[list[Any]]] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> dict[str, Any]:
        """Stop sampling and return what was gathered, even if NVML has hung since."""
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

    def _sample(self, devices: list[nvml.NvmlDevice]) -> None:
        period = _FIRST_PERIOD_SECONDS
        while True:
            self._rounds.append([_sample_of(*each) for each in enumerate(devices)])
            if len(self._rounds) >= _MOST_ROUNDS:
                self._rounds, period = thinned(self._rounds), 2 * period
            if self._stopping.wait(period):
                return


def thinned(rounds: list[list[list[Any]]]) -> list[list[list[Any]]]:
    """Halve the rounds. Of each two samples, keep the one with more memory, so the peak stays."""
    return [
        [
            max(pair, key=lambda sample: sample[_MEMORY_COLUMN] or 0)
            for pair in zip(*two, strict=True)
        ]
        for two in zip(rounds[::2], rounds[1::2], strict=True)
    ]


def _sample_of(position: int, device: nvml.NvmlDevice) -> list[Any]:
    reading = device.read(SAMPLED_FIELDS)
    return [clock.now_ns(), position, *(reading[field] for field in SAMPLED_FIELDS)]


class Worker:
    def __init__(self) -> None:
        self._is_started = False
        self._start_lock = threading.Lock()
        self._sampler: Sampler | None = None
        self._commands: dict[str, Callable[[], Any]] = {
            protocol.START: self._start,
            protocol.READ: self._read,
            protocol.START_SAMPLING: self._start_sampling,
            protocol.STOP_SAMPLING: self._stop_sampling,
        }

    def serve(self, requests: queue.SimpleQueue[str], replies: TextIO) -> None:
        while True:
            try:
                command = requests.get(timeout=_IDLE_SECONDS if self._is_started else None)
            except queue.Empty:
                self._stop_if_idle()
                continue
            reply = self._answer(command)
            if command != protocol.START_SAMPLING:
                print(json.dumps(reply), file=replies, flush=True)

    def _answer(self, command: str) -> dict[str, Any]:
        log.info("%s", command)
        try:
            return {"result": self._commands[command]()}
        except nvml.NotStarted as refusal:
            return {"refusal": str(refusal)}
        except Exception:
            log.exception("%s failed", command)
            return {"traceback": traceback.format_exc()}

    def _start(self) -> None:
        with self._start_lock:
            if not self._is_started:
                nvml.start()
                self._is_started = True

    def _stop_if_idle(self) -> None:
        """Shut NVML down unless sampling. Its open device files keep a laptop GPU awake."""
        if self._sampler is None:
            log.info("idle")
            self._is_started = False
            nvml.stop()

    def _read(self) -> dict[str, Any]:
        self._start()
        time_ns = clock.now_ns()
        devices = [device.read() for device in nvml.find_devices()]
        return {**nvml.versions(), "time_ns": time_ns, "devices": devices}

    def _start_sampling(self) -> None:
        self._stop_sampling()
        self._sampler = Sampler(self._read)

    def _stop_sampling(self) -> dict[str, Any] | None:
        sampler, self._sampler = self._sampler, None
        if sampler is None:
            return None
        result = sampler.stop()
        if result["is_stuck"] and not self._is_started:  # Slow, but normal for a cold driver.
            return {**result, "is_stuck": False, "problem": "NVML was still starting."}
        return result


def _read_requests(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line.strip())
    os._exit(0)  # At once: the main thread may be stuck inside NVML.


def _exit_with_parent(parent: int) -> None:
    """Exit once the parent has. Its children can inherit the pipe, so that may never close."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    # Libraries print banners to standard output, so replies take a private copy of it.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
    if os.name == "posix":  # On Windows a launcher can stand between the two processes.
        threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    Worker().serve(requests, replies)


if __name__ == "__main__":
    main()
