"""Recognising text generation: a pass through a language model, and then a pick."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import aten, operators_named
from nbprof.model.columns import NONE, Ints, Mask, Spans, lookup
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

_EMBEDDING = aten("embedding")
_PICK = aten("argmax multinomial topk")
_GROWTH = aten("cat index_copy index_copy_ lstm gru")
"""A sequence, its cache or its state must grow, which tells generation from classification."""
_FEWEST_TOKENS = 4


@dataclass(frozen=True, eq=False)
class Tokens(Spans):
    """The host's time for each token, which ends when the token has been picked."""

    start_ns: Ints
    end_ns: Ints
    is_first: Mask


def find_tokens(trace: Trace, host: HostEvents) -> Tokens:
    events, calls = trace.events, host.generating
    on_main = events.lane == host.main_lane
    picks = Intervals.of(events, operators_named(trace, _PICK) & on_main)
    passes_ns = _pass_starts(trace, host)
    # The last pick before the next pass chooses the token. Others route experts, or filter.
    passes = np.searchsorted(passes_ns, picks.start_ns)
    is_last = (np.diff(passes, append=NONE) != 0) & (passes > 0)
    end_ns, first_pass = picks.end_ns[is_last], np.append(0, passes[is_last])[:-1]
    began_ns = _model_start_ns(host, passes_ns[first_pass])
    if len(calls):
        call = calls.index_at(end_ns - 1)
        is_first = np.diff(call, prepend=NONE) != 0
        start_ns = np.where(is_first, calls.start_ns[call], np.roll(end_ns, 1))
        return Tokens(start_ns, end_ns, is_first).take(call != NONE)

    def count(rows: Mask, start_ns: Ints) -> Ints:
        times_ns = np.sort(events.start_ns[rows])
        counts: Ints = np.searchsorted(times_ns, end_ns) - np.searchsorted(times_ns, start_ns)
        return counts

    before_ns = np.append(began_ns[:1], end_ns)[:-1]
    is_plausible = len(end_ns) >= _FEWEST_TOKENS and not len(host.backward)
    if (
        not is_plausible
        or (count(operators_named(trace, _GROWTH), before_ns) == 0)[1:].any()
        or (count(host.fetching, before_ns) > 0).mean() > 0.5
    ):
        return Tokens(end_ns[:0], end_ns[:0], np.zeros(0, bool))
    # A later prompt runs the operators that the first did, if those differ from decoding's.
    operators = count(events.is_a(Kind.OPERATOR) & on_main, began_ns)
    is_first = (operators == operators[0]) & (
        operators != Counter(operators.tolist()).most_common(1)[0][0]
    )
    is_first[0] = True
    return Tokens(np.where(is_first, began_ns, before_ns), end_ns, is_first)


def _pass_starts(trace: Trace, host: HostEvents) -> Ints:
    """Find when passes began: at an embedding, which a replayed graph does not show.

    Inside `generate()`, any call of a model begins one too, as a module, compiled or as a graph.
    """
    events, models = trace.events, host.in_model_calls
    on_main = events.lane == host.main_lane
    embeds = np.array([*(each.embeds for each in trace.compiled.placements), False])[events.place]
    embedded_ns = events.start_ns[(operators_named(trace, _EMBEDDING) | embeds) & on_main]
    is_compiled = events.has(Role.COMPILED_REGION, Role.GRAPH_LAUNCH)
    called_ns = Intervals.joined([models, Intervals.of(events, is_compiled & on_main)]).start_ns
    return np.union1d(embedded_ns, called_ns[host.generating.holds(called_ns)])


def _model_start_ns(host: HostEvents, time_ns: Ints) -> Ints:
    """Move each time back to the start of the model's call that holds it, if there is one."""
    calls = host.in_model_calls
    call = calls.index_at(time_ns)
    return np.where(call == NONE, time_ns, lookup(calls.start_ns, call))
