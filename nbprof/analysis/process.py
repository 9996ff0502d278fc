"""The analysis of one process: that of its trace, and the window that its report is of."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.window import Window
from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.columns import Floats, Mask
from nbprof.model.intervals import Intervals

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
        self._unclaimed: Floats | None = None

    def with_window(self, window: Window) -> ProcessAnalysis:
        other = ProcessAnalysis(self._shared, window)
        other._unclaimed = self._unclaimed
        return other

    def with_unclaimed(self, unclaimed: Floats) -> ProcessAnalysis:
        other = ProcessAnalysis(self._shared)
        vars(other).update(vars(self), _unclaimed=unclaimed)
        return other

    @property
    def unclaimed(self) -> Floats:
        """For each piece of the account, the share of it that no finding has yet counted."""
        return np.ones(len(self.account)) if self._unclaimed is None else self._unclaimed

    @cached_property
    def time_at_stake(self) -> Intervals:
        """The time in which the window's findings count: all but what has findings of its own."""
        window, traced = self.window, self.trace.traced
        if window.is_apart:
            return window.spans
        return traced.minus(rest.spans) if (rest := window.unsteady_part()) else traced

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
