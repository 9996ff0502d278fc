"""The procedure: a first call each, a warm-up, rounds in turns, and then a short trace.

The trace comes last, because launches can stay slower once a profiler has been attached.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from statistics import median
from traceback import clear_frames
from typing import Any

import numpy as np

from nbprof import clock
from nbprof.capture.device_watch import DeviceWatch
from nbprof.capture.recorder import Recorder, active_recorder
from nbprof.errors import Faults, RecordingError
from nbprof.experiments.generators import random_state_restorer
from nbprof.experiments.queues import Queues, release_cached_memory
from nbprof.experiments.rounds import FEWEST_ROUNDS, in_turn
from nbprof.experiments.timing.candidates import Candidate
from nbprof.experiments.timing.options import DEFAULT_SECONDS, TimingOptions
from nbprof.experiments.timing.results import Agreement, Result, framework_of
from nbprof.experiments.timing.spoilers import CompileCounter, Inputs
from nbprof.experiments.timing.traced import TracedCall, traced_calls
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Devices, Trace
from nbprof.options import Options
from nbprof.tensors.out_of_memory import failed_allocation
from nbprof.units import elided

_WARMUP_NS = 200_000_000
_ROUNDS = 40
"""That many turns share a candidate's time, if its calls are short enough."""
_TRACED_NS, _MOST_TRACED_CALLS = 50_000_000, 15
_LONGEST_ERROR = 200
_DONATED = re.compile("deleted or donated|Array has been deleted")
_NO_MEMORY = re.compile(r"^\w*MemoryError|RESOURCE_EXHAUSTED")
"""As Python, numpy, CuPy and JAX say it."""


@dataclass(eq=False)
class Entry:
    """One candidate at one point of the sweep, and all that has been measured of it."""

    candidate: Candidate
    point: int
    parameters: Mapping[str, Any]
    error: str | None = None
    host_ns: list[float] = field(default_factory=list)
    wall_ns: list[float] = field(default_factory=list)
    """This and the last are means for one call, in each round."""
    traced: TracedCall = field(default_factory=TracedCall)
    framework: str | None = None
    agreement: Agreement = field(default_factory=Agreement)
    changed: set[str] = field(default_factory=set)
    piling_up: set[str] = field(default_factory=set)
    recompiles: int = 0

    def __post_init__(self) -> None:
        function = self.candidate.function
        self.call = partial(function, **self.parameters) if self.parameters else function


class Bench:
    """`run` fills in the entries. An interrupt leaves them with what had been measured."""

    def __init__(self, candidates: Sequence[Candidate], options: TimingOptions) -> None:
        if active_recorder():
            raise RecordingError("code cannot be timed while it is being profiled, which slows it")
        self.entries = [
            Entry(candidate, point, parameters)
            for point, parameters in enumerate(options.points())
            for candidate in candidates
        ]
        self.faults = Faults()
        self.notes: list[str] = []
        self.has_gpu = self.empties_cache = self.was_interrupted = False
        self.readings = Devices()
        """Those taken during the rounds."""
        self._has_rivals, self._options = len(candidates) > 1, options
        self._budget_ns = int((options.seconds or DEFAULT_SECONDS) * 1e9)

    def run(self, progress: Callable[[int, int], None]) -> None:
        """`progress` is given the time so far, and an estimate of the whole."""
        self._progress, self._start_ns = progress, clock.now_ns()
        try:
            with ExitStack() as cleanup:
                self._call_each_once()
                self._compiles = cleanup.enter_context(closing(CompileCounter()))
                self._queues = cleanup.enter_context(closing(Queues()))
                self.has_gpu = self._queues.has_gpu
                if self.has_gpu and not self._options.warm_cache:
                    self.empties_cache = self._queues.prepare_to_empty_cache()
                self._warm_up()
                with self._sampling():
                    self._run_rounds()
                for framework in dict.fromkeys(entry.framework for entry in self._running):
                    with self.faults.contained("trace the calls"):
                        self._trace([e for e in self._running if e.framework == framework])
        except KeyboardInterrupt:
            self.was_interrupted = True

    @property
    def _running(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.error is None]

    def _call_each_once(self) -> None:
        """Set the first calls aside, and compare their results with the first candidate's."""
        first: dict[int, Result] = {}
        restore_random_state = random_state_restorer()
        for entry in self.entries:
            restore_random_state()
            result = self._result_of(entry)
            if result and entry.point in first:
                entry.agreement = self._agreement(entry, result, first[entry.point])
            elif result:
                first = {entry.point: result}
            self._report_progress(len(self.entries) * self._budget_ns)

    def _agreement(self, entry: Entry, result: Result, first: Result) -> Agreement:
        """A difference is no evidence if inputs have changed, or if the result always varies."""
        agreement = result.against(first)
        if agreement.agree is False:
            again = None if any(each.changed for each in self.entries) else self._result_of(entry)
            return agreement if again and again.against(result).agree else Agreement()
        return agreement

    def _result_of(self, entry: Entry) -> Result | None:
        with self._failure_kept(entry):
            with self._inputs_watched(entry):
                returned = entry.call()
            value = returned[0] if entry.candidate.is_from_text else returned
            entry.framework = framework_of(returned)
            if wait := Queues().waiter(entry.framework):
                wait(returned)
            return Result(value) if self._has_rivals else None
        return None

    def _warm_up(self) -> None:
        for entry in self._running:
            with self._failure_kept(entry), self._inputs_watched(entry):
                self._turn(entry, min(_WARMUP_NS, self._budget_ns))
            self._report_progress(len(self.entries) * self._budget_ns)

    def _run_rounds(self) -> None:
        start_ns, budget_ns = clock.now_ns(), len(self._running) * self._budget_ns
        for number in count(1):
            for entry in in_turn(self._running, number):
                with self._failure_kept(entry):
                    host_ns, wall_ns = self._turn(entry, self._budget_ns // _ROUNDS)
                    entry.host_ns.append(host_ns)
                    entry.wall_ns.append(wall_ns)
            spent_ns = clock.now_ns() - start_ns
            left_ns = max(budget_ns - spent_ns, (FEWEST_ROUNDS - number) * spent_ns // number)
            if left_ns <= 0 or not self._running:
                return
            self._report_progress(left_ns)

    def _turn(self, entry: Entry, length_ns: int) -> tuple[float, float]:
        """Call it for about this long, and return the mean host time and wall time of a call."""
        queues, call, now_ns = self._queues, entry.call, clock.now_ns
        wait, compiles = queues.waiter(entry.framework), self._compiles.count
        calls = host_ns = wall_ns = done_ns = 0
        end_ns = now_ns() + length_ns
        while not calls or done_ns < end_ns:
            queues.empty_cache()
            start_ns = now_ns()
            returned = call()
            done_ns = returned_ns = now_ns()
            if wait:
                wait(returned)
                done_ns = now_ns()
            del returned
            calls += 1
            host_ns += returned_ns - start_ns
            wall_ns += done_ns - start_ns
        wall_ns += queues.drain_ns(entry.framework)
        entry.recompiles += self._compiles.count - compiles
        return host_ns / calls, wall_ns / calls

    def _trace(self, entries: Sequence[Entry]) -> None:
        framework = entries[0].framework or "auto"
        recorder = Recorder(Options(no_lines=True, memory=True, framework=framework))
        spans_ns: list[tuple[int, int]] = []
        owners: list[Entry] = []
        recorder.start(caller=None)
        try:
            for entry in entries:
                wait = self._queues.waiter(framework) or (lambda _returned: None)
                affordable = int(_TRACED_NS / (median(entry.wall_ns) or 1))
                with self._failure_kept(entry):
                    for _ in range(min(max(affordable, 1), _MOST_TRACED_CALLS)):
                        self._queues.empty_cache()
                        start_ns = clock.now_ns()
                        wait(entry.call())
                        spans_ns.append((start_ns, clock.now_ns()))
                        owners.append(entry)
        except BaseException:
            recorder.discard()
            raise
        trace = recorder.stop()
        edges_ns = np.array(spans_ns, np.int64).reshape(-1, 2) - recorder.logs.start_ns
        measured = traced_calls(trace, Intervals(*edges_ns.T), self.has_gpu)
        calls = list(zip(owners, measured, strict=True))
        for entry in entries:
            entry.traced = TracedCall.typical([call for owner, call in calls if owner is entry])
        self.notes += [note.text for note in trace.notes if note.code == "fault"]
        if self.has_gpu and any(e.traced.gpu_ns is None and not e.error for e in entries):
            reason = (
                trace.gaps.untraced_reason
                or "the trace lacks records; `nbprof doctor` may tell why"
            )
            self.notes.append(f"Some GPU times are unknown, because {reason}.")

    @contextmanager
    def _sampling(self) -> Iterator[None]:
        task, start_ns = "read the state of the GPUs", clock.now_ns()
        watch = self.faults.attempt(task, DeviceWatch, None) if self.has_gpu else None
        try:
            yield
        finally:
            if watch:
                with self.faults.contained(task):
                    watch.stop()
                    untraced = Trace.untraced(start_ns, clock.now_ns() - start_ns, None)
                    self.readings = watch.added_to(untraced).devices

    @contextmanager
    def _inputs_watched(self, entry: Entry) -> Iterator[None]:
        task = "watch the inputs"
        inputs = self.faults.attempt(
            task, lambda: Inputs(entry.call, entry.candidate.outputs), None
        )
        yield
        if inputs:
            with self.faults.contained(task):
                entry.changed |= inputs.changed()
                entry.piling_up |= inputs.piling_up()

    @contextmanager
    def _failure_kept(self, entry: Entry) -> Iterator[None]:
        """Keep an error as text alone. Its traceback would keep the call's tensors alive."""
        try:
            yield
            return
        except Exception as error:
            text = f"{type(error).__name__}: {error}".strip().splitlines()[0].removesuffix(":")
            is_full = failed_allocation(error) is not None or bool(_NO_MEMORY.search(text))
            clear_frames(error.__traceback__)  # They can be in a cycle with the error.
        entry.error = "out of memory" if is_full else elided(text, _LONGEST_ERROR)
        if _DONATED.search(text):
            entry.error = "an input was donated, which deletes it; assign it anew, as in `p = f(p)`"
        if is_full:
            release_cached_memory()

    def _report_progress(self, left_ns: int) -> None:
        spent_ns = clock.now_ns() - self._start_ns
        self._progress(spent_ns, spent_ns + left_ns)
