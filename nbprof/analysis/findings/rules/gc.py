"""Python's garbage collector holds up the work."""

import re
from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import Cost, cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.roles import Role

_LEAST_SHARE = 0.05
_SMALLEST_COST_NS = 10_000_000
_CALL = re.compile(r"\bcollect\(")


@dataclass(frozen=True)
class Gc(Rule):
    name = "gc"

    collections: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        cost = cost_of(process, process.account.has(Cause.GC))
        if not cost.reaches(_LEAST_SHARE) or cost.total_ns < _SMALLEST_COST_NS:
            return None
        is_counted = process.events.has(Role.GARBAGE_COLLECTION) & process.in_window
        each_ns = process.events.duration_ns[is_counted]
        count = int((10 * each_ns >= each_ns.max(initial=0)).sum())
        # The tracer's own objects can bring on one full collection, which says nothing of the code.
        return cls(cost, count) if count > 1 or _is_written(cost) else None

    def describe(self, program: Program) -> Wording:
        message = f"Each collection looks at every object, and there were {self.collections:,}."
        if _is_written(self.cost):
            return Wording(
                "`gc.collect()` holds up the work",
                message if self.collections > 1 else "A collection looks at every object.",
                "Remove it. Tensors are freed when their last name goes, with no collection.",
            )
        return Wording(
            "Python's garbage collector holds up the work",
            message,
            "Call `gc.freeze()` after set-up, so that collections skip the objects made so far.",
            program.code.at_the_start("import gc\ngc.freeze()"),
        )


def _is_written(cost: Cost) -> bool:
    return bool(cost.line and _CALL.search(cost.line.source))
