"""Comparing two profiles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from nbprof.api.display import Displayable
from nbprof.api.result import Profile
from nbprof.errors import OptionError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from nbprof.analysis.comparison.difference import Difference
    from nbprof.analysis.comparison.verdict import Unit, Verdict
    from nbprof.views.report.blocks import Report


class Comparison(Displayable):
    """A comparison of two profiles. Display or print it for the report."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference

    @property
    def verdict(self) -> Verdict:
        """The verdict: "faster" or "slower" if all of `interval` agrees, or else "unclear"."""
        return self._difference.deciding.verdict

    @property
    def ratio(self) -> float | None:
        """The time after divided by that before, by the measure behind the verdict."""
        return self._difference.deciding.ratio

    @property
    def total_ratio(self) -> float | None:
        """The same ratio for all the time, warm-up included."""
        return self._difference.total.ratio

    @property
    def step_ratio(self) -> float | None:
        """The same ratio for the median steady step. None without steps."""
        step = self._difference.step
        return step.ratio if step else None

    @property
    def memory_ratio(self) -> float | None:
        """The same ratio for the peak of allocated memory. None unless both peaks are known."""
        return self._difference.peaks.ratio

    @property
    def unit(self) -> Unit:
        """The work that the tables' times are for: "cell", "step", "sample" or "token"."""
        return self._difference.unit

    @property
    def interval(self) -> tuple[float, float] | None:
        """The range of plausible ratios, given the noise. None if the runs cannot be judged."""
        return self._difference.deciding.interval

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        return self._difference.to_dict()

    def plot(self) -> Figure:
        """Draw a plotly figure of the lines, idle causes, kernels and steps."""
        from nbprof.views.plots.comparison import comparison_chart
        from nbprof.views.plots.style import drawn

        return drawn(lambda: comparison_chart(self._difference))

    def _make_report(self) -> Report:
        from nbprof.views.report.comparison import comparison_report

        return comparison_report(self._difference)

    def __repr__(self) -> str:
        return f"<nbprof.Comparison: {self.verdict}>"


def compare(before: Profile, after: Profile, noise: float | None = None) -> Comparison:
    """Compare two profiles by line, kernel, cause of idle time and step. No code is run.

    `noise` is the percentage by which two runs of the same code may differ on this machine.
    """
    from nbprof.analysis.comparison.difference import compare_runs
    from nbprof.analysis.comparison.run_figures import RunFigures

    if noise is not None and not (isinstance(noise, int | float) and 0 <= noise < math.inf):
        raise OptionError(f"noise must be a percentage of 0 or more, not {noise!r}")
    old, new = (RunFigures.of(as_profile(each)._analysis) for each in (before, after))
    return Comparison(compare_runs(old, new, noise))


def as_profile(value: object) -> Profile:
    if not isinstance(value, Profile):
        raise OptionError(f"only a Profile can be compared, not a {type(value).__name__}")
    return value
