"""One run of the cell's first steps, under the guard, followed by the restore."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from nbprof import clock
from nbprof.analysis.recording import Analysis
from nbprof.capture.recorder import Recorder
from nbprof.experiments.queues import release_cached_memory, torch_gpus
from nbprof.experiments.trying.cell import Cell
from nbprof.experiments.trying.ending import Ending, Refusal, refusal_at
from nbprof.experiments.trying.guard.guard import Guard
from nbprof.experiments.trying.guard.writers import READS_A_SKIPPED_FILE
from nbprof.experiments.trying.loop import Loop
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.state.snapshot import Snapshot
from nbprof.experiments.trying.steps import Plan, Steps
from nbprof.experiments.trying.switches.base import Switch
from nbprof.model.recording import Recording
from nbprof.options import Options
from nbprof.tensors.allocator import read_allocator
from nbprof.tensors.out_of_memory import failed_allocation, users_line
from nbprof.units import elided, size

_LONGEST_ERROR = 200
_LEAST_BYTES_MENTIONED = 2**26


class Runner:
    """Interrupts must go to `ending.on_interrupt` for as long as this is used."""

    def __init__(self, torch: Any, shell: Any, cell: Cell, ending: Ending) -> None:
        self.snapshot, self.guard = Snapshot(torch, cell), Guard(shell, ending)
        self.restore_ns = 0
        """How long the last restore took."""
        self._torch, self._cell, self._ending = torch, cell, ending

    def run(
        self, switches: Sequence[Switch], plan: Plan, finds_peak: bool = False, traces: bool = False
    ) -> Run:
        """Finding the peak and tracing both take time, so such a run's timing is of no use."""
        peak = _Peak(self._torch, self.snapshot) if finds_peak else None
        steps = Steps(self._torch, plan, self._ending, peak.restart if peak else lambda: None)
        loop = Loop(self._torch, steps, self._ending, switches)
        with self.guard.on(), ExitStack() as undo:
            undo.callback(self._restore, loop)
            loop.install(undo)
            obstacle, profile = self._trace(loop) if traces else (self._run_the_cell(loop), None)
            if (
                obstacle
                and obstacle.status == "refused"
                and plan.may_end_at_a_refusal
                and steps.count
            ):
                obstacle = None
            run = Run(obstacle) if obstacle else _measured(steps, loop, peak, profile)
        if obstacle and obstacle.status == "out_of_memory":
            release_memory()
        return run

    def _restore(self, loop: Loop) -> None:
        start_ns = clock.now_ns()
        self.snapshot.restore()
        if any(each() is not None and not self.snapshot.has(each()) for each in loop.objects):
            gc.collect()  # A trainer that the cell made is in a cycle, with all its memory.
        self.restore_ns = clock.now_ns() - start_ns

    def _trace(self, loop: Loop) -> tuple[Obstacle | None, Analysis | None]:
        recorder = Recorder(Options(shapes=True, framework="torch"))
        recorder.start(caller=None)
        try:
            obstacle = self._run_the_cell(loop)
        except BaseException:
            recorder.discard()
            raise
        if obstacle or self._ending.was_interrupted:
            recorder.discard()
            return obstacle, None
        return None, Analysis(Recording.of(recorder.stop(at_last_line=True)))

    def _run_the_cell(self, loop: Loop) -> Obstacle | None:
        """Keep an error as text alone. Its traceback would keep the run's tensors alive."""
        ending, obstacle = self._ending, None
        try:
            with ending.of_a_run():
                try:
                    self._cell.run()
                except (Exception, SystemExit) as error:
                    obstacle = self._obstacle_of(error)
        finally:
            loop.loaders.stop_workers()
            self.guard.wait_for_threads()
        return Obstacle("refused", ending.refusal) if ending.refusal else obstacle

    def _obstacle_of(self, error: BaseException) -> Obstacle:
        if isinstance(error, Refusal):  # A worker's comes with its traceback.
            return Obstacle("refused", str(error).strip().splitlines()[-1].split("Refusal: ")[-1])
        if failed_allocation(error) or isinstance(error, MemoryError):
            held = self.snapshot.gpu_bytes_held()
            if held < _LEAST_BYTES_MENTIONED:
                return Obstacle("out_of_memory", "")
            return Obstacle(
                "out_of_memory",
                f"A real run would have {size(held)} more: the tensors that the cell replaces are "
                "kept for the restore. Make the model in an earlier cell, and clear its gradients.",
            )
        line = users_line(error)
        if isinstance(error, FileNotFoundError) and self.guard.has_skipped(error.filename):
            return Obstacle("refused", refusal_at(line, *READS_A_SKIPPED_FILE))
        lines = f"{type(error).__name__}: {error}".strip().splitlines()
        text = lines[-1] if "Original Traceback" in str(error) else lines[0].removesuffix(":")
        place = f"{line.place} raised " if line else ""
        return Obstacle("failed", place + elided(text, _LONGEST_ERROR))


def release_memory() -> None:
    gc.collect()
    release_cached_memory()


class _Peak:
    """The most GPU memory in use after the warm-up, without what is only kept for the restore."""

    def __init__(self, torch: Any, snapshot: Snapshot) -> None:
        self._torch, self._snapshot = torch, snapshot
        self._held_bytes = 0
        self._reset()

    def restart(self) -> None:
        self._held_bytes = self._snapshot.gpu_bytes_held() if torch_gpus() else 0
        self._reset()

    def read(self) -> int | None:
        peak = sum(each.peak_allocated_bytes for each in (read_allocator() or {}).values())
        return max(peak - self._held_bytes, 0) or None

    def _reset(self) -> None:
        for index, counters in (read_allocator() or {}).items():
            if counters.allocations:
                self._torch.cuda.reset_peak_memory_stats(index)


def _measured(steps: Steps, loop: Loop, peak: _Peak | None, profile: Analysis | None) -> Run:
    number = steps.loader
    return Run(
        basis=steps.basis,
        timing=steps.timing(),
        last_step_ns=steps.last_step_ns(),
        peak_bytes=peak.read() if peak else None,
        results=loop.results.read(),
        loader_number=number,
        loader=next(iter(loop.loaders.settings[number:]), None) if number is not None else None,
        has_crossed_epochs=len(steps.passes) > 1,
        trains=steps.backward_passes > 0,
        uses_a_scaler=loop.uses_a_scaler,
        gives_tensors=loop.gives_tensors,
        profile=profile,
    )
