"""The first screen gives one figure for each thing, in few words."""

import re
from itertools import combinations
from pathlib import Path

import pytest

import nbprof
from nbprof.model.events import Kind
from nbprof.views.report.palette import CAUSE_COLOURS, HOST_COLOUR
from nbprof.views.timeline import palette
from tests.support.made_up import line_log
from tests.support.reports import (
    above_the_table,
    check_the_first_screen,
    details,
    finding_cards,
    source_rows,
)
from tests.support.traces import Job

H200 = sorted((Path(__file__).parents[1] / "data/h200").iterdir())


def sleeping_loop():
    """In each of 10 steps, a line queues 10 ms of GPU work and the next sleeps for 40 ms."""
    job, runs = Job(), []
    for _ in job.steps(10):
        start = int(job.now) - 1000
        job.run(10_000)
        middle = int(job.now) - 1000
        job.python(40_000)
        runs += [(0, start, middle, 1), (1, middle, middle + 40_000, 1)]
    job.run(10)
    return job.profile(line_log=line_log(["work()", "time.sleep(0.04)"], [-1, -1], runs))


def test_no_figure_above_the_table_has_two_values():
    profile = sleeping_loop()
    text = above_the_table(profile)
    assert set(re.findall(r"\d+%", text)) == {"75%", "25%"}
    assert re.findall(r"[\d.]+ [mµn]?s\b", text) == ["40.0 ms", "30.0 ms"]
    assert len(re.findall(r"line \d", profile._report.headline)) == 1


def test_a_lines_figure_is_its_findings_and_the_totals_stay_in_the_data():
    profile = sleeping_loop()
    _, work, sleep = source_rows(profile)
    assert finding_cards(profile)[0].figure == "30.0 ms a step (75%)"
    assert ("10.0 ms" in work.figures, "30.0 ms" in sleep.figures) == (True, True)
    assert profile.lines.cpu_ns.iloc[1] == 400_000_000


def test_the_window_the_faster_gpu_and_the_rules_name_are_folded():
    profile = sleeping_loop()
    for words in ("These figures cover", "twice as fast", "python-bound"):
        assert words in details(profile)
        assert words not in above_the_table(profile)


@pytest.mark.parametrize("path", H200, ids=lambda path: path.name)
def test_a_real_recordings_first_screen_is_short_and_agrees_with_itself(path):
    profile = nbprof.load(path)
    check_the_first_screen(profile)
    assert len(re.findall(r"\S*\w\S*", above_the_table(profile))) <= 80


def test_no_two_causes_or_kinds_of_slice_share_a_colour_by_accident():
    colours = {**CAUSE_COLOURS, "line": HOST_COLOUR, "signpost": palette.SIGNPOST.colour}
    kinds = Kind.ANNOTATION, Kind.PYTHON, Kind.MODULE, Kind.RUNTIME
    colours |= {kind.name: palette.of_kind(kind, has_gpu=True).colour for kind in kinds}
    for first, second in combinations(colours, 2):
        rgb = (bytes.fromhex(colours[each][1:]) for each in (first, second))
        assert sum(abs(a - b) for a, b in zip(*rgb, strict=True)) > 15, (first, second)


@pytest.mark.parametrize(
    ("kind", "has_gpu", "cause"),
    [
        (Kind.KERNEL, True, "compute"),
        (Kind.MEMCPY, True, "copy"),
        (Kind.OPERATOR, True, "launch"),
        (Kind.OPERATOR, False, "compute"),
    ],
)
def test_a_slice_has_the_colour_of_its_part_of_the_bar(kind, has_gpu, cause):
    assert palette.of_kind(kind, has_gpu).colour == CAUSE_COLOURS[cause]


def test_a_sleep_is_not_charged_with_the_python_of_other_lines():
    job, runs = Job(), []
    job.run(10)
    for _ in job.steps(10):
        start = int(job.now) - 1000
        job.python(40_000)
        job.run(10)
        runs += [(0, start, start + 30_000, 1), (1, start + 30_000, int(job.now) - 1000, 1)]
    profile = job.profile(line_log=line_log(["time.sleep(0.03)", "work()"], [-1, -1], runs))
    card = finding_cards(profile)[0]
    assert (card.title, card.figure[:7]) == ("The code sleeps", "30.0 ms")
