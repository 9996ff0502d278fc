"""Convolutions run in full precision on a GPU whose tensor cores are several times faster."""

from dataclasses import dataclass

from nbprof.analysis.core.precision import fp32_convolutions
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import FEWER_DIGITS, KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask


@dataclass(frozen=True)
class Fp32Convolution(KernelRule):
    name = "fp32-convolution"
    label = "float32 convolutions"
    least_share = 0.10
    frameworks = ("PyTorch", "Keras")

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        if not process.program.card.has_tensor_cores:
            return None
        return fp32_convolutions(process.trace, process.links)

    def describe(self, program: Program) -> Wording:
        change = settings.mixed_precision(program, self.line_of_it_all(program))
        layout = " It gains more with `channels_last`." * (program.library != "Keras")
        return Wording(
            "Convolutions run in float32, without the tensor cores",
            f"The {program.card.name} is several times faster in 16 bits.{self.caveat}",
            f"{change.sentence}{layout} {FEWER_DIGITS}",
            change.fix,
            brief="in float32 convolutions",
            try_with=change.try_with,
        )
