"""Saying where inside a library a cost lies, when the user's line is only a call."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from nbprof.analysis.findings.cost import costliest_name
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Ints, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.source.module_names import class_of


class LibraryPlace(NamedTuple):
    place: str = ""
    """A sentence for the message."""
    next_step: str = ""
    """The option that would show more."""


def library_place(
    process: ProcessAnalysis, spans: Intervals, weights_ns: Ints | None = None
) -> LibraryPlace:
    """Name the innermost library function that has over half of these spans, or the module."""
    trace, log = process.trace, process.trace.line_log
    if frame := process.functions.costliest_at(spans, weights_ns):
        place = f" The innermost function is {frame.function} ({frame.file} line {frame.line})."
        is_shown = log is not None and any(each.file.endswith(frame.file) for each in log.lines)
        if not process.program.takes_our_options or is_shown:
            return LibraryPlace(place)
        return LibraryPlace(place, f" To see its lines, record with `--include {frame.package}`.")
    if trace.events.is_a(Kind.PYTHON).any() or (trace.is_live and trace.provenance.is_xla):
        return LibraryPlace()
    modules, each_ns = (
        process.links.modules,
        spans.duration_ns if weights_ns is None else weights_ns,
    )
    lane = np.full(len(spans), process.host.main_lane)
    module = lookup(modules.name, modules.innermost(lane, (spans.start_ns + spans.end_ns) // 2))
    option = "`--stack`" if process.program.takes_our_options else "Python stacks"
    return LibraryPlace(
        _module_sentence(process, module, each_ns),
        f" To see which function it is, record with {option}.",
    )


def _module_sentence(process: ProcessAnalysis, module: Ints, each_ns: Ints) -> str:
    name, time_ns = costliest_name(process, module, each_ns)
    if 2 * time_ns > each_ns.sum():
        return f" Most of it is in the module {name}."
    by_class = Counter[str]()
    sums = sum_by(module, each_ns, len(process.trace.strings))
    for index in np.flatnonzero(sums).tolist():
        by_class[class_of(process.trace.strings[index])] += int(sums[index])
    names = (name for name, ns in by_class.items() if 2 * ns > each_ns.sum())
    return next((f" Most of it is in {name} modules." for name in names), "")
