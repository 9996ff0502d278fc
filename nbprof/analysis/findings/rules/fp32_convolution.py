"""Convolutions run in full precision on a GPU whose tensor cores are several times faster."""

from dataclasses import dataclass

from nbprof.analysis.core.precision import fp32_convolutions
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import KernelRule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask


@dataclass(frozen=True)
class Fp32Convolution(KernelRule):
    name = "fp32-convolution"
    least_share = 0.10

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        if not process.program.card.has_tensor_cores:
            return None
        return fp32_convolutions(process.trace, process.links)

    def describe(self, program: Program) -> Wording:
        return self.wording(
            "Convolutions ran in float32 without the tensor cores, for "
            f"{self.cost.share_in_words}.",
            f"Use {program.autocast}, and put the model and its inputs in `torch.channels_last`. "
            "That keeps fewer digits, so check your results.",
            hint="Try autocast with `channels_last`",
            brief="in float32 convolutions",
        )
