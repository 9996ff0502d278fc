"""Plain plotly figures, aggregated so that their size does not grow with the trace."""

from __future__ import annotations

from plotly.graph_objects import Figure

from nbprof.analysis.recording import Analysis
from nbprof.views.plots.bars import kernels_figure, steps_figure
from nbprof.views.plots.memory import memory_figure
from nbprof.views.plots.over_time import devices_figure, timeline_figure
from nbprof.views.plots.pace import pace_figure
from nbprof.views.plots.roofline import roofline_figure
from nbprof.views.plots.style import drawn


class Plots:
    """Each method returns a new `plotly.graph_objects.Figure` that is yours to restyle."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def timeline(self) -> Figure:
        """How busy each thread and stream was, over time."""
        return drawn(lambda: timeline_figure(self._analysis))

    def kernels(self, top: int = 15) -> Figure:
        """The total time of the longest kernels, and of all the others together."""
        return drawn(lambda: kernels_figure(self._analysis, top))

    def steps(self) -> Figure:
        """Each step's elapsed time and the GPU work that it launched, with warm-up set apart."""
        return drawn(lambda: steps_figure(self._analysis))

    def pace(self) -> Figure:
        """Step time and memory over the whole run, with the traced stretches marked."""
        return drawn(lambda: pace_figure(self._analysis))

    def devices(self) -> Figure:
        """Each GPU's busy share over time, with utilisation, power and memory if sampled."""
        return drawn(lambda: devices_figure(self._analysis))

    def roofline(self) -> Figure:
        """Each product, convolution and attention shape against the GPU's limits."""
        return drawn(lambda: roofline_figure(self._analysis))

    def memory(self) -> Figure:
        """Allocated memory over time, stacked by the line or operator that allocated it."""
        return drawn(lambda: memory_figure(self._analysis))
