"""The process's other threads: how busy they were, and when they are outside an operator."""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from nbprof import clock

SAMPLING_THREADS = "see how busy the other threads were"
"""The task that a warning names if it fails."""
_LONGEST_WAIT_SECONDS = 5
_NOT_THE_USERS = ("ipykernel", "IPython", "zmq", "debugpy", "pydevd", "tqdm", "google.colab")


class OtherThreads:
    """Reads the CPU clocks of Python's threads, which is safe only on Linux."""

    def __init__(self) -> None:
        self._owner = threading.get_native_id()
        self._before_ns = self._read()
        self._latest_ns = dict(self._before_ns)

    def sample(self) -> None:
        self._latest_ns |= self._read()

    @property
    def cpu_ns(self) -> int:
        return sum(ns - self._before_ns.get(thread, 0) for thread, ns in self._latest_ns.items())

    def _read(self) -> dict[int, int]:
        times_ns = {}
        for thread in threading.enumerate() if sys.platform == "linux" else ():
            is_users = not type(thread).__module__.startswith(_NOT_THE_USERS)
            is_users &= not thread.name.startswith(("nbprof", "IOPub"))
            if is_users and (id := thread.native_id) and id != self._owner:
                with suppress(OSError):
                    # The id of the thread's CPU clock, as pthread_getcpuclockid computes it.
                    times_ns[id] = time.clock_gettime_ns(~id << 3 | 6)
        return times_ns


class OtherThreadsTime:
    """Bounds the time in which threads other than the one that made this could launch GPU work."""

    def __init__(self) -> None:
        self._owner = threading.get_ident()
        self._python_threads = OtherThreads()
        self._start_ns, self._process_start_ns = clock.now_ns(), time.process_time_ns()
        self._owner_start_ns, self._owner_ns = time.thread_time_ns(), 0

    def read_ns(self) -> int:
        """Call this often, on any thread."""
        if threading.get_ident() == self._owner:
            self._owner_ns = time.thread_time_ns() - self._owner_start_ns
        self._python_threads.sample()
        # Sampling misses brief and native threads. They count only as far as the owner has waited,
        # which leaves out those that work beside it on a CPU operator.
        process_ns = time.process_time_ns() - self._process_start_ns
        while_waiting_ns = min(process_ns, clock.now_ns() - self._start_ns) - self._owner_ns
        return max(self._python_threads.cpu_ns, while_waiting_ns)


def wait_for_other_threads() -> None:
    """Wait until each other thread has left the operator that it is in, or is seen to be asleep.

    Stopping PyTorch's profiler frees what a thread writes to as it enters or leaves an operator.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    waited_for = _places()
    while waited_for and time.monotonic() < deadline:
        time.sleep(0.001)
        now, native_ids = _places(), running_threads()
        running = {each.ident for each in threading.enumerate() if each.native_id in native_ids}
        waited_for = {t: at for t, at in waited_for.items() if now.get(t) == at and t in running}


def _places() -> dict[int, tuple[int, int]]:
    places = {t: (id(frame), frame.f_lasti) for t, frame in sys._current_frames().items()}
    del places[threading.get_ident()]
    return places


def running_threads() -> set[int]:
    """Find the native ids of the threads that are on a CPU or waiting for one. Only Linux tells."""
    running = set()
    for path in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):
            if path.read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
                running.add(int(path.parent.name))
    return running
