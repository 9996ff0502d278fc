"""The analysis of one process: that of its trace, and the window that its report is of."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.window import Window
from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.columns import Mask

_MOST_UNKNOWN_SHARE = 0.5


if TYPE_CHECKING:
    _Delegating = TraceAnalysis  # Gives types to what `__getattr__` finds.
else:

    class _Delegating:
        def __getattr__(self, name: str) -> Any:
            return getattr(self._shared, name)


class ProcessAnalysis(_Delegating):
    """A trace's analysis with a window. What depends on the window is defined and cached here.

    Every other attribute is that of the `TraceAnalysis`, which all windows share.
    """

    def __init__(self, shared: TraceAnalysis, window: Window | None = None) -> None:
        self._shared, self._given_window = shared, window

    def with_window(self, window: Window) -> ProcessAnalysis:
        return ProcessAnalysis(self._shared, window)

    @cached_property
    def window(self) -> Window:
        return self._given_window or self.choose_window()

    @cached_property
    def breakdown(self) -> Breakdown:
        return self.breakdown_of(self.window.spans)

    @cached_property
    def in_window(self) -> Mask:
        """Mark the events that began within the window."""
        return self.window.spans.holds(self.events.start_ns)

    @property
    def knows_idle_time(self) -> bool:
        """Whether enough was recorded to judge the gaps between the GPU's work."""
        return self.is_captured and self.breakdown.share(Cause.UNKNOWN) <= _MOST_UNKNOWN_SHARE
