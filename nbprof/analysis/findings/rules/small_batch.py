"""Inputs go through the model one at a time."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_to_host, launching, line_at
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.markers import BatchSize

_LEAST_SHARE = 0.20
_FEWEST_INPUTS, _FEWEST_PROMPTS = 8, 3
_SUGGESTED_SIZE = 32


@dataclass(frozen=True)
class SmallBatch(Rule):
    name, label, tier = "small-batch", "single inputs", Tier.MISTAKE
    frameworks = ("PyTorch",)

    count: int
    has_loader: bool
    are_alike: bool
    """Whether the inputs all have one size, and so can be stacked as they are."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        program, account = process.program, process.account
        inputs = _single_inputs(process)
        if len(inputs) < (_FEWEST_PROMPTS if program.generates else _FEWEST_INPUTS):
            return None
        if program.generates and _are_one_conversation(process, inputs):
            return None
        pieces = launching(process)
        # One row reads all the weights, as a batch would. On a CPU, that shows only in operators.
        if program.generates or (program.library == "pipeline" and not process.devices):
            pieces |= account.has(Cause.COMPUTE)
        if program.library == "pipeline" or program.generates:  # Its own work for each input.
            pieces |= account.has(Cause.SYNC)
        if not (cost := cost_to_host(process, pieces)).reaches(_LEAST_SHARE):
            return None
        line = line_at(process, np.array([each.time_ns for each in inputs], np.int64))
        are_alike = len({each.elements for each in inputs}) == 1
        has_loader = inputs[0].seen_at == "loader"
        return cls(replace(cost, line=line, ns_by_line={}), len(inputs), has_loader, are_alike)

    def describe(self, program: Program) -> Wording:
        change = settings.of_the_loader(program, self.cost.line, batch_size=_SUGGESTED_SIZE)
        advice, fix, library = change.sentence, change.fix, program.facts.library
        if program.library == "pipeline":
            if not self.has_loader:
                advice, fix = f"Give it all the inputs as one list, and {change.words}.", ()
            if library and not library.can_pad:
                advice, fix = f"{advice} Its tokenizer needs a `pad_token` for that.", ()
        elif program.generates:
            advice, fix = "Generate for several prompts at once, padded on the left.", ()
        elif not self.has_loader:
            advice, fix = "If the inputs do not depend on one another, stack them into batches.", ()
        elif not self.are_alike:
            advice, fix = f"{advice} Its samples differ in size, so they must be padded.", ()
        elif program.trains:
            advice += " That changes the training, so check the learning rate."
        what = "prompts" if program.generates else "inputs"
        return Wording(
            f"{what.capitalize()} go through the model one at a time",
            f"Each of {self.count:,} {what} pays for a whole pass, which a batch would share.",
            advice,
            fix,
            brief=f"on {what} that come one at a time",
            try_with=change.try_with
            * (self.has_loader and self.are_alike and not program.generates),
        )


def _are_one_conversation(process: ProcessAnalysis, prompts: list[BatchSize]) -> bool:
    """Whether each prompt is long enough to hold the one before it, and that one's answer."""
    time_ns, lengths = np.array([(each.time_ns, each.elements or 0) for each in prompts]).T
    answers = np.diff(np.searchsorted(process.tokens.end_ns, time_ns))
    return bool((np.diff(lengths) >= answers).all())


def _single_inputs(process: ProcessAnalysis) -> list[BatchSize]:
    """List the batches, if all were of one sample. The best witness that there is decides."""
    program, sizes = process.program, process.trace.batch_sizes
    witnesses = ["generate"] if program.generates else ["loader", "model"]
    for witness in witnesses:
        batches = [each for each in sizes if each.seen_at == witness and each.samples != 0]
        if witness == "model" and batches:
            main = Counter(each.source for each in batches).most_common(1)[0][0]
            batches = [each for each in batches if each.source == main]
        # A lone row may be a sample, or one position of many sequences. Training says no more.
        counts = {
            b.samples or (None if witness == "loader" or program.trains else b.rows)
            for b in batches
        }
        if batches:
            return batches if counts == {1} else []
    return []
