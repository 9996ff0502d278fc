"""Most of the tokens in the batches are padding."""

import re
from dataclasses import dataclass, replace
from typing import Self

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.throughput import throughput_of
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import lookup
from nbprof.model.origin import SourceLine
from nbprof.units import percent

_LEAST_PADDING = 0.5
_LEAST_SHARE = 0.05
_TO_THE_LIMIT = re.compile(r"""padding\s*=\s*["']max_length["']""")


@dataclass(frozen=True)
class Padding(Rule):
    name, label, tier = "padding", "computing on padding", Tier.MISTAKE
    needs_idle_time = False

    padding_share: float
    padder: SourceLine | None
    """A line that pads every batch to the longest length allowed."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        share = throughput_of(process.steps, is_cut=False).padding_share or 0
        if share < _LEAST_PADDING or process.program.generates:  # Only a prompt has padding.
            return None
        account = process.account
        pieces = account.has(Cause.COMPUTE)
        began_ns = (
            lookup(process.host.time_ns, account.work) if process.devices else account.start_ns
        )
        cost = cost_of(process, pieces & ~process.host.optimizing.holds(began_ns), fraction=share)
        if not cost.reaches(_LEAST_SHARE):
            return None
        padder = next(
            (e for e in process.program.code.lines if _TO_THE_LIMIT.search(e.source)), None
        )
        line = padder or process.program.line_of_the_model or cost.line
        return cls(replace(cost, line=line, ns_by_line={}), share, padder)

    def describe(self, program: Program) -> Wording:
        advice = (
            "Pad each batch only to its own longest sequence, and batch similar lengths together."
        )
        fix = program.code.at(self.padder).with_text(lambda t: _TO_THE_LIMIT.sub("padding=True", t))
        if self.padder:
            advice = "Pad each batch only to its own longest sequence."
        elif program.library == "Transformers":
            advice = (
                "Tokenise with no padding, and give the Trainer a collator that pads each batch, "
                "such as `DataCollatorWithPadding(tokenizer)`. If it has one, group the samples by "
                "length."
            )
        elif program.library == "pipeline":
            advice = "Sort the texts by length, so that each batch has similar ones."
        return Wording(
            "The batches are mostly padding",
            f"Of their tokens, {percent(self.padding_share, 1)} are padding, which costs as much "
            "as text.",
            advice,
            fix,
            brief="computing on padding",
        )
