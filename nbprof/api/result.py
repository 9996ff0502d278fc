"""The Profile: a trace, and everything that can be asked of it.

numpy, pandas and the views load on first use. A Profile exists before its block runs, and the
block may want to configure those libraries before they are imported.
"""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbprof.api import files
from nbprof.errors import RecordingError

if TYPE_CHECKING:
    from pandas import DataFrame

    from nbprof.analysis.evidence import Finding
    from nbprof.analysis.job.summary import AnySummary
    from nbprof.model.job import Job
    from nbprof.model.trace import Trace
    from nbprof.views.plots import Plots
    from nbprof.views.report import Report
    from nbprof.views.widgets.profile import ProfileWidget


class Profile:
    """A finished recording or a loaded trace. Times are integer nanoseconds.

    Display or print it for the report. Each table is a new DataFrame that is yours to change.
    """

    def __init__(self, trace: Trace | Job | None = None) -> None:
        self._trace = trace

    @property
    def lines(self) -> DataFrame:
        """Time on each line of your code."""
        return self._table("lines")

    @property
    def kernels(self) -> DataFrame:
        """Count and total time of each kernel, longest first."""
        return self._table("kernels")

    @property
    def operators(self) -> DataFrame:
        """Host and GPU time of each operator."""
        return self._table("operators")

    @property
    def modules(self) -> DataFrame:
        """Forward and backward time of each `nn.Module`."""
        return self._table("modules")

    @property
    def steps(self) -> DataFrame:
        """Host and GPU time of each step, and whether it was warm-up."""
        return self._table("steps")

    @property
    def ranks(self) -> DataFrame:
        """For a job: each rank's computing, its communication, and its clock."""
        return self._table("ranks")

    @property
    def findings(self) -> list[Finding]:
        """What is slow and what to do about it, with the most time at stake first."""
        return [diagnosis.finding for diagnosis in self._summary.diagnoses]

    @property
    def events(self) -> DataFrame:
        """Every recorded span in time order, with the operator, module and line behind it."""
        return self._table("events")

    @property
    def plot(self) -> Plots:
        """Plotly figures: `.timeline()`, `.kernels()`, `.steps()`, `.devices()`, `.memory()`."""
        from nbprof.views.plots import Plots

        return Plots(self._summary)

    def between(self, start_ns: float, end_ns: float) -> Profile:
        """The Profile of a range of this one's time. Its own times count from `start_ns`."""
        from nbprof.analysis.cut import between

        return Profile(between(self._finished_trace, start_ns, end_ns))

    def widget(self) -> ProfileWidget:
        """The report as an ipywidget, whose `selection` is the range that is dragged in it."""
        from nbprof.views.widgets.profile import ProfileWidget

        return ProfileWidget(self._summary, self._report)

    def to_dict(self) -> dict[str, Any]:
        """All the figures, as plain data that `json.dumps` accepts."""
        return self._summary.to_dict()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, by suffix: `.nbprof`, `.html`, or `.json` or `.json.gz` for Perfetto.

        A folder, as in "run/", gets a file for each rank.
        """
        files.save(self, path)

    def __str__(self) -> str:
        from nbprof.views.text import render_text

        return render_text(self._report)

    def __repr__(self) -> str:
        return f"<nbprof.Profile: {self._report.headline if self._trace else 'still recording'}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from nbprof.views.interactive import render_output

        return render_output(self._summary, self._report)

    def __reduce__(self) -> tuple[type[Profile], tuple[Trace | Job | None]]:
        return Profile, (self._trace,)

    @property
    def _finished_trace(self) -> Trace | Job:
        if self._trace is None:
            raise RecordingError("this profile has no result until its recording has finished")
        return self._trace

    @property
    def _traces(self) -> tuple[Trace, ...]:
        from nbprof.model.job import traces_of

        return traces_of(self._finished_trace)

    @cached_property
    def _summary(self) -> AnySummary:
        from nbprof.analysis.job.summary import summarise_job
        from nbprof.analysis.summary import summarise
        from nbprof.model.job import Job

        recorded = self._finished_trace
        return summarise_job(recorded) if isinstance(recorded, Job) else summarise(recorded)

    @cached_property
    def _report(self) -> Report:
        from nbprof.analysis.summary import Summary
        from nbprof.views.job_report import build_job_report
        from nbprof.views.report import build_report

        summary = self._summary
        return build_report(summary) if isinstance(summary, Summary) else build_job_report(summary)

    def _table(self, name: str) -> DataFrame:
        from nbprof.views.frames import build_frame

        return build_frame(self._summary, name)


def load(path: str | os.PathLike[str]) -> Profile:
    """Read a trace in any known format, plain or gzipped, or the newest run in a folder."""
    return Profile(files.read_trace(path))
