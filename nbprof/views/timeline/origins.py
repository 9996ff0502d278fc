"""What caused each event, as lists of labels. Loops repeat their causes, so the lists are few."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.replay.critical_path import recorded_path
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.units import elided
from nbprof.views.targets import CRITICAL_PATH_KEY
from nbprof.views.timeline import palette
from nbprof.views.timeline.labels import Labels
from nbprof.views.timeline.parts import Label

_DEEPEST = 24
_LONGEST_INPUTS = 300


class Origins:
    """Lists the labels of what caused each event, with the innermost of each kind first."""

    def __init__(self, process: ProcessAnalysis, labels: Labels) -> None:
        links = process.links
        self._line_paths = _line_paths(process, labels)
        module_path, module_paths = _module_paths(links.modules, labels)
        parts = (
            lookup(labels.of_event, links.launch),
            lookup(labels.of_operator, links.operator),
            lookup(_input_labels(process, labels), lookup(links.operators.shapes, links.operator)),
            _critical_path_labels(process, labels),
            lookup(module_path, links.module),
            links.stack,
        )
        self.of_event, examples = _distinct_rows(parts)
        self.all = [
            (*(x for x in single if x != NONE), *module_paths[module], *self._line_paths[stack])
            for *single, module, stack in zip(*(p[examples].tolist() for p in parts), strict=True)
        ]

    def of_stacks(self, stacks: Ints) -> Ints:
        """Add origins that are only a call stack in the line log, and return their indices."""
        number, examples = _distinct_rows((stacks,))
        first = len(self.all)
        self.all += [self._line_paths[stack] for stack in stacks[examples].tolist()]
        return number + first


def _distinct_rows(columns: tuple[Ints, ...]) -> tuple[Ints, Ints]:
    """Number the distinct rows. Return each row's number, and one row with each number."""
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        base = int(column.max(initial=0)) + 2
        if int(combined.max(initial=0)) * base >= 2**62:
            combined = np.unique(combined, return_inverse=True)[1]
        combined = combined * base + column + 1
    distinct, number = np.unique(combined, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[number] = np.arange(len(number))
    return number.astype(np.int32), examples


def _module_paths(modules: Nesting, labels: Labels) -> tuple[Ints, dict[int, tuple[int, ...]]]:
    """Number the paths of nested modules. Return each call's number, and each path's labels."""
    label = labels.of_module
    path = np.full(len(modules), NONE)
    paths: dict[int, tuple[int, ...]] = {NONE: ()}
    for calls in modules.levels:
        outer = lookup(path, modules.parent[calls])
        number, examples = _distinct_rows((label[calls], outer))
        path[calls] = number + len(paths)
        for own, parent in zip(label[calls][examples], outer[examples], strict=True):
            paths[len(paths)] = (int(own), *paths[parent][:_DEEPEST])
    return path, paths


def _line_paths(process: ProcessAnalysis, labels: Labels) -> dict[int, tuple[int, ...]]:
    paths: dict[int, tuple[int, ...]] = {NONE: ()}
    if log := process.trace.line_log:
        label, parent = labels.of_line[log.stacks.line].tolist(), log.stacks.parent.tolist()
        for stack in range(len(log.stacks)):
            path: list[int] = []
            at = stack
            while at != NONE and len(path) <= _DEEPEST:
                path.append(label[at])
                at = parent[at]
            paths[stack] = tuple(dict.fromkeys(path))  # Recursion repeats lines.
    return paths


def _critical_path_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    if not process.devices:
        return np.full(len(process.events), NONE)
    (label,) = labels.add([Label(palette.CRITICAL_PATH, "yes", key=CRITICAL_PATH_KEY)])
    return np.where(recorded_path(process.trace, process.host, process.dependencies), label, NONE)


def _input_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    """Add a label for each string that describes inputs, and map string indices to labels."""
    strings, shapes = process.trace.strings, process.links.operators.shapes
    used = np.unique(shapes[shapes != NONE])
    label = np.full(len(strings), NONE)
    label[used] = labels.add(
        Label(palette.INPUTS, elided(strings[index], _LONGEST_INPUTS)) for index in used
    )
    return label
