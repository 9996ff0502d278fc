"""What caused each event, as lists of labels. Loops repeat their causes, so the lists are few."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbprof.analysis.core.nesting import innermost_open
from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.replay.critical_path import recorded_path
from nbprof.analysis.tables.collectives import KINDS
from nbprof.analysis.tables.layers import layer_name
from nbprof.model.columns import NONE, Ints, distinct_rows, lookup
from nbprof.model.events import Kind
from nbprof.model.roles import Role
from nbprof.units import elided
from nbprof.views.report.targets import CRITICAL_PATH_KEY, finding_key, key_of
from nbprof.views.timeline import palette
from nbprof.views.timeline.labels import Labels, Path
from nbprof.views.timeline.parts import Label
from nbprof.views.timeline.source_lanes import LineCalls

_LONGEST_INPUTS = 300


class Origins:
    """Lists the labels of what caused each event, and of the findings that count it."""

    def __init__(
        self,
        process: ProcessAnalysis,
        labels: Labels,
        lines: LineCalls,
        problems: Sequence[Problem],
    ) -> None:
        links, self._labels = process.links, labels
        self.findings = {
            int(labels.add([_finding_label(problem)])[0]): problem.measured.cost.extent
            for problem in problems
            if problem.measured.cost.extent
        }
        """What each finding counts, by its label."""
        module, stack = _modules_and_stacks(process, lines)
        parts = (
            lookup(labels.path_of_module, module),
            stack,
            lookup(labels.path_of_module, links.forward_module),
            links.forward_stack,
            lookup(labels.of_event, links.launch),
            lookup(labels.of_operator, links.operator),
            lookup(_input_labels(process, labels), links.operator),
            _scope_labels(process, labels),
            _collective_labels(process, labels),
            _critical_path_labels(process, labels),
            *(np.where(c.events(process), label, NONE) for label, c in self.findings.items()),
        )
        self.of_event, examples = distinct_rows(*parts)
        self.all = list(map(self._origin, *(part[examples].tolist() for part in parts)))

    def of_stacks(self, stacks: Ints, findings: Sequence[Ints]) -> Ints:
        """Add origins that are only a call stack and findings, and return their indices."""
        number, examples = distinct_rows(stacks, *findings)
        first = len(self.all)
        for stack, *single in zip(
            *(c[examples].tolist() for c in (stacks, *findings)), strict=True
        ):
            self.all.append(self._origin(NONE, stack, NONE, NONE, *single))
        return number + first

    def _origin(
        self, module: int, stack: int, forward_module: int, forward_stack: int, *single: int
    ) -> Path:
        modules, lines = self._labels.module_paths, self._labels.line_paths
        # As in the tables, backward work counts for every module, but only for the innermost line.
        forward = self._labels.backward_of(lines[forward_stack][:1] + modules[forward_module])
        return (*(x for x in single if x != NONE), *modules[module], *lines[stack], *forward)


def _modules_and_stacks(process: ProcessAnalysis, lines: LineCalls) -> tuple[Ints, Ints]:
    """Give a range to the module and line that hold all of it, not to those in its middle."""
    events, links, modules = process.events, process.links, process.links.modules
    is_range = events.is_a(Kind.ANNOTATION, Kind.PYTHON) | events.has(Role.PROFILER_STEP)
    ranges, module, stack = events.take(is_range), links.module.copy(), links.stack.copy()
    module[is_range] = innermost_open(modules, modules.parent, ranges, ranges.duration_ns)
    stack[is_range] = lookup(
        lines.stack, innermost_open(lines, lines.parent, ranges, ranges.duration_ns)
    )
    return module, stack


def _finding_label(problem: Problem) -> Label:
    return Label(palette.FINDING, problem.finding.title, keys=(finding_key(problem),))


def _critical_path_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    if not process.devices:
        return np.full(len(process.events), NONE)
    (label,) = labels.add([Label(palette.CRITICAL_PATH, "yes", keys=(CRITICAL_PATH_KEY,))])
    return np.where(recorded_path(process.trace, process.host, process.dependencies), label, NONE)


def _scope_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    """A scope has no slice of its own, so its row, or its layer's, lights the work inside it."""
    trace = process.trace
    classes = {each.path: each.class_name for each in trace.facts.layers}

    def label(scopes: tuple[str, ...]) -> Label:
        paths = (scopes[: end + 1] for end in range(len(scopes)))
        keys = [key_of("module", layer_name(path, classes.get(path))) for path in paths]
        keys += [key_of("annotation", each) for each in scopes]
        return Label(palette.SCOPE, "/".join(scopes), keys=tuple(keys[::-1]))

    distinct = list({each.scopes: None for each in trace.details if each.scopes})
    numbers = dict(zip(distinct, labels.add(map(label, distinct)).tolist(), strict=True))
    of_details = [numbers[each.scopes] if each.scopes else NONE for each in trace.details]
    return lookup(np.array(of_details, np.int32), trace.events.details)


def _collective_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    kinds = (Label(palette.COLLECTIVE, kind, keys=(key_of("collective", kind),)) for kind in KINDS)
    calls, label = process.collective_calls, np.full(len(process.events), NONE)
    label[calls.row] = labels.add(kinds)[calls.kind]
    return label


def _input_labels(process: ProcessAnalysis, labels: Labels) -> Ints:
    """Label the inputs of each operator whose shapes were recorded."""
    strings, operators = process.trace.strings, process.links.operators
    nodes = np.flatnonzero(operators.shapes != NONE)
    names, shapes = operators.name[nodes], operators.shapes[nodes]
    number, examples = distinct_rows(names, shapes)
    pairs = ((strings[names[each]], strings[shapes[each]]) for each in examples)
    label = np.full(len(operators), NONE)
    label[nodes] = labels.add(
        Label(
            palette.INPUTS,
            elided(text, _LONGEST_INPUTS),
            keys=(key_of("shapes", f"{name} {text}"),),
        )
        for name, text in pairs
    )[number]
    return label
