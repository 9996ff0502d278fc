"""Starting and stopping TensorFlow's profiler."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from nbprof.capture.backends.base import wait_for_gpus
from nbprof.capture.backends.tensorflow import private
from nbprof.capture.backends.xla_session import XlaSession
from nbprof.capture.process.patches import stderr_filtered
from nbprof.options import Options

_PROFILERS_LINE = re.compile(
    rb"^.*(profiler_session|session_manager|save_profile|cupti_\w+)\.cc:\d+\] .*\n?"
    rb"|^WARNING: All log messages before absl.*\n?",
    re.MULTILINE,
)
_without_its_log = partial(stderr_filtered, partial(_PROFILERS_LINE.sub, b""))


class TensorFlowSession(XlaSession):
    def __init__(self, tf: Any, options: Options, compile_count: Callable[[], int]) -> None:
        super().__init__("TensorFlow", options, compile_count)
        self._profiler, self._refusal = tf.profiler.experimental, tf.errors.AlreadyExistsError
        self.on_gpu = any(":GPU:" in each for each in private.devices() or ())

    def _start_profiler(self, folder: str) -> bool:
        module = private.profiler_module()
        if module._profiler is not None:
            return False
        try:
            with _without_its_log():
                self._profiler.start(folder)
        except self._refusal:
            module._profiler = None
            return False
        return True

    def _stop_profiler(self) -> None:
        with _without_its_log():
            self._profiler.stop()

    def _span(self, name: str) -> AbstractContextManager[Any]:
        span: AbstractContextManager[Any] = self._profiler.Trace(name)
        return span

    def _wait_for_work(self) -> bool:
        return wait_for_gpus()
