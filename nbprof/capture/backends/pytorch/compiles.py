"""Hearing of every `torch.compile` compilation, without importing Dynamo.

PyTorch logs each one, and its own signposts, at INFO level. A filter on that logger sees them.
"""

from __future__ import annotations

import logging
import re
import time
from typing import Any

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.private import graph_breaks
from nbprof.capture.lines.signposts import log_signpost
from nbprof.capture.logs import Logs
from nbprof.model.markers import Compile

_LONGEST_REASON = 1000
_UNTRACEABLE = re.compile(r"(?:know how to trace|the function) [\w /+]*`([\w.]+)`")


class CompileLog:
    """Logs each compile, and each of PyTorch's own signposts."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._functions: dict[str, str] = {}
        self._logger = logging.getLogger(private.COMPILE_LOGGER)
        self._breaks_seen = 0
        self._lowered_from: int | None = None

    def start(self) -> None:
        self._breaks_seen = len(list(graph_breaks()))
        self._logger.addFilter(self)
        if self._logger.getEffectiveLevel() > logging.INFO:
            self._lowered_from = self._logger.level
            self._logger.setLevel(logging.INFO)

    def stop(self) -> None:
        self._logger.removeFilter(self)
        if self._lowered_from is not None and self._logger.level == logging.INFO:
            self._logger.setLevel(self._lowered_from)
        self._lowered_from = None

    def filter(self, record: logging.LogRecord) -> bool:
        # A fault would surface as a failure of the user's compile.
        with self._logs.faults.contained("record a compile"):
            self._record(record)
        if self._lowered_from is None:
            return True
        # Drop the records that exist only because the level was lowered.
        inherited = (self._logger.parent or logging.root).getEffectiveLevel()
        return record.levelno >= (self._lowered_from or inherited)

    def _record(self, record: logging.LogRecord) -> None:
        if signpost := private.logged_signpost(record):
            category, name, parameters = signpost
            self._logs.signposts.add(category, name, parameters)
            log_signpost(category, name, parameters)
        elif metrics := private.logged_compile(record):
            self._add(metrics)

    def _add(self, metrics: dict[str, Any]) -> None:
        end_ns = clock.now_ns()
        start_ns = end_ns - max(0, int((time.time() - metrics["start_time"]) * 1e9))
        compile_id = str(metrics.get("compile_id") or metrics.get("frame_key"))
        function = metrics.get("co_name")
        if function:
            self._functions[compile_id] = function
        else:  # Work that was put off until the function or its backward first ran.
            phase = "at run time" if metrics.get("is_runtime") else "backward"
            function = f"{self._functions.get(compile_id, compile_id)} ({phase})"
        attempt = compile_id.rpartition("/")[2] if "/" in compile_id else "0"
        so_far = [reason for reason, _ in graph_breaks()]
        new = so_far[self._breaks_seen :] if len(so_far) >= self._breaks_seen else so_far
        self._breaks_seen = len(so_far)
        breaks = tuple(
            sorted(set(map(break_in_words, new or metrics.get("restart_reasons") or ())))
        )
        reason = metrics.get("recompile_reason") or metrics.get("fail_reason")
        self._logs.add_compile(
            Compile(
                function=function,
                start_ns=start_ns,
                duration_ns=end_ns - start_ns,
                recompile=bool(metrics.get("co_name")) and attempt != "0",
                reason=_first_line(reason) if reason else breaks[0] if breaks else None,
                graph_breaks=breaks,
            ),
            "torch.compile",
        )


def break_in_words(reason: object) -> str:
    text = _first_line(reason)
    if text.startswith(("generic_jump", "Data-dependent branching")):
        return "a branch depends on a tensor's value"
    if "Tensor.item()" in text:
        return "it reads a tensor's value"
    called = _UNTRACEABLE.search(str(reason))
    return f"it calls `{called[1]}`, which cannot be traced" if called else text


def _first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0][:_LONGEST_REASON]
