"""A loop joins each result to all the earlier ones, and so copies those again and again."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, is_named
from nbprof.analysis.findings.cost import cost_of_work
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import lookup

_LEAST_SHARE = 0.2
_FEWEST_JOINS = 8
_JOINS_ITSELF = re.compile(r"\s*([\w.]+)\s*=\s*torch\.(cat|concat|[hv]stack)\(\s*[\[(]\s*\1\s*,")


@dataclass(frozen=True)
class GrowingTensor(Rule):
    name, label, frameworks = "growing-tensor", "copying to join", ("PyTorch",)
    needs_idle_time = False

    joins: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        log, links = process.trace.line_log, process.links
        if not (log and process.trace.is_live):
            return None
        is_written = np.array([bool(_JOINS_ITSELF.match(each.source)) for each in log.lines], bool)
        joins = np.append(is_written, False)[lookup(log.stacks.line, links.stack_of_operator)]
        joins &= is_named(process.trace, links.operators.name, aten("cat"))
        if joins.sum() < _FEWEST_JOINS:
            return None
        work = np.append(joins, False)[links.operator]
        cost = cost_of_work(process, work & (process.events.on_device == bool(process.devices)))
        return cls(cost, int(joins.sum())) if cost.reaches(_LEAST_SHARE) else None

    def describe(self, program: Program) -> Wording:
        return Wording(
            "A tensor is copied whole each time that it grows",
            f"That happened {self.joins:,} times.",
            "Append the parts to a list, and call `torch.cat` once, after the loop.",
            brief="copying a tensor that grows",
        )
