"""Matrix products run in full precision on a GPU whose tensor cores are several times faster."""

from dataclasses import dataclass

from nbprof.analysis.core.precision import FIRST_WITH_TENSOR_CORES, FIRST_WITH_TF32, fp32_products
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask
from nbprof.units import counted


@dataclass(frozen=True)
class Fp32Matmul(KernelRule):
    name = "fp32-matmul"
    least_share = 0.10

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        capability = process.program.capability
        is_allowed = capability >= FIRST_WITH_TF32 and process.trace.settings.tf32_allowed
        if capability < FIRST_WITH_TENSOR_CORES or is_allowed:
            return None
        return fp32_products(process.trace, process.links)

    def describe(self, program: Program) -> Wording:
        fix, hint = f"Use {program.autocast}", "Try autocast"
        if program.capability >= FIRST_WITH_TF32:
            fix = (
                'Call `torch.set_float32_matmul_precision("high")` for TF32, or use '
                f"{program.autocast}"
            )
            hint = "Try TF32 or autocast"
        return self.wording(
            f"{counted(self.kernels, 'matrix product')} ran in float32 without the tensor cores, "
            "for "
            f"{self.cost.share_in_words}.",
            f"{fix}. That keeps fewer digits, so check your results.",
            hint,
            brief="in float32 matrix products",
        )
