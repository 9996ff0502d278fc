"""Elementwise kernels follow one another, each reading and writing the whole tensor."""

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Mask
from nbprof.model.roles import Role

_SHORTEST_CHAIN = 3


@dataclass(frozen=True)
class UnfusedElementwise(KernelRule):
    name = "unfused-elementwise"
    label = "elementwise chains"
    least_share = 0.15

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask:
        """Find the elementwise kernels that are part of a chain on their stream."""
        events, host = process.events, process.host
        rows = np.flatnonzero(events.on_device)
        rows = rows[np.lexsort((events.start_ns[rows], events.lane[rows]))]
        is_elementwise = events.has(Role.UNFUSED_ELEMENTWISE)[rows]
        is_elementwise &= ~host.optimizing.holds(host.time_ns[rows])
        fuses = is_elementwise | events.has(Role.FUSIBLE)[rows]
        chain = np.cumsum(~fuses | (np.diff(events.lane[rows], prepend=NONE) != 0))
        # One kernel that is run over and over is a loop, whose calls need not feed one another.
        links = is_elementwise & (np.diff(events.name[rows], prepend=NONE) != 0)
        is_long = np.bincount(chain, links)[chain] >= _SHORTEST_CHAIN
        kernels = np.zeros(len(events), bool)
        kernels[rows[is_elementwise & is_long]] = True
        return kernels

    def describe(self, program: Program) -> Wording:
        change = settings.compiled(program, self.cost.line)
        advice, fix = f"To fuse each chain into one kernel, {change.words}.", change.fix
        if not program.can_compile:
            advice, fix = (
                "Look for built-in operators that do a whole chain, such as `F.rms_norm`.",
                (),
            )
        elif program.is_compiled:
            advice = (
                "These ran outside the compiled regions. Bring them in, and remove any graph "
                "break around them."
            )
            fix = ()
        return Wording(
            "Elementwise kernels run one after another",
            f"Each of {self.kernels:,} kernels read and wrote whole tensors.{self.caveat}",
            advice,
            fix,
            brief="in chains of elementwise kernels",
            try_with=change.try_with * (program.can_compile and not program.is_compiled),
        )
