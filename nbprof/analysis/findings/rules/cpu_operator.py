"""The framework computes on the CPU while the GPU has nothing to do."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, written_operators
from nbprof.analysis.findings.cost import cost_to_host, costliest_name
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import lookup
from nbprof.model.intervals import Intervals

_LEAST_SHARE = 0.10
_MAKES_A_TENSOR = aten(
    "rand randn randint randperm random_ normal zeros ones full arange eye linspace",
    "rand_like randn_like randint_like zeros_like ones_like full_like",
)
_PINS = aten("pin_memory _pin_memory")


@dataclass(frozen=True)
class CpuOperator(Rule):
    name = "cpu-operator"

    operator: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account, events, links, host = process.account, process.events, process.links, process.host
        pieces = account.has(Cause.CPU_OPERATOR)
        if not (cost := cost_to_host(process, pieces)).reaches(_LEAST_SHARE):
            return None
        rows = np.flatnonzero(host.computing | host.helping)
        idle = Intervals.of(account, pieces).intersection(process.window.spans)
        names = lookup(written_operators(links.operators), links.operator[rows])
        each_ns = idle.covered_within(events.start_ns[rows], events.end_ns[rows])
        return cls(cost, costliest_name(process, names, each_ns)[0])

    def describe(self, program: Program) -> Wording:
        advice, fix = "Move the tensors to the GPU before this work, so that it runs there.", Fix()
        if program.framework == "TensorFlow":
            advice = (
                "It has no GPU kernel for these types, or was placed on the CPU. Use another type "
                "or operator, or move it into the input pipeline."
            )
        elif self.operator in _MAKES_A_TENSOR:
            advice = 'Make the tensor on the GPU: pass `device="cuda"` instead of copying it there.'
            here = program.code.at(self.cost.line)
            if re.search(r"\)\.(cuda|to)\(", here.text):
                calls = here.calls(self.operator.removeprefix("aten::"))
                fix = here.with_arguments(calls, {"device": '"cuda"'})
        elif self.operator in _PINS:
            advice = (
                "Pin the memory once and reuse it, or let `DataLoader(pin_memory=True)` do it on "
                "its own thread."
            )
        return Wording(
            "Operators run on the CPU while the GPU waits",
            f"The costliest was {self.operator}.",
            advice,
            fix,
        )
