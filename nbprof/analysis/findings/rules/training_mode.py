"""A model with dropout or batch norm is used for inference, but was not put in evaluation mode."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.graph_nodes import node_makers
from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import cost_of_work, line_at
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.phases import PHASES
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.facts import ModelFacts
from nbprof.model.intervals import Intervals

_DROPOUT = aten("native_dropout bernoulli_")
_BATCH_NORM = aten("cudnn_batch_norm native_batch_norm miopen_batch_norm")
_TRAINING_ARGUMENT = 5
_FEWEST_PASSES = 2


@dataclass(frozen=True)
class TrainingMode(Rule):
    name, label, tier = "training-mode", "training mode", Tier.MISTAKE
    frameworks = ("PyTorch",)
    needs_idle_time = False

    model: ModelFacts | None
    has_dropout: bool
    has_batch_norm: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, events, operators = process.trace, process.events, process.links.operators
        time = trace.traced
        if process.program.trains or process.host.updating.any():
            time = process.phases.spans[PHASES.index("evaluation")]
        in_time = time.holds(events.start_ns)
        dropout = operators_named(trace, _DROPOUT) & in_time
        norms = operators_named(trace, _BATCH_NORM) & in_time
        model, called_ns = None, events.start_ns[:0]
        if trace.is_live:
            model, called_ns = _model_in_training_mode(process, time)
            has_dropout = bool(model and model.has_dropout and dropout.any())
            has_batch_norm = bool(model and model.has_batch_norm and norms.any())
        else:
            norms &= _says_training(process)
            has_dropout = bool((dropout & operators_named(trace, aten("native_dropout"))).any())
            has_batch_norm = bool(norms.any())
        if not (has_dropout or has_batch_norm) or may_be_training(process):
            return None
        chosen = np.append(dropout * has_dropout | norms * has_batch_norm, False)[operators.rows]
        inside = lookup(operators.inherit(np.where(chosen, 1, NONE)), process.links.operator) == 1
        cost = cost_of_work(process, inside & (events.on_device == bool(process.devices)))
        if model:
            cost = replace(cost, line=line_at(process, called_ns), ns_by_line={})
        return cls(cost, model, has_dropout, has_batch_norm)

    def describe(self, program: Program) -> Wording:
        effects = [
            *["dropout makes the results random"] * self.has_dropout,
            *["batch norm uses each batch's statistics, and updates its own"] * self.has_batch_norm,
        ]
        variable = self.model.variable if self.model else None
        call = f"`{variable or 'model'}.eval()`"
        advice = f"Call {call} first"
        fix = program.code.before_the_loop(self.cost.line, f"{variable}.eval()") if variable else ()
        if program.trains:
            advice, fix = f"Call {call} before evaluating, and `train()` after", ()
        elif not self.has_batch_norm:
            advice += ", unless you sample with dropout on purpose"
        return Wording(
            "Inference runs in training mode",
            f"No backward pass follows these passes, yet {', and '.join(effects)}.",
            f"{advice}.",
            fix,
            brief="in layers that are in training mode",
        )


def may_be_training(process: ProcessAnalysis) -> bool:
    """A file's lone pass with both graphs and dropout may be the first half of a training step."""
    trace = process.trace
    if trace.is_live or len(process.steps) >= _FEWEST_PASSES:
        return False
    has_dropout = operators_named(trace, aten("native_dropout")).any()
    return bool(has_dropout and len(node_makers(trace.events, process.host.main_lane)))


def _model_in_training_mode(
    process: ProcessAnalysis, time: Intervals
) -> tuple[ModelFacts | None, Ints]:
    """Find a model that was so called in this time, and when.

    Dropout that was turned on inside a model in evaluation mode is on purpose, and is not seen.
    """
    facts = process.trace.facts
    for index, model in enumerate(facts.models):
        calls = [
            each for each in facts.model_calls if each.model == index and each.in_training_mode
        ]
        is_inside = time.holds(np.array([each.time_ns for each in calls], np.int64))
        calls = [each for each, is_in in zip(calls, is_inside, strict=True) if is_in]
        is_sure = not process.program.trains and any(not each.records_graphs for each in calls)
        is_likely = len(calls) >= _FEWEST_PASSES and not process.is_partial
        if (model.has_dropout or model.has_batch_norm) and (is_sure or is_likely):
            return model, np.array([each.time_ns for each in calls], np.int64)
    return None, np.zeros(0, np.int64)


def _says_training(process: ProcessAnalysis) -> Mask:
    """Mark the operators whose recorded `training` argument is true."""
    inputs = (each.inputs or () for each in process.trace.details)
    is_true = [any(a.value is True for a in each[_TRAINING_ARGUMENT:][:1]) for each in inputs]
    marked: Mask = np.array([*is_true, False])[process.events.details]
    return marked
