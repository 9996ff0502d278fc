"""Timing functions against each other: the one path behind `timeit()` and `%%gputimeit`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbprof.api.display import Displayable
from nbprof.api.progress import progress_bar
from nbprof.experiments.timing.options import TimingOptions
from nbprof.model.plain import plain

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from nbprof.experiments.timing.candidates import Candidate
    from nbprof.experiments.timing.table import TimingRow, TimingTable
    from nbprof.views.report.blocks import Report

_PATIENCE_SECONDS = 3


class Timings(Displayable):
    """What `%%gputimeit` measured. Display or print it for the report."""

    def __init__(self, table: TimingTable) -> None:
        self._table = table

    @property
    def candidates(self) -> list[TimingRow]:
        """A row for each candidate, in the order given, at each point of the sweep."""
        return self._table.rows

    @property
    def interrupted(self) -> bool:
        """Whether an interrupt cut the measuring short."""
        return self._table.was_interrupted

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        return {
            "candidates": plain(self.candidates),
            "cache_emptied": self._table.empties_cache,
            "interrupted": self.interrupted,
            "notes": list(self._table.warnings),
        }

    def plot(self) -> Figure:
        """Draw a plotly figure of the times, along the swept name if there is one."""
        from nbprof.experiments.timing.chart import timing_chart
        from nbprof.views.plots.style import drawn

        return drawn(lambda: timing_chart(self._table))

    def _make_report(self) -> Report:
        from nbprof.experiments.timing.report import timing_report

        return timing_report(self._table)

    def __repr__(self) -> str:
        return f"<nbprof.Timings: {self._report.headline}>"


def timeit(
    *functions: Callable[..., object],
    over: Mapping[str, Collection[Any]] | None = None,
    seconds: float | None = None,
    warm_cache: bool = False,
) -> Timings:
    """Time the functions in turns, for about `seconds` each. An interrupt ends that early.

    With `over={"n": [128, 512]}`, each is called with each value as a keyword argument.
    """
    from nbprof.experiments.timing.candidates import from_functions

    options = TimingOptions(over, seconds, warm_cache)
    return time_candidates(from_functions(functions, options), options)


def time_candidates(candidates: Sequence[Candidate], options: TimingOptions) -> Timings:
    from nbprof.experiments.timing.bench import Bench
    from nbprof.experiments.timing.table import TimingTable

    bench = Bench(candidates, options)
    with progress_bar("Timing", _PATIENCE_SECONDS) as progress:
        bench.run(progress)
    return Timings(TimingTable.of(bench))
