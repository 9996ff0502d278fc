"""The client of the NVML worker. A request succeeds, or raises MonitorError within seconds."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbprof.errors import MonitorError, log_file
from nbprof.gpu import protocol

_START_SECONDS = 20
"""The time allowed for starting NVML: seconds for each GPU if the driver is not kept loaded."""
_REPLY_SECONDS = 3


class Monitor:
    """A thread-safe client of the NVML worker, which it starts on first use and after a failure."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._worker: subprocess.Popen[bytes] | None = None

    def read(self) -> dict[str, Any]:
        """Read the driver's versions and the state of each device."""
        with self._lock:
            self.request(protocol.START, _START_SECONDS)
            reading: dict[str, Any] = self.request(protocol.READ)
            return reading

    def start_sampling(self) -> None:
        """Tell the worker to start sampling, without waiting for it."""
        with self._lock:
            self._send(protocol.START_SAMPLING)

    def stop_sampling(self) -> dict[str, Any]:
        """Stop sampling. Return the readings "before" and "after", "samples" and any "problem"."""
        with self._lock:
            if self._worker and self._worker.poll() is not None:
                raise self._failure()
            result: dict[str, Any] | None = self.request(protocol.STOP_SAMPLING, 2 * _REPLY_SECONDS)
            if result is None:
                raise MonitorError("The NVML worker had to be restarted, and its samples are lost.")
            if result["is_stuck"]:
                result["problem"] = str(self._failure())
            return result

    def request(self, command: str, timeout_seconds: float = _REPLY_SECONDS) -> Any:
        with self._lock:
            replies = self._send(command).stdout
            assert replies
            lines: list[bytes] = []
            # A thread, because pipes cannot be polled on Windows.
            reader = threading.Thread(target=lambda: lines.append(replies.readline()), daemon=True)
            try:
                reader.start()
                reader.join(timeout_seconds)
            except BaseException:
                self.close()  # The late reply would be taken for the next request's.
                raise
            if not lines or not lines[0].endswith(b"\n"):
                raise self._failure(has_ended=bool(lines))
        reply = json.loads(lines[0])
        if "refusal" in reply:
            raise MonitorError(reply["refusal"])
        if "traceback" in reply:
            cause = ChildProcessError(f"In the NVML worker:\n{reply['traceback']}")
            last_line = reply["traceback"].splitlines()[-1]
            raise MonitorError(f"Reading NVML failed: {last_line}") from cause
        return reply["result"]

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.stdin:
            worker.kill()
            with suppress(OSError):
                worker.stdin.close()
            with suppress(subprocess.TimeoutExpired):  # Not even a kill ends a wait in the driver.
                worker.wait(1)

    def _send(self, command: str) -> subprocess.Popen[bytes]:
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            self._worker = _start_worker()
        assert self._worker.stdin
        try:
            os.write(self._worker.stdin.fileno(), f"{command}\n".encode())
        except OSError:
            raise self._failure(has_ended=True) from None
        return self._worker

    def _failure(self, has_ended: bool = False) -> MonitorError:
        crashed = has_ended or (self._worker is not None and self._worker.poll() is not None)
        self.close()
        cause = "crashed its worker process" if crashed else "stopped answering"
        return MonitorError(f"NVML {cause}, so device readings are missing.")


def _start_worker() -> subprocess.Popen[bytes]:
    # The worker must find what this process found, but no module of the user's by accident.
    path = [folder for folder in sys.path if folder not in ("", os.getcwd())]
    path.append(str(Path(__file__).parents[2]))
    try:
        with open(log_file("nvml") or os.devnull, "ab") as log:
            return subprocess.Popen(  # This uses vfork or similar, so no fork handler runs.
                [sys.executable, "-P", "-m", "nbprof.gpu.worker", str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))},
                start_new_session=True,  # Jupyter interrupts the kernel's whole process group.
            )
    except OSError as error:
        raise MonitorError(f"The NVML worker could not be started: {error.strerror}.") from error


_monitors: dict[int, Monitor] = {}
"""The monitors by process id. A forked child keeps its parent's but never uses it, because
collecting it would touch pipes whose locks another thread may have held."""


def shared_monitor() -> Monitor:
    return _monitors.setdefault(os.getpid(), Monitor())


atexit.register(lambda: shared_monitor().close())
