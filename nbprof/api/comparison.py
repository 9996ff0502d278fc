"""Comparing two profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbprof.api.result import Profile
from nbprof.errors import OptionError
from nbprof.model.plain import plain

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from nbprof.analysis.comparison import Difference, Verdict


class Comparison:
    """A comparison of two profiles. Display or print it for the report."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference

    @property
    def verdict(self) -> Verdict:
        """The verdict: "faster" or "slower" if all of `interval` agrees, or else "unclear"."""
        return self._difference.verdict

    @property
    def ratio(self) -> float | None:
        """The time after divided by that before: median steady steps, or else traced time."""
        return self._difference.ratio

    @property
    def interval(self) -> tuple[float, float] | None:
        """The range of plausible ratios, given the noise within runs and the drift between."""
        return self._difference.interval

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        figures: dict[str, Any] = plain(self._difference)
        return figures

    def plot(self) -> Figure:
        """Draw a plotly figure of the lines, idle causes, kernels and steps."""
        from nbprof.views.plots.comparison import comparison_chart

        return comparison_chart(self._difference)

    def __str__(self) -> str:
        from nbprof.views.comparison import render_comparison_text

        return render_comparison_text(self._difference)

    def __repr__(self) -> str:
        return f"<nbprof.Comparison: {self.verdict}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from nbprof.views.comparison import render_comparison_html

        return render_comparison_html(self._difference)


def compare(before: Profile, after: Profile) -> Comparison:
    """Compare two profiles by line, kernel, cause of idle time and step. No code is run."""
    from nbprof.analysis.comparison import RunFigures, compare_runs

    return Comparison(
        compare_runs(*(RunFigures.of(as_profile(p)._analysis) for p in (before, after)))
    )


def as_profile(value: object) -> Profile:
    if not isinstance(value, Profile):
        raise OptionError(f"only a Profile can be compared, not a {type(value).__name__}")
    return value
