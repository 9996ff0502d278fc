"""Matrix products run in full precision on a GPU whose tensor cores are several times faster."""

from dataclasses import dataclass

from nbprof.analysis.core.precision import fp32_products
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import FEWER_DIGITS, KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask


@dataclass(frozen=True)
class Fp32Matmul(KernelRule):
    name = "fp32-matmul"
    label = "float32 products"
    least_share = 0.10
    frameworks = ("PyTorch", "Keras")

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        card, settings = process.program.card, process.program.settings
        if not card.has_tensor_cores or (card.has_tf32 and settings.tf32_allowed):
            return None
        return fp32_products(process.trace, process.links)

    def describe(self, program: Program) -> Wording:
        line = self.line_of_it_all(program)
        change = settings.mixed_precision(program, line)
        if program.card.has_tf32 and program.library not in ("Transformers", "Lightning", "Keras"):
            tf32 = settings.tf32(program, line or self.cost.line)
            words = f"{tf32.words}, or for more use bfloat16 autocast"
            change = Change(words, tf32.fix, f"{tf32.try_with} {change.try_with}")
        return Wording(
            "Matrix products run in float32, without the tensor cores",
            f"For these {self.kernels:,} products, the tensor cores are several times faster."
            + self.caveat,
            f"{change.sentence} {FEWER_DIGITS}",
            change.fix,
            brief="in float32 matrix products",
            try_with=change.try_with,
        )
