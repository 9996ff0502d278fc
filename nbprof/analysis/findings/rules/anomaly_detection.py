"""Autograd's anomaly detection, a debugging aid, was left on."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.graph_nodes import node_makers
from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import cost_of, launching, line_at
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.intervals import Intervals

_CHECKS = aten("isnan _is_any_true")
_FEWEST_CHECKS = 10
_QUICKEST = 0.25
_SWITCH = re.compile(r"\b(set_)?detect_anomaly\b(?!\s*[(=]\s*False)")


@dataclass(frozen=True)
class AnomalyDetection(Rule):
    name, label, tier = "anomaly-detection", "anomaly detection", Tier.MISTAKE
    needs_idle_time = False

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, events, account = process.trace, process.events, process.account
        checks = operators_named(trace, _CHECKS) & process.host.backward.holds(events.start_ns)
        shows = (checks & operators_named(trace, aten("_is_any_true"))).sum() >= _FEWEST_CHECKS
        if not (trace.facts.detects_anomalies if trace.is_live else shows):
            return None
        checking = Intervals.of(events, checks)
        # Each check makes the host wait, and each forward operator records a Python traceback.
        pieces = launching(process) | account.has(Cause.SYNC)
        fraction = np.ones(len(account))
        if process.devices:
            pieces |= account.running(checking.holds(process.host.time_ns))
        else:
            added = Intervals.joined([checking, _tracebacks(process)])
            added_ns = added.covered_within(account.start_ns, account.end_ns)
            fraction = np.where(pieces, 1, added_ns / account.duration_ns.clip(1))
            pieces |= account.has(Cause.COMPUTE)
        cost = cost_of(process, pieces, fraction=fraction[pieces])
        switches = (each for each in process.program.code.lines if _SWITCH.search(each.source))
        line = next(switches, line_at(process, process.host.backward.start_ns))
        return cls(replace(cost, line=line, ns_by_line={}))

    def describe(self, program: Program) -> Wording:
        line = self.cost.line
        here, advice = program.code.at(line), "Turn it off, unless you are looking for a NaN."
        fix = program.code.before_the_loop(line, "torch.autograd.set_detect_anomaly(False)")
        if program.library == "Lightning":
            fix = settings.of_the_library(program, line, {"detect_anomaly": "False"}).fix
        elif calls := here.calls("set_detect_anomaly"):
            fix = here.with_arguments(calls, {"mode": "False"}, ["mode"])
        elif here.calls("detect_anomaly"):
            fix = here.with_text(
                lambda text: re.sub(
                    r"\bdetect_anomaly\([^()]*\)", "set_detect_anomaly(False)", text
                )
            )
        return Wording(
            "Anomaly detection is on",
            "Autograd's anomaly mode records a traceback for every operator, and checks every "
            "gradient for NaNs.",
            advice,
            fix,
            brief="with anomaly detection slowing the host",
        )


def _tracebacks(process: ProcessAnalysis) -> Intervals:
    """Each node's is made inside its operator, and is nearly all that the quickest ones do."""
    makers = process.events.take(node_makers(process.events, process.host.main_lane))
    each_ns = int(np.quantile(makers.duration_ns, _QUICKEST)) if len(makers) else 0
    return Intervals.union(makers.start_ns, np.minimum(makers.end_ns, makers.start_ns + each_ns))
