"""Tensors are converted to the layout that a convolution wants, and back, at every call."""

from dataclasses import dataclass

from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask
from nbprof.model.roles import Role
from nbprof.units import counted


@dataclass(frozen=True)
class LayoutConversion(KernelRule):
    name = "layout-conversion"
    least_share = 0.05

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask:
        return process.events.has(Role.LAYOUT_CONVERSION)

    def describe(self, program: Program) -> Wording:
        return self.wording(
            f"{counted(self.kernels, 'kernel')} only converted tensors to and from the layout that "
            f"the convolutions need, for {self.cost.share_in_words}.",
            "Keep them in that layout: call `.to(memory_format=torch.channels_last)` on the model "
            "and on its inputs, or `channels_last_3d` for volumes.",
            hint="Try `channels_last`",
            brief="converting between memory layouts",
        )
