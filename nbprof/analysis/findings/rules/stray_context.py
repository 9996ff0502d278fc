"""A device has a context that nothing uses. It costs memory rather than time."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import Cost
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.origin import SourceLine
from nbprof.model.state import STRAY_CONTEXT_NOTE


@dataclass(frozen=True)
class StrayContext(Rule):
    name = "stray-context"
    needs_idle_time = is_about_time = False

    message: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        if process.trace.gaps.gpu_unobserved:  # Another library may be using it.
            return None
        state = process.trace.devices.state_after
        if not state or not (strays := [d for d in state.devices if d.context_is_stray]):
            return None
        origin, line = strays[0].context_created_by, None
        if origin and origin.file and origin.line:
            line = SourceLine(origin.file, origin.line, origin.source)
        notes = (note.text for note in state.notes if note.code == STRAY_CONTEXT_NOTE)
        return cls(Cost(line=line), " ".join(notes))

    def describe(self, program: Program) -> Wording:
        return Wording(
            "A GPU has a context that nothing uses",
            self.message,
            "Name the device in calls such as `synchronize()`, `mem_get_info()` and "
            "`torch.load()`, or hide the others with `CUDA_VISIBLE_DEVICES`. `%gpustate` "
            "shows which cell created it.",
        )
