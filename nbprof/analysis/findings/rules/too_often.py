"""Training stops to save a checkpoint, or to evaluate, every few steps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.phases import PHASES
from nbprof.analysis.time.steps import spans_of
from nbprof.units import counted

_LEAST_SHARES = {"checkpoint": 0.25, "evaluation": 0.5}
_LEAST_SHARE_LEFT = 0.25
"""Earlier rules may have claimed a part of the pauses, such as the waits for their batches."""
_FEWEST_PAUSES = 3
_MOST_STEPS_BETWEEN = 5
_SETTINGS = {
    ("Transformers", "checkpoint"): "save_steps",
    ("Transformers", "evaluation"): "eval_steps",
    ("Lightning", "checkpoint"): "every_n_train_steps",
    ("Lightning", "evaluation"): "val_check_interval",
}


@dataclass(frozen=True)
class TooOften(Rule):
    name, label = "too-often", "pauses in training"

    phase: str
    pauses: int
    updates: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        updates_ns = np.sort(process.events.start_ns[process.host.updating])
        traced, warmups = process.trace.traced, [step for step in process.steps if step.warmup]
        warm = traced.minus(spans_of(warmups, traced))
        for phase, least_share in _LEAST_SHARES.items():
            spans = process.phases.spans[PHASES.index(phase)]
            pauses = len(np.unique(np.searchsorted(updates_ns, spans.start_ns)))
            is_often = pauses >= max(_FEWEST_PAUSES, len(updates_ns) / _MOST_STEPS_BETWEEN)
            if is_often and spans.intersection(warm).total_ns >= least_share * warm.total_ns:
                cost = cost_of(process, np.ones(len(process.account), bool), within=spans)
                if cost.reaches(_LEAST_SHARE_LEFT):
                    return cls(replace(cost, ns_by_line={}), phase, pauses, len(updates_ns))
        return None

    def describe(self, program: Program) -> Wording:
        does, doing = "evaluates", "evaluating"
        if self.phase == "checkpoint":
            does, doing = "saves a checkpoint", "saving checkpoints"
        setting = _SETTINGS.get((program.library or "", self.phase))
        return Wording(
            f"Training {does} very often",
            f"It did so {self.pauses:,} times in {counted(self.updates, 'update')}.",
            f"Do it less often{f', with a larger `{setting}`' if setting else ''}.",
            brief=doing,
        )
