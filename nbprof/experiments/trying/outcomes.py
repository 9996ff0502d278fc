"""What a run leaves behind: plain figures, which hold none of the user's objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.fixes.settings import of_the_loader
from nbprof.analysis.findings.program import Program
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.experiments.trying.loaders import LoaderSettings
from nbprof.experiments.trying.results import Results
from nbprof.experiments.trying.steps import Timing
from nbprof.steps import Sign

Status: TypeAlias = Literal["ran", "already_on", "no_effect", "out_of_memory", "refused", "failed"]


class Obstacle(NamedTuple):
    """Why a variant is not timed."""

    status: Status
    reason: str = ""


@dataclass(frozen=True)
class Run:
    obstacle: Obstacle | None = None
    basis: Sign | None = None
    timing: Timing | None = None
    """None if it took no step."""
    last_step_ns: float = 0
    peak_bytes: int | None = None
    results: Results = field(default_factory=Results)
    loader_number: int | None = None
    loader: LoaderSettings | None = None
    """The one that fed the steps."""
    has_crossed_epochs: bool = False
    trains: bool = False
    uses_a_scaler: bool = False
    gives_tensors: bool = False
    profile: Analysis | None = None

    @property
    def process(self) -> ProcessAnalysis:
        assert self.profile, "this run was not traced"
        return self.profile.processes[0]

    def loader_change(self, program: Program, **values: object) -> Change:
        assert self.loader
        return of_the_loader(program, self.loader.made_at, self.loader.named, **values)

    def time_ns(self, by_sample: bool) -> float:
        """Give the time for one sample, or for one step."""
        assert self.timing
        return self.timing.total_ns / ((by_sample and self.timing.samples) or self.timing.steps)
