"""Generation reads the whole sequence again for each token."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import cost_of_work
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Ints
from nbprof.model.intervals import Intervals

_FEWEST_RISES = 3
_EMBEDDING = aten("embedding")


@dataclass(frozen=True)
class NoKvCache(Rule):
    name, label, tier = "no-kv-cache", "rereading the sequence", Tier.MISTAKE
    needs_idle_time = False

    most_tokens: int
    is_call_by_call: bool
    """Whether each token has a call of `generate` to itself."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        tokens = process.tokens
        if not len(tokens):
            return None
        spans, (time_ns, counts) = Intervals(tokens.start_ns, tokens.end_ns), _embedded(process)
        token, first = np.unique(spans.index_at(time_ns), return_index=True)
        token, counts = token[token != NONE], counts[first][token != NONE]
        # With a cache, each pass after a prompt's first embeds one token for each sequence.
        is_later = ~tokens.is_first
        if is_call_by_call := not is_later.any() and len(set(np.diff(counts).tolist())) == 1:
            is_later = np.arange(len(tokens)) > 0
        changes = np.diff(counts)[is_later[token[1:]]]
        if (changes > 0).sum() < _FEWEST_RISES or (changes < 0).any():
            return None
        decoding = spans.take(is_later)
        is_work = process.events.on_device if process.devices else process.host.dispatching
        cost = cost_of_work(process, is_work & decoding.holds(process.host.time_ns))
        line = process.program.line_of_the_model or cost.line
        return cls(replace(cost, line=line, ns_by_line={}), int(counts.max()), is_call_by_call)

    def describe(self, program: Program) -> Wording:
        here, fix = program.code.at(self.cost.line), Fix()
        advice = (
            "Keep a KV cache of each layer's keys and values, and give the model only the newest "
            "token."
        )
        if self.is_call_by_call:
            advice = (
                "Ask one call of `generate` for all the tokens. A `streamer` gets each at once."
            )
        elif program.main_model and program.main_model.is_from_transformers:
            advice = "Pass `use_cache=True`, and give `past_key_values` back with the newest token."
            if calls := here.calls("generate"):
                advice, fix = (
                    "Pass `use_cache=True`.",
                    here.with_arguments(calls, {"use_cache": "True"}),
                )
        return Wording(
            "Generation has no key-value cache",
            f"Each pass reads all the tokens so far, up to {self.most_tokens:,} over the batch.",
            advice,
            fix,
            brief="reading the whole sequence again for each token",
        )


def _embedded(process: ProcessAnalysis) -> tuple[Ints, Ints]:
    """List, in time order, when tokens were embedded and how many, as far as that is known."""
    trace, events = process.trace, process.events
    seen = [(e.time_ns, e.elements or 0) for e in trace.batch_sizes if e.seen_at == "embedding"]
    if not seen:
        rows = np.flatnonzero(operators_named(trace, _EMBEDDING) & (events.details != NONE))
        inputs = (
            list(trace.details[index].inputs or ()) for index in events.details[rows].tolist()
        )
        pairs = zip(events.start_ns[rows].tolist(), inputs, strict=True)
        seen = sorted((time_ns, int(np.prod(each[1].shape))) for time_ns, each in pairs if each[1:])
    time_ns, counts = np.array(seen, np.int64).reshape(-1, 2).T
    return time_ns, counts
