"""Arithmetic runs in a type for which this card has little or no hardware."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.core.precision import takes_type
from nbprof.analysis.findings.cost import cost_of_work
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import is_among
from nbprof.model.events import Kind
from nbprof.model.roles import Family, Precision

_LEAST_SHARE = 0.10
_PRODUCTS = (Family.PRODUCTS, Family.CONVOLUTIONS, Family.ATTENTION)


@dataclass(frozen=True)
class EmulatedPrecision(Rule):
    name, label, tier = "emulated-precision", "slow arithmetic", Tier.MISTAKE
    needs_idle_time = False

    is_bfloat16: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        card, events = process.program.card, process.events
        suspects = [
            (True, card.emulates_bfloat16, Precision.BFLOAT16, "c10::BFloat16["),
            (False, card.is_slow_at_float64, Precision.FLOAT64, "double["),
        ]
        for is_bfloat16, is_slow, precision, type_name in suspects:
            if is_slow and process.devices:
                has_type = takes_type(process.trace, process.links, type_name)
                kernels = (events.precision == precision.value) | has_type
                # Elementwise kernels are bound by memory in any type. Others may be the user's own.
                kernels &= is_among(
                    events.family, _PRODUCTS if is_bfloat16 else (*_PRODUCTS, Family.OTHER)
                )
                cost = cost_of_work(process, kernels & events.is_a(Kind.KERNEL))
                if cost.reaches(_LEAST_SHARE):
                    return cls(cost, is_bfloat16)
        return None

    def describe(self, program: Program) -> Wording:
        card = program.card.name
        if not self.is_bfloat16:
            return Wording(
                "Arithmetic runs in float64",
                f"The {card} does that at a thirty-second of float32's rate, or less.",
                "Use float32 unless you need the digits. NumPy's arrays are float64 by default.",
                brief="in float64 arithmetic",
            )
        advice = "Use float16, whose range is smaller, so check the results for infinities."
        if program.trains and not program.library:
            advice = (
                "Train under float16 `torch.autocast`, with float32 weights and a `GradScaler`."
            )
        elif program.library == "pipeline":
            advice += " Converting the weights cannot be undone."
        if not program.card.has_tensor_cores:
            advice = "Use float32."
        return Wording(
            "bfloat16 is emulated on this GPU",
            f"The {card} has no hardware for it, so its products are slower even than in float32.",
            advice,
            self._in_float16(program) if program.card.has_tensor_cores else (),
            brief="in emulated bfloat16 products",
        )

    def _in_float16(self, program: Program) -> Fix:
        code, model, line = program.code, program.main_model, self.cost.line
        has_such_weights = model is not None and model.dtype == "bfloat16"
        if program.trains:  # A GradScaler refuses float16 weights.
            if has_such_weights or program.library not in ("Transformers", "Lightning"):
                return ()
            also: dict[str, str | None] = (
                {"bf16": "False"} if program.library == "Transformers" else {}
            )
            return settings.mixed_precision(program, line, also).fix
        if has_such_weights and program.library == "pipeline":
            return settings.mixed_precision(program, line).fix
        if has_such_weights:
            maker = code.maker_of(model, None, "from_pretrained")
            arguments = {"dtype": '"float16"', "torch_dtype": None}
            return maker.with_arguments(maker.calls("from_pretrained")[:1], arguments)
        written = [
            each for each in code.lines if "autocast" in each.source and "bfloat16" in each.source
        ]
        return sum((code.at(each).with_text(_as_float16) for each in written), ())


def _as_float16(text: str) -> str:
    return text.replace("bfloat16", "float16")
