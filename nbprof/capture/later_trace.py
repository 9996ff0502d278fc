"""A short trace in the middle of a run whose first trace has ended."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from nbprof import clock
from nbprof.capture.controller import Controller
from nbprof.capture.logs import Logs
from nbprof.capture.process.signals import interrupts_held
from nbprof.options import Options

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

LATER_STEPS = 5


class LaterTrace:
    """Starts when it is made, which must be between two steps. It has logs of its own."""

    def __init__(self, first: Options, framework: str) -> None:
        options = Options(
            steps=LATER_STEPS,
            limit=first.limit / 2,
            framework=framework,
            **{name: getattr(first, name) for name in ("threads", "no_lines", "include")},
        )
        self.logs = Logs(options)
        self.controller = Controller(options, self.logs)
        with interrupts_held():
            self.controller.open(sys._getframe(), {})

    def finish(self) -> Trace | None:
        """Stop, and return the trace unless nothing could be traced."""
        from nbprof.capture.assemble import assemble

        controller, logs = self.controller, self.logs
        with interrupts_held():
            controller.close()
            logs.end_ns = controller.stretch.stop_ns or clock.now_ns()
            if (export := controller.export()) is None:
                return None
            stretch = replace(controller.stretch, cut_reason=None)
            trace = assemble(logs, stretch, export, controller.backends.facts())
        return replace(trace, origin_ns=trace.origin_ns + logs.unix_offset_ns)
