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
    label = "layout conversions"
    least_share = 0.05

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask:
        return process.events.has(Role.LAYOUT_CONVERSION)

    def describe(self, program: Program) -> Wording:
        return Wording(
            "Tensors are converted between layouts at every convolution",
            f"{counted(self.kernels, 'kernel')} did nothing else.{self.caveat}",
            "Call `.to(memory_format=torch.channels_last)` on the model and on its inputs. A "
            "`.view()` of an activation may then have to be `.reshape()`.",
            brief="converting between memory layouts",
        )
