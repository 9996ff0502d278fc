"""When PyTorch's profiler may start and stop."""

from __future__ import annotations

from typing import Any

from nbprof.capture.backend import Obstacle, Session
from nbprof.capture.pytorch import private
from nbprof.capture.pytorch.readiness import (
    gpu_could_be_initialised,
    gpu_is_initialised,
    imported_torch,
)
from nbprof.capture.pytorch.session import TorchSession
from nbprof.capture.span_recorder import SpanRecorder
from nbprof.gpu import driver
from nbprof.options import Options


class TorchBackend:
    name, module, starts_with_contexts = "PyTorch", "torch", False

    def __init__(self) -> None:
        self.torch: Any = None
        """A watch sets it as the import ends, which is sooner than `sys.modules` would tell."""

    @property
    def is_imported(self) -> bool:
        self.torch = self.torch or imported_torch()
        return self.torch is not None

    @property
    def uses_a_gpu(self) -> bool:
        return self.is_imported and bool(self.torch.cuda.is_initialized())

    def find_obstacle(self) -> Obstacle | None:
        if gpu_is_initialised(self.torch) or not gpu_could_be_initialised(self.torch):
            return None
        return Obstacle(
            "the code did not initialise CUDA, which nbprof leaves to you (--force starts at once)",
            "when the code initialised CUDA",
            is_imminent=driver.loaded_driver() is not None,
        )

    def can_switch_now(self) -> bool:
        if private.is_inside_backward(self.torch):
            return False
        # Waiting for the device would invalidate a CUDA graph that is being captured.
        return not (self.uses_a_gpu and self.torch.cuda.is_current_stream_capturing())

    def new_session(self, options: Options, spans: SpanRecorder) -> Session:
        return TorchSession(self.torch, options)
