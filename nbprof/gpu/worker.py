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
from nbprof.gpu.sampler import Sampler

_IDLE_SECONDS = 30
_PARENT_CHECK_SECONDS = 1

log = logging.getLogger("nbprof.worker")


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
                self._rest()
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

    def _rest(self) -> None:
        """An open NVML holds the device files, which keeps a laptop's GPU awake."""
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
    """The pipe alone is not enough, because the kernel's children can inherit its other end."""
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
