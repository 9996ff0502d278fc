from dataclasses import replace

import numpy as np
import pytest
from plotly.graph_objects import Figure

from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from tests.support.made_up import large_profile, small_profile, small_trace
from tests.support.traces import (
    Job,
    changed,
    kernel,
    launch,
    operator,
    profile_from,
    profile_of,
    samples_of,
)

CHARTS = ["timeline", "kernels", "devices"]


@pytest.mark.parametrize("chart", CHARTS)
def test_figures_are_plain_and_small(chart):
    figure = getattr(large_profile().plot, chart)()
    assert type(figure) is Figure
    assert len(figure.to_json()) < 30_000


@pytest.mark.parametrize("chart", CHARTS)
def test_missing_records_are_said_to_be_missing(chart):
    figure = getattr(profile_of(operator("aten::mm", 0, 10), launch(1, 2)).plot, chart)()
    assert "not captured" in figure.to_json() or "missing" in figure.layout.title.text


def test_kernels_that_share_a_short_name_keep_their_bars_and_the_rest_is_one():
    names = ["void k<1>()", "void k<2>()", "a", "b"]
    profile = profile_of(*(kernel(n, i, 9000 * i, 4000 - 1000 * i) for i, n in enumerate(names)))
    figure = profile.plot.kernels(top=2)
    assert figure.layout.yaxis.ticktext == ("k [1]", "k [2]", "2 other kernels")
    assert figure.data[0].x == (4, 3, 3)
    assert figure.data[0].hovertext[:2] == ("void k&lt;1&gt;()", "void k&lt;2&gt;()")


def test_each_colour_of_the_timeline_has_a_key():
    figure = small_profile().plot.timeline()
    keys = {shape.name: shape.fillcolor for shape in figure.layout.shapes if shape.showlegend}
    host, gpu, _ = ([shade for _, shade in lane.colorscale] for lane in figure.data)
    assert host == [keys["Host 0% busy"], keys["Host 100% busy"]]
    assert gpu == [keys["GPU 0% busy"], keys["GPU 100% busy"]]


def test_warm_up_is_named_in_the_legend_and_not_over_the_bars():
    job = Job()
    for step in job.steps(9):
        job.run(1000 if step else 9000)
    layout = job.profile().plot.steps().layout
    assert [(shape.name, shape.showlegend) for shape in layout.shapes] == [("Warm-up", True)]
    assert layout.annotations == ()


def test_busy_shares_add_up_and_untraced_time_is_blank():
    _, *streams = small_profile().plot.timeline().data
    assert [stream.z.mean() for stream in streams] == pytest.approx([40, 10])
    trace = replace(small_trace(), traced=Intervals.union([0, 800_000], [700_000, 1_000_000]))
    assert np.isnan(profile_from(trace).plot.devices().data[0].y).mean() == 0.1


def test_many_steps_are_thinned_without_losing_the_slowest():
    marks_ns = np.cumsum([5000 if step == 777 else 1000 for step in range(900)])
    profile = profile_from(
        replace(small_trace(), step_marks=tuple(map(StepMark, marks_ns.tolist())))
    )
    figure = profile.plot.steps()
    elapsed_ms = figure.data[0].y
    assert len(elapsed_ms) == 300
    assert figure.layout.title.text[-6:] == "each 3"
    assert elapsed_ms.max() * 1e6 == pytest.approx(profile.steps.elapsed_ns.max())


def test_devices_shows_the_readings_that_there_are():
    trace = changed(small_trace(), samples=samples_of([0, 1], power_watts=75.5))
    _, power = profile_from(trace).plot.devices().data
    assert set(power.y) == {75.5}


def test_devices_keeps_the_lows_of_readings_that_are_thinned():
    seconds, watts = np.linspace(0, 500, 5000), np.tile([50, 300], 2500)
    long = {"wall_ns": 500 * 10**9, "traced": Intervals.union([0], [500 * 10**9])}
    trace = changed(small_trace(), samples=samples_of(seconds, power_watts=watts), **long)
    _, power = profile_from(trace).plot.devices().data
    assert set(power.y[-20:]) == {50, 300}
