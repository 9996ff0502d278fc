"""The causes of idle time, and the words for each."""

from enum import IntEnum


class Cause(IntEnum):
    label: str
    """For a legend or a table."""
    phrase: str
    """For a sentence, as in "39% is waiting for the DataLoader"."""

    DATALOADER = "DataLoader", "waiting for the DataLoader"
    SYNC = "after a sync", "refilling the queue after waits for the GPU"
    COMPILE = "compiling", "compiling"
    ALLOCATION = "allocating", "allocating and freeing device memory"
    GC = "garbage collection", "garbage collection"
    LAUNCH = "launching", "the overhead of operators and launches"
    PYTHON = "Python", "Python code"
    OTHER = (
        "other",
        "CPU operators, queued work that could not start, or a first run's slow CUDA calls",
    )
    UNKNOWN = "unknown", "not recorded"

    def __new__(cls, label: str, phrase: str) -> "Cause":
        cause = int.__new__(cls, len(cls.__members__))
        cause._value_, cause.label, cause.phrase = len(cls.__members__), label, phrase
        return cause

    @property
    def key(self) -> str:
        """The name in `to_dict()`."""
        return self.name.lower()


CAUSES = {cause.key: cause for cause in Cause}
