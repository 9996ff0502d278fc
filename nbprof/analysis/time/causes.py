"""What a device can be doing or waiting for, and the words for each."""

from enum import IntEnum


class Cause(IntEnum):
    label: str
    """For a legend or a table."""
    phrase: str
    """For a sentence, as in "the GPU was idle, mostly waiting for the DataLoader"."""

    COMPUTE = "computing", "computing"
    COMMUNICATION = "communication", "in communication that did not overlap with compute"
    COPY = "copies", "copying memory"
    DATALOADER = "DataLoader", "waiting for the DataLoader"
    SYNC = "after a sync", "waiting for new work after a sync"
    COMPILE = "compiling", "waiting for the compiler"
    ALLOCATION = "allocating", "waiting for memory to be allocated or freed"
    GC = "garbage collection", "waiting for garbage collection"
    LAUNCH = "launching", "waiting for the host to launch kernels"
    PYTHON = "Python", "waiting for Python code"
    CPU_OPERATOR = "CPU operators", "waiting for operators that ran on the CPU"
    HOST_COPY = "blocking copies", "waiting while the host was in a blocking copy"
    COLD_START = "cold start", "waiting for first calls to load kernels and libraries"
    TRACING = "tracing", "waiting while the profiler itself paused the host"
    QUEUED = "queued", "waiting for another stream, device or process"
    OTHER = "other", "waiting for slow calls into the driver"
    UNKNOWN = "unknown", "in work that was not recorded"

    def __new__(cls, label: str, phrase: str) -> "Cause":
        cause = int.__new__(cls, len(cls.__members__))
        cause._value_, cause.label, cause.phrase = len(cls.__members__), label, phrase
        return cause

    @property
    def key(self) -> str:
        """The name in `to_dict()`."""
        return self.name.lower()

    @property
    def phrase_on_host(self) -> str:
        """The words for time that the host itself spent, as in "it spent 40% in Python code"."""
        return _ON_THE_HOST.get(self, self.phrase)

    @property
    def is_busy(self) -> bool:
        return self <= Cause.COPY

    @property
    def is_loss(self) -> bool:
        """Whether the code is known to lose the time, and to something that can be named."""
        return self not in (Cause.COMPUTE, Cause.TRACING, Cause.QUEUED, Cause.OTHER, Cause.UNKNOWN)


_ON_THE_HOST = {
    Cause.COMPILE: "compiling",
    Cause.GC: "collecting garbage",
    Cause.PYTHON: "in Python code",
    Cause.TRACING: "paused by the profiler itself",
    Cause.UNKNOWN: "outside operators, while threads that were not traced worked",
}
CAUSES = {cause.key: cause for cause in Cause}
IDLE_CAUSES = tuple(cause for cause in Cause if not cause.is_busy)
