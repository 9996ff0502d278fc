"""Asking the operating system whether the recording thread is being kept from running."""

from contextlib import suppress
from pathlib import Path
from time import thread_time_ns

from nbprof import clock
from nbprof.capture.process.other_threads import SAMPLING_THREADS, OtherThreads
from nbprof.errors import Faults
from nbprof.model.facts import HostSample

_SHORTEST_GAP_NS = 10_000_000
_MOST_SAMPLES = 2000


class HostSampler:
    """Samples the thread that makes it, which alone may call it. Only Linux gives any samples."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self.samples: list[HostSample] = []
        self._other_threads = OtherThreads()
        self._gap_ns = _SHORTEST_GAP_NS
        self.sample()

    def sample_if_due(self) -> None:
        if self.samples and clock.now_ns() - self.samples[-1].time_ns >= self._gap_ns:
            self.sample()

    def sample(self) -> None:
        if len(self.samples) >= _MOST_SAMPLES:
            del self.samples[1::2]
            self._gap_ns *= 2
        with self._faults.contained(SAMPLING_THREADS), suppress(OSError):
            waited_ns = core_wait_ns()
            self._other_threads.sample()
            others_ns = self._other_threads.cpu_ns
            self.samples.append(HostSample(clock.now_ns(), thread_time_ns(), waited_ns, others_ns))


def core_wait_ns() -> int:
    """How long this thread has been ready to run, with no core to run on."""
    return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1])
