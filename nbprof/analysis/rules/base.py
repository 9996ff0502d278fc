"""The base class of the rules, and the wording that each gives for its finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeAlias

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.cost import Cost

INFLATED = "Tracing itself inflates this."

Found: TypeAlias = Mapping[str, Mapping[int, "Rule"]]
"""For each rule's name, its measurements for each process in which it found its problem."""


class Wording(NamedTuple):
    message: str
    """What was measured, with its figures."""
    advice: str
    brief: str = ""
    """For the headline: what the time is, as in "39% is waiting for the DataLoader"."""
    hint: str = ""
    """For the headline: the advice in a few words."""
    is_device_work: bool = False
    """Whether the GPU was busy for at least part of the time that the problem costs."""


@dataclass(frozen=True)
class Rule:
    """A kind of problem. An instance holds the measurements of one case of it."""

    name: ClassVar[str]
    needs_idle_time: ClassVar[bool] = True
    """Whether lost records could be mistaken for this problem."""
    framework: ClassVar[str | None] = None
    """The only framework to which the rule applies, or None for all."""

    cost: Cost

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        """Look for the problem in one process."""
        raise NotImplementedError

    @classmethod
    def measure_all(cls, processes: Sequence[ProcessAnalysis]) -> dict[int, Self]:
        """Look in each process. A rule that compares processes overrides this instead."""
        return {
            index: found
            for index, process in enumerate(processes)
            if (process.knows_idle_time or not cls.needs_idle_time)
            and cls.framework in (None, process.trace.framework)
            and (found := cls.measure(process))
        }

    def beside(self, found: Found, index: int) -> Self | None:
        """Drop any cost that other rules explain, or return None. `index` is this process's."""
        return self

    def describe(self) -> Wording:
        raise NotImplementedError

    @property
    def repeated_notes(self) -> tuple[str, ...]:
        """List the profile's notes that the message already includes."""
        return ()
