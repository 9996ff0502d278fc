"""One run of PyTorch's profiler, from its start to its exported file."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Sized
from contextlib import ExitStack, suppress
from typing import IO, TYPE_CHECKING, Any, ClassVar

from nbprof import clock
from nbprof.capture.backends.base import Session
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.budget import KinetoBudget
from nbprof.capture.backends.pytorch.device_wait import devices_in_use, wait_for_devices
from nbprof.capture.backends.pytorch.kineto_log import kineto_log_captured
from nbprof.capture.backends.pytorch.known_storages import KnownStorageLog
from nbprof.capture.backends.pytorch.readiness import gpu_is_initialised
from nbprof.capture.lines.clock_marks import ClockMarks
from nbprof.capture.process.other_threads import wait_for_other_threads
from nbprof.errors import RecordingError, warnings_ignored
from nbprof.gpu import driver
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace


class TorchSession(Session):
    _inherited: ClassVar[TorchSession | None] = None
    """In a forked child, the parent's, which must be stopped before the child can have its own."""

    def __init__(
        self, torch: Any, options: Options, known_storages: KnownStorageLog | None
    ) -> None:
        super().__init__(options)
        self.torch, self._known_storages = torch, known_storages
        self._tf32_allowed: bool | None = None
        self._export: IO[bytes] | None = None
        self._cupti_errors: set[str] = set()
        self._all_threads = False
        self._profiler: Any = None
        self._profile_hook: Any = None
        self._guard = ExitStack()

    def start(
        self,
        interrupts: Sized,
        before_another_starts: Callable[[], None],
        count_graph_replays: Callable[[], int],
    ) -> None:
        torch = self.torch
        if TorchSession._inherited:
            TorchSession._inherited._discard()
        if private.another_profiler_is_on(torch):
            raise RecordingError(
                "another PyTorch profiler was running, and a second would destroy its trace"
            )
        with kineto_log_captured(self._cupti_errors), warnings_ignored():
            self.on_gpu = self._should_trace_gpu()
            # Work queued earlier would leave no record, and so would look like idle time.
            wait_for_devices(torch, devices_in_use(torch), interrupts, patience=0)
            # Not torch.profiler.profile, whose first start imports Dynamo and takes seconds.
            profiler = torch.autograd.profiler.profile(
                use_kineto=True,
                use_device="cuda" if self.on_gpu else None,
                record_shapes=self.options.shapes,
                profile_memory=self.options.memory,
                with_stack=self.options.stack,
                experimental_config=self._config(),
            )
            self._profile_hook = sys.getprofile()
            if self._known_storages:
                self._known_storages.look_everywhere()
            # PyTorch warns at the first of every thousand releases of memory from before the
            # trace. Make that one happen here, where the log is captured.
            older_memory = torch.UntypedStorage(1, device="cpu")
            try:
                profiler.__enter__()
            except Exception:
                private.forget_profiler(torch, profiler)
                raise
            del older_memory
        self._profiler = profiler
        try:
            private.before_any_profiler_starts(self._guard, torch, before_another_starts)
            if self.on_gpu:
                # CUPTI stalls a thread for milliseconds at its first record, to get a buffer.
                # Make that record now, with a call that changes nothing.
                driver.is_initialised()
            self.count_operators = private.operator_counter(torch)
            self.budget = KinetoBudget(
                self.options, self.on_gpu, self.count_operators, count_graph_replays
            )
            self.clock_marks = ClockMarks(private.quick_span(torch), stretches=True)
            self.clock_marks.add()
        except Exception:
            # The caller gets no session, so nothing else could stop the profiler.
            self._guard.close()
            with kineto_log_captured(set()):
                private.stop_profiler(torch, profiler)
            raise
        self.start_ns = clock.now_ns()

    def stop(self, interrupts: Sized) -> None:
        torch, profiler = self.torch, self._profiler
        self.stop_ns = clock.now_ns()
        self._guard.close()
        self._profiler = None
        if not (self._all_threads or private.this_thread_is_profiled(torch)):
            private.forget_profiler(torch, profiler)
            raise RecordingError("other code had already stopped PyTorch's profiler")
        try:
            self._wait(interrupts)
            if self.clock_marks:
                self.clock_marks.add()
            self._tf32_allowed = private.tf32_is_allowed(torch) if self.on_gpu else None
        finally:
            with kineto_log_captured(self._cupti_errors):
                if self._all_threads and private.stop_recording_operators(torch):
                    wait_for_other_threads()
                result = private.stop_profiler(torch, profiler)
                if self.options.stack and callable(self._profile_hook):
                    sys.setprofile(self._profile_hook)  # Stack recording displaced it.
                if self._known_storages:
                    self._known_storages.look_everywhere()
                self._export = _export(result)
            if self._cupti_errors:
                self.warn("cupti-error", f"CUPTI reported {', '.join(sorted(self._cupti_errors))}.")

    def read(self) -> Trace | None:
        from nbprof.formats.kineto.reader import read_kineto

        if self._export is None:
            return None
        with self._export as export:
            return read_kineto(export).with_settings(tf32_allowed=self._tf32_allowed)

    def discard(self) -> None:
        if self._export:
            self._export.close()

    def abandon(self, in_forked_child: bool) -> None:
        """Discard the trace. An ordinary stop would crash anywhere but on the starting thread."""
        self._guard.close()
        if in_forked_child:
            private.record_on_this_thread(self.torch, False)
            # CUPTI's threads stayed with the parent, and stopping would wait for them.
            TorchSession._inherited = None if self.on_gpu else self
            return
        if not self._all_threads:
            with kineto_log_captured(set()):
                private.stop_orphaned_profiler(self.torch, self._profiler)
        private.forget_profiler(self.torch, self._profiler)

    def _discard(self) -> None:
        TorchSession._inherited = None
        private.record_on_this_thread(self.torch, True)
        if self._all_threads or private.this_thread_is_profiled(self.torch):
            with kineto_log_captured(set()):
                private.stop_profiler(self.torch, self._profiler)

    def _should_trace_gpu(self) -> bool:
        # The process's first trace decides for good whether GPUs are traced, so always ask for
        # them where there are any.
        torch = self.torch
        if not (self.options.force or gpu_is_initialised(torch)) or not torch.cuda.is_available():
            if torch.backends.mps.is_built() or getattr(torch.version, "xpu", None):
                self.warn(
                    "gpu-untraceable",
                    "Only NVIDIA and AMD GPUs can be traced; this profile covers the CPU.",
                )
            return False
        if not private.can_trace_gpu(torch):
            cure = " On Windows that needs PyTorch 2.7." if sys.platform == "win32" else ""
            self.warn(
                "gpu-untraceable",
                f"This build of PyTorch can use the GPU but cannot trace it.{cure}",
            )
            return False
        return True

    def _config(self) -> Any:
        config, unknown = private.experimental_config(
            self.torch,
            profile_all_threads=self.options.threads,
            trace_only=not self.options.stack,  # Skips building an event list that we never read.
        )
        if "profile_all_threads" in unknown:
            self.warn(
                "threads-untraced",
                "This PyTorch is too old to record the operators of other threads.",
            )
        self._all_threads = self.options.threads and "profile_all_threads" not in unknown
        return config

    def _wait(self, interrupts: Sized) -> None:
        devices = devices_in_use(self.torch)
        unfinished = wait_for_devices(self.torch, devices, interrupts, patience=1)
        for device in unfinished:
            self.warn(
                "work-unfinished",
                f"GPU {device} failed or did not finish, so its last work may be missing.",
            )
        idle = [device for device in devices if device not in unfinished]
        if idle and self.torch.cuda.is_initialized():
            # A runtime call that must show in the trace: it tells an idle GPU from an unseen one.
            with suppress(RuntimeError):
                self.torch.cuda.synchronize(idle[0])


def _export(result: Any) -> IO[bytes]:
    """The trace as an open file that has no name, so that a killed kernel leaves nothing behind."""
    if not result.trace_start_ns():  # Exporting this would crash the process.
        raise RecordingError("another profiler cancelled the trace")
    try:
        folder = tempfile.mkdtemp(prefix="nbprof-")
        path = os.path.join(folder, "trace.json")
        try:
            result.save(path)
            if not os.path.exists(path):  # Kineto raises nothing.
                raise RecordingError(_why_not_written(path))
            flags = os.O_RDONLY | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
            return open(os.open(path, flags), "rb")
        finally:
            # One at a time, because `rmtree` needs descriptors of its own.
            for remove, name in ((os.unlink, path), (os.unlink, f"{path}.tmp"), (os.rmdir, folder)):
                with suppress(OSError):
                    remove(name)
    except OSError:
        raise RecordingError(_why_not_written("")) from None


def _why_not_written(path: str) -> str:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return (
            "the process has too many open files to write the trace; close some, or raise ulimit -n"
        )
    fault = "is full or read-only"
    if sys.platform == "win32" and not path.isascii():
        fault = "has a path that is not ASCII, to which PyTorch cannot write"
    return f"the temporary folder {fault}; set TMPDIR"
