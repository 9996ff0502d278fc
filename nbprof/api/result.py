"""The Profile: a recording, and everything that can be asked of it.

numpy, pandas and the views load on first use. A Profile exists before its block runs, and the
block may want to configure those libraries before they are imported.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbprof.api import files
from nbprof.api.display import Displayable
from nbprof.api.what_if import WhatIf, try_change
from nbprof.errors import OptionError, RecordingError
from nbprof.model.notes import Note
from nbprof.shell import can_link

if TYPE_CHECKING:
    from pandas import DataFrame

    from nbprof.analysis.findings.diagnosis import Finding
    from nbprof.analysis.recording import Analysis
    from nbprof.analysis.tables.throughput import Throughput
    from nbprof.analysis.time.course import RunTotals
    from nbprof.model.recording import Recording
    from nbprof.views.plots import Plots
    from nbprof.views.report.blocks import Report
    from nbprof.views.widgets.profile import ProfileWidget


class _Table:
    """Publishes the analysis's table of the same name, as a DataFrame and a key of `to_dict()`."""

    def __init__(self, description: str) -> None:
        self.__doc__ = description

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, profile: Profile | None, _owner: type | None = None) -> DataFrame:
        if profile is None:
            return self  # type: ignore[return-value]
        from nbprof.views.dataframes import build_frame

        return build_frame(profile._analysis, self._name)


class Profile(Displayable):
    """A finished recording or a loaded trace. Times are integer nanoseconds.

    Display or print it for the report. Each table is a new DataFrame that is yours to change.
    """

    lines = _Table("Time on each line of your code.")
    kernels = _Table("Count and time of each kernel, longest first.")
    kernel_families = _Table("The same for each family of kernel, such as products or attention.")
    operators = _Table("Host and GPU time of each operator.")
    operators_by_shape = _Table("Time and efficiency of each operator, for each set of shapes.")
    modules = _Table("Forward and backward time of each `nn.Module`.")
    module_classes = _Table("The same for each class of module.")
    functions = _Table("Time in each Python function, if stacks were recorded.")
    annotations = _Table("Host and GPU time of each annotation.")
    phases = _Table("Time in forward, backward, evaluation and the other phases.")
    steps = _Table("Host and GPU time of each step, and whether it was steady.")
    pace = _Table("The time and memory of all the steps, traced or not, in at most 256 rows.")
    transforms = _Table("Time in each class of transform, inside a DataLoader's workers.")
    collectives = _Table("Size, time and bus bandwidth of each kind of collective.")
    ranks = _Table("Compute time, communication time and clock offset of each rank of a job.")
    devices = _Table("What each GPU did.")
    device_usage = _Table("Each GPU's sampled clock, energy and throttling.")
    memory = _Table("Each device's peak and change in memory.")
    peak_tensors = _Table("What was live at each device's peak, with its use and origin.")
    compiles = _Table("Each compilation, with its reason.")
    signposts = _Table("The instants that the framework and your code marked.")
    events = _Table("Every recorded span in time order, with what caused it.")

    def __init__(self, recording: Recording | None = None) -> None:
        """Wrap a recording. With none, the Profiler supplies it when the profiled code ends."""
        self._recording = recording

    @property
    def findings(self) -> list[Finding]:
        """What is slow and what to do about it, the most important first."""
        return self._analysis.findings

    @property
    def throughput(self) -> Throughput:
        """Samples and tokens a second, the batch size and the share of padding, where known."""
        return self._analysis.throughput

    @property
    def run(self) -> RunTotals:
        """The number of all the steps, traced or not, and how their time and memory changed."""
        return self._analysis.processes[0].course.figures

    @property
    def later(self) -> list[Profile]:
        """The short traces that were taken when the pace had changed, after the first had ended."""
        from nbprof.model.recording import Process, Recording

        traces = (each.trace for process in self._analysis.processes for each in process.later)
        return [Profile(Recording((Process(each),))) for each in traces]

    @property
    def plot(self) -> Plots:
        """Plotly figures, such as `.timeline()`, `.kernels()`, `.steps()` and `.roofline()`."""
        from nbprof.views.plots import Plots

        return Plots(self._analysis)

    def between(self, start_ns: float, end_ns: float) -> Profile:
        """Return the Profile of a time range. Its own times count from `start_ns`."""
        analysis = self._analysis.between(start_ns, end_ns)
        part = Profile(analysis.recording)
        part._analysis = analysis
        return part

    def what_if(
        self,
        *,
        dataloader: float = 1,
        host: float = 1,
        gpu: float = 1,
        kernels: Mapping[str, float] | None = None,
    ) -> WhatIf:
        """Replay the recording with these factors on time: 0.5 is twice as fast, and 0 is free.

        `host` is all the host's work but the DataLoader. `kernels` is by any part of a name.
        """
        return try_change(self._analysis, dataloader, host, gpu, kernels or {})

    def with_peak(
        self, *, flops_per_second: float | None = None, bytes_per_second: float | None = None
    ) -> Profile:
        """Return the same Profile, judged against these limits instead of the listed ones."""
        from nbprof.model.trace import PeakRates

        given = [each for each in (flops_per_second, bytes_per_second) if each is not None]
        if not given or not all(isinstance(r, int | float) and 1e6 <= r < math.inf for r in given):
            raise OptionError(
                "with_peak takes flops_per_second, bytes_per_second or both, as positive numbers "
                "in whole units: 70 TFLOP/s is 70e12"
            )
        peak = PeakRates(*(rate and float(rate) for rate in (flops_per_second, bytes_per_second)))
        return Profile(
            self._analysis.recording.with_each_trace(lambda t: t.with_devices(stated_peak=peak))
        )

    def widget(self) -> ProfileWidget:
        """Show the report as an ipywidget, whose `selection` is the range dragged in it."""
        from nbprof.views.widgets.profile import ProfileWidget

        return ProfileWidget(self._analysis, self._report)

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        from nbprof.analysis.export import to_dict

        tables = [name for name, each in vars(Profile).items() if isinstance(each, _Table)]
        return to_dict(self._analysis, (name for name in tables if name != "events"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, by suffix: `.nbprof`, `.html`, or `.json` or `.json.gz` for Perfetto.

        A folder, as in "run/", gets a file for each rank.
        """
        files.save(self._analysis, path)

    def _make_report(self) -> Report:
        from nbprof.views.report.profile.build import profile_report

        return profile_report(self._analysis)

    def __repr__(self) -> str:
        return (
            f"<nbprof.Profile: {self._report.headline if self._recording else 'still recording'}>"
        )

    def _html(self, may_link: bool = False) -> str:
        from nbprof.views.render.interactive import render_output

        return render_output(self._analysis, self._report, may_link)

    def _repr_mimebundle_(self, **_options: Any) -> dict[str, str]:
        """Give IPython an output that is linked to the kernel, in place of `_repr_html_`'s."""
        if self._recording is None or not can_link():
            return {}
        return {"text/html": self._html_or_text(lambda: self._html(may_link=True))}

    def __reduce__(self) -> tuple[type[Profile], tuple[Recording | None]]:
        return Profile, (self._recording and self._analysis.for_saving(),)

    @cached_property
    def _analysis(self) -> Analysis:
        from nbprof.analysis.recording import Analysis

        if self._recording is None:
            raise RecordingError("this profile has no result until its recording has finished")
        return Analysis(self._recording)


def load(path: str | os.PathLike[str]) -> Profile:
    """Read a trace or an allocator snapshot, plain or gzipped, or the newest run in a folder."""
    return Profile(files.read(path))


def merge(profiles: Iterable[Profile | BaseException | None]) -> Profile:
    """Merge the profiles of a job's ranks. Those that have no rank are numbered in order.

    None or an exception, as from an engine that died, stands for a rank that has no profile.
    """
    from nbprof.analysis.job.clocks import aligned
    from nbprof.model.recording import Recording

    if not isinstance(profiles, Iterable) or isinstance(profiles, str):
        raise OptionError(f"merge takes a list of Profiles, not a {type(profiles).__name__}")
    ranks, notes = {}, []
    for position, profile in enumerate(profiles):
        if profile is None or isinstance(profile, BaseException):
            notes.append(
                Note(
                    "ranks-missing", f"Item {position}, for rank {position}, held no profile.", True
                )
            )
            continue
        if not isinstance(profile, Profile):
            raise OptionError(f"only Profiles can be merged, not a {type(profile).__name__}")
        for process in profile._analysis.recording.processes:
            trace = process.trace
            rank = position if trace.rank is None else trace.rank
            if rank in ranks:
                raise OptionError(f"two profiles are both rank {rank}, so they are not of one run")
            ranks[rank] = replace(process, trace=replace(trace, rank=rank))
    if not ranks:
        raise OptionError("there are no profiles to merge")
    if len(sizes := {each.trace.world_size for each in ranks.values()} - {None}) > 1:
        raise OptionError(f"the profiles are from jobs of different sizes: {sizes}")
    return Profile(aligned(Recording.of_ranks(ranks.values(), notes)))
