"""One label for each distinct name, shared by all the slices that bear it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from nbprof.analysis.core.kernel_names import short_kernel_names
from nbprof.analysis.core.links import Links
from nbprof.model.columns import Ints
from nbprof.model.events import Kind
from nbprof.model.markers import COLLECTIVE_KERNEL, GLOO_SPAN
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.paths import without_home
from nbprof.units import elided
from nbprof.views.targets import key_of, line_key
from nbprof.views.timeline import palette
from nbprof.views.timeline.parts import Label

_LONGEST_NAME = 160
_LONGEST_DETAIL = 6000


class Labels:
    def __init__(self, trace: Trace, links: Links) -> None:
        self.all: list[Label] = []
        events, kinds = trace.events, len(Kind)
        pairs: list[tuple[Ints, Ints | int]] = [
            (events.name, events.kind),
            (links.operators.name, Kind.OPERATOR),
            (links.modules.name, Kind.MODULE),
        ]
        codes = [name.astype(np.int64) * kinds + kind for name, kind in pairs]
        used = np.flatnonzero(np.bincount(np.concatenate(codes)))
        label = np.zeros(len(trace.strings) * kinds, np.int32)
        short = short_kernel_names(
            trace.strings[code // kinds] for code in used[used % kinds == Kind.KERNEL].tolist()
        )
        label[used] = self.add(
            _event_label(Kind(code % kinds), trace.strings[code // kinds], short)
            for code in used.tolist()
        )
        self.of_event, self.of_operator, self.of_module = (label[each] for each in codes)
        self.of_line = self.add(map(_line_label, trace.line_log.lines if trace.line_log else ()))

    def add(self, labels: Iterable[Label]) -> Ints:
        """Add the labels, and return their indices."""
        first = len(self.all)
        self.all.extend(labels)
        return np.arange(first, len(self.all), dtype=np.int32)


def _event_label(kind: Kind, recorded: str, short_names: Mapping[str, str]) -> Label:
    category, full = palette.OF_KIND[kind], without_home(recorded)
    name, key = full, ""
    if kind == Kind.KERNEL:
        name, key = short_names[recorded], key_of("kernel", recorded)
        category = palette.COLLECTIVE if COLLECTIVE_KERNEL.search(recorded) else category
    elif GLOO_SPAN.match(recorded):
        category = palette.COLLECTIVE
    elif kind == Kind.OPERATOR:
        key = key_of("operator", recorded)
    elif kind == Kind.MODULE:
        full = name = full.removeprefix("nn.Module: ")
        key = key_of("module", recorded)
    name = elided(name, _LONGEST_NAME)
    return Label(category, name, elided(full, _LONGEST_DETAIL) if full != name else "", key)


def _line_label(line: SourceLine) -> Label:
    name = elided(without_home(line.source.strip()), _LONGEST_NAME)
    place = f"{line.file} line {line.line}"
    return Label(palette.LINE, name or place, place, line_key(line.file, line.line))
