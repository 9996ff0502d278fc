"""One label for each distinct name, shared by all the slices that bear it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, distinct_rows, lookup
from nbprof.model.events import Kind
from nbprof.model.lines import LineLog
from nbprof.model.origin import SourceLine
from nbprof.model.roles import COLLECTIVES
from nbprof.model.trace import Trace
from nbprof.source.frame_names import parse_frame
from nbprof.source.kernel_names import short_kernel_names
from nbprof.source.module_names import class_of, without_prefix
from nbprof.units import elided
from nbprof.views.report.table import LONGEST_DETAIL
from nbprof.views.report.targets import key_of, line_key
from nbprof.views.timeline import palette
from nbprof.views.timeline.parts import Category, Label

_LONGEST_NAME = 160
_DEEPEST = 24

Path: TypeAlias = tuple[int, ...]
"""Labels, with the innermost first."""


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
        short = short_kernel_names(trace.demangled_names())
        collectives = set(codes[0][events.has(*COLLECTIVES)].tolist())
        has_gpu = bool(events.on_device.any())

        def category(kind: Kind, code: int) -> Category:
            return palette.COLLECTIVE if code in collectives else palette.of_kind(kind, has_gpu)

        label[used] = self.add(
            _event_label(kind, category(kind, code), trace.strings[code // kinds], short)
            for code in used.tolist()
            for kind in [Kind(code % kinds)]
        )
        self.of_event, self.of_operator, self.of_module = (label[each] for each in codes)
        log = trace.line_log
        self.of_line = self.add(_line_labels(log, trace.is_live) if log else ())
        self._backward: dict[int, int] = {}
        self.line_paths: dict[int, Path] = {NONE: ()}
        """The lines of each call stack."""
        if log:
            path, paths = _paths(Forest(log.stacks.parent), self.of_line[log.stacks.line])
            # Recursion repeats lines.
            self.line_paths |= enumerate(tuple(dict.fromkeys(paths[p])) for p in path.tolist())
        self.path_of_module, self.module_paths = _paths(links.modules, self.of_module)

    def add(self, labels: Iterable[Label]) -> Ints:
        """Add the labels, and return their indices."""
        first = len(self.all)
        self.all.extend(labels)
        return np.arange(first, len(self.all), dtype=np.int32)

    def backward_of(self, path: Path) -> Path:
        """Label backward work, so that it is lit up with the lines and modules that caused it."""
        for label in path:
            if label not in self._backward:
                self._backward[label] = len(self.all)
                self.all.append(replace(self.all[label], category=palette.BACKWARD_OF))
        return tuple(self._backward[label] for label in path)


def _paths(tree: Forest, label: Ints) -> tuple[Ints, dict[int, Path]]:
    """Number the distinct paths. Return each node's number, and each path's labels."""
    path = np.full(len(label), NONE)
    paths: dict[int, Path] = {NONE: ()}
    for nodes in tree.levels:
        outer = lookup(path, tree.parent[nodes])
        number, examples = distinct_rows(label[nodes], outer)
        path[nodes] = number + len(paths)
        for own, parent in zip(label[nodes][examples], outer[examples], strict=True):
            paths[len(paths)] = (int(own), *paths[parent][:_DEEPEST])
    return path, paths


def _event_label(
    kind: Kind, category: Category, recorded: str, short_names: Mapping[str, str]
) -> Label:
    full = name = recorded
    keys = []
    if kind == Kind.KERNEL:
        name, keys = short_names[recorded], [key_of("kernel", recorded)]
    elif recorded.startswith("ProfilerStep#"):  # The lane of steps has its own numbers.
        full = name = "Step"
    elif kind == Kind.ANNOTATION:
        keys = [key_of("annotation", recorded)]
    elif kind == Kind.PYTHON:
        frame = parse_frame(recorded)
        keys = [key_of("function", f"{frame.file}:{frame.line}" if frame else recorded)]
    elif kind == Kind.OPERATOR and category is not palette.COLLECTIVE:
        keys = [key_of("operator", recorded)]
    elif kind == Kind.MODULE:
        full = name = without_prefix(full)
        keys = [key_of("module", recorded), key_of("class", class_of(recorded))]
    name = elided(name, _LONGEST_NAME)
    return Label(category, name, elided(full, LONGEST_DETAIL) if full != name else "", tuple(keys))


def _line_labels(log: LineLog, is_live: bool) -> list[Label]:
    undercounted = {*log.undercounted, *log.stacks.line[log.stacks.folded_hits > 0].tolist()}
    return [_line_label(line, is_live, i in undercounted) for i, line in enumerate(log.lines)]


def _line_label(line: SourceLine, is_live: bool, undercounted: bool) -> Label:
    name = elided(line.source.strip(), _LONGEST_NAME)
    if name and not is_live and " " not in name:  # A file has only the name, often "forward".
        name += f" ({line.file.rpartition('/')[2]}:{line.line})"
    return Label(palette.LINE, name or line.place, line.place, (line_key(line),), undercounted)
