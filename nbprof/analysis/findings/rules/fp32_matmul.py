"""Matrix products run in full precision on a GPU whose tensor cores are several times faster."""

from dataclasses import dataclass

from nbprof.analysis.core.precision import fp32_products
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
        card, settings = process.program.card, process.program.settings
        if not card.has_tensor_cores or (card.has_tf32 and settings.tf32_allowed):
            return None
        return fp32_products(process.trace, process.links)

    def describe(self, program: Program) -> Wording:
        fix, hint = f"Use {program.autocast}", "Try autocast"
        if program.card.has_tf32:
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
