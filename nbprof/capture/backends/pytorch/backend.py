"""When PyTorch's profiler may start and stop, and what the calls that are watched mean."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sized
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.backends.base import Backend, Requests, Session, WaitReason
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.compiles import CompileLog
from nbprof.capture.backends.pytorch.device_wait import devices_in_use
from nbprof.capture.backends.pytorch.known_storages import KnownStorageLog
from nbprof.capture.backends.pytorch.module_names import ModuleNames
from nbprof.capture.backends.pytorch.readiness import (
    gpu_could_be_initialised,
    gpu_is_initialised,
)
from nbprof.capture.backends.pytorch.session import TorchSession
from nbprof.capture.backends.pytorch.training import TrainingWatch
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.logs import Logs
from nbprof.errors import RecordingError
from nbprof.gpu import driver
from nbprof.model.facts import Facts
from nbprof.options import Options
from nbprof.patching import when_imported
from nbprof.tensors.allocator import read_segments
from nbprof.tensors.private import imported_torch, is_inside_backward

if TYPE_CHECKING:
    from nbprof.model.trace import DeviceInfo, Trace

_EMBEDDING = "Embedding)"
"""How the name of an `nn.Embedding` ends, and those of most of its subclasses."""


class TorchBackend(Backend):
    name, module, starts_with_contexts = "PyTorch", "torch", False
    traces_one_thread = True

    def __init__(self, options: Options, logs: Logs, requests: Requests):
        super().__init__(options, logs, requests)
        self._training = TrainingWatch(options, logs, requests, self._after_update)
        self._patches = ExitStack()
        self._torch: Any = None
        self._compile_log = CompileLog(logs)
        self._module_names = ModuleNames(logs.faults)
        self._known_storages: KnownStorageLog | None = None
        self._graph_replays = 0
        self._top_call: int | None = None
        self._place = _place_in_group()

    @property
    def is_imported(self) -> bool:
        self._torch = self._torch or imported_torch()
        return self._torch is not None

    @property
    def priority(self) -> int:
        return 3 if self._uses_a_gpu else 0  # Otherwise it may be there only to load data.

    def watches(self) -> Watches:
        return {
            private.TORCH_IMPORT: Watch(leave=self._after_import),
            private.CUDA_INIT: Watch(leave=self._after_cuda_init),
            private.MODULE_CALL: Watch(self._enter_module, self._leave_module),
            **self._training.watches(),
            private.GRAPH_REPLAY: Watch(leave=self._after_graph_replay),
            private.JOIN_JOB: Watch(leave=self._after_joining),
            **dict.fromkeys(private.FUNC_TRANSFORMS, Watch(enter=self._before_transform)),
            private.SPAWN: Watch(enter=self._before_spawning),
        }

    def open(self) -> None:
        self._compile_log.start()
        if self.is_imported:
            private.hide_from_dynamo(self._torch, self.requests.hook_callbacks())

    def after_tracing(self) -> None:
        self._training.worker_logs.close()

    def watch_steps(self) -> bool:
        def install(_module: str) -> None:
            self._training.step_watch(sys.modules["torch"]).install(self._patches)

        when_imported(self._patches, ["torch"], install)
        return not self._training.is_updated_by_hooks

    def close(self) -> None:
        self._patches.close()
        self._compile_log.stop()
        self._training.close()

    def completed(self, trace: Trace, start_ns: int, end_ns: int) -> Trace:
        logs, faults = self._training.worker_logs, self.logs.faults
        if self._known_storages:
            with faults.contained("record what the allocator holds"):
                trace = self._known_storages.added_to(trace).with_memory(segments=read_segments())
        with faults.contained("read what the DataLoader's workers did"):
            trace = replace(trace, workers=logs.workers(start_ns, end_ns))
        with faults.contained("find the lines inside compiled code"):
            from nbprof.capture.backends.pytorch.inductor.placing import with_compiled_calls

            trace = with_compiled_calls(trace, self.logs.sources) if self.logs.has_lines else trace
        with faults.contained("find where the kernels are defined"):
            from nbprof.capture.own_kernels import with_definitions

            trace = with_definitions(trace, self.logs.sources)
        with faults.contained("read the GPUs' clock rates"):
            info = {i: _with_rates(self._torch, i, each) for i, each in trace.devices.info.items()}
            trace = trace.with_devices(info=info)
        return trace.with_settings(worker_count=logs.count)

    def with_facts(self, facts: Facts) -> Facts:
        return self._training.facts.added_to(facts)

    def reason_to_wait(self) -> WaitReason | None:
        if gpu_is_initialised(self._torch) or not gpu_could_be_initialised(self._torch):
            return None
        return WaitReason(
            "the code did not initialise CUDA, which nbprof leaves to you (--force starts at once)",
            "when the code initialised CUDA",
            may_end_at_any_line=driver.loaded_driver() is not None,
        )

    def can_switch_now(self) -> bool:
        if is_inside_backward(self._torch):
            return False
        # Waiting for the device would invalidate a CUDA graph that is being captured.
        return not (self._uses_a_gpu and self._torch.cuda.is_current_stream_capturing())

    def start_session(self, interrupts: Sized) -> Session:
        self._graph_replays = 0
        if self.options.memory:
            self._known_storages = KnownStorageLog(
                self._torch, self._module_names, self.logs.faults
            )
        session = TorchSession(self._torch, self.options, self._known_storages)
        session.start(interrupts, self._before_another_profiler, lambda: self._graph_replays)
        self._training.worker_logs.begin_tracing()
        return session

    def place_in_job(self) -> tuple[int, int] | None:
        return _place_in_group() or self._place  # The code may have left its group by now.

    def devices_with_context(self) -> list[int]:
        return devices_in_use(self._torch) if self.is_imported else []

    @property
    def _uses_a_gpu(self) -> bool:
        return self.is_imported and bool(self._torch.cuda.is_initialized())

    def _before_another_profiler(self) -> None:
        if not self.requests.step_aside(self.name):
            raise RecordingError(
                "nbprof is using PyTorch's profiler and cannot release it at this point; starting "
                "a second one would crash the process"
            )

    def _after_import(self, _frame: FrameType) -> None:
        """Take the module now, a moment before `sys.modules` shows its import as finished."""
        torch = sys.modules.get("torch")
        if hasattr(torch, "compiler"):  # Else the import is failing.
            self._torch = torch
            private.hide_from_dynamo(torch, self.requests.hook_callbacks())
            self.requests.boundary(at_once=True)

    def _after_cuda_init(self, _frame: FrameType) -> None:
        self.requests.boundary(at_once=not self.logs.is_tracing)

    def _enter_module(self, frame: FrameType) -> None:
        logs = self.logs
        if self._top_call is None and threading.get_native_id() == logs.main.thread_id:
            self._top_call = id(frame)
            self._training.before_top_module(frame)
            logs.stop.before_a_model()
        self.requests.boundary()
        if logs.is_tracing and (recorder := self.requests.this_thread()):
            name = self._module_names.of(frame)
            if name.endswith(_EMBEDDING):
                self._training.sizes.before_embedding(frame)
            if self._known_storages and self._top_call == id(frame):
                self._known_storages.see_model(private.called_object(frame))
            logs.modules.open(id(frame), recorder.thread_id, name, clock.now_ns())

    def _leave_module(self, frame: FrameType) -> None:
        self.logs.modules.close(id(frame), clock.now_ns())
        if self._top_call == id(frame):
            self._top_call = None
            self._training.after_top_module()

    def _after_update(self, optimizer: Any) -> None:
        if self._known_storages and self.logs.is_tracing:
            self._known_storages.see_optimizer(optimizer)

    def _before_transform(self, _frame: FrameType) -> None:
        self.keeps_tensors |= self.options.shapes and self.logs.is_tracing

    def _after_graph_replay(self, _frame: FrameType) -> None:
        self._graph_replays += 1
        self.requests.boundary()

    def _after_joining(self, _frame: FrameType) -> None:
        self._place = _place_in_group() or self._place

    def _before_spawning(self, _frame: FrameType) -> None:
        self.has_started_processes = True


def _with_rates(torch: Any, index: int, info: DeviceInfo) -> DeviceInfo:
    """Asking for a device's properties creates no context, but would initialise CUDA."""
    if not (torch.cuda.is_initialized() and index < torch.cuda.device_count()):
        return info
    properties = torch.cuda.get_device_properties(index)
    names = "clock_rate", "memory_clock_rate", "memory_bus_width"
    clock_khz, memory_khz, bits = (getattr(properties, name, 0) or None for name in names)
    return replace(info, clock_khz=clock_khz, memory_clock_khz=memory_khz, memory_bus_bits=bits)


def _place_in_group() -> tuple[int, int] | None:
    with suppress(AttributeError, KeyError):
        distributed = sys.modules["torch.distributed"]
        if distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    return None


BACKEND = TorchBackend
