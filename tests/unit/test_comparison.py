import difflib
import json
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import nbprof
from nbprof.analysis.comparison.lines import line_changes
from nbprof.analysis.comparison.run_figures import LineTimes
from nbprof.cli import main
from nbprof.model.markers import StepMark
from nbprof.model.origin import SourceLine
from nbprof.model.trace import DeviceInfo
from tests.support.made_up import small_trace
from tests.support.traces import Job, document, kernel, launch, profile_from, profile_of


def job_of(steps_us, name="gemm"):
    job = Job()
    for index in job.steps(len(steps_us)):
        job.run(float(steps_us[index]), name=name)
    return job


@pytest.mark.parametrize(
    ("slowdown", "verdict", "least"), [(1, "unclear", 95), (1.25, "slower", 90)]
)
def test_verdicts_allow_for_drift_between_runs(slowdown, verdict, least):
    random = np.random.default_rng(0)

    def run(step_us):
        return job_of((step_us * random.normal(1, 0.05, 20)).round()).profile()

    drifts = random.normal(1, 0.05, 100)
    verdicts = Counter(nbprof.compare(run(1000), run(1000 * slowdown * d)).verdict for d in drifts)
    assert verdicts[verdict] >= least


def test_the_ratio_is_of_steady_steps():
    comparison = nbprof.compare(
        job_of([1000] * 9).profile(), job_of([90_000] + [500] * 9, "<b>").profile()
    )
    assert (comparison.verdict, comparison.ratio) == ("faster", 0.5)
    assert comparison.interval[0] < 0.5 < comparison.interval[1] < 1
    assert str(comparison).startswith("2.00x faster than before")
    kernels = {
        row["name"]: (row["before_ns"], row["after_ns"]) for row in comparison.to_dict()["kernels"]
    }
    assert kernels == {"gemm": (1_000_000, 0), "<b>": (0, 9_450_000)}
    assert "<b><" not in comparison._repr_html_()
    assert "&lt;b&gt;" in comparison.plot().layout.yaxis.ticktext


@pytest.mark.parametrize(("after_us", "verdict"), [(150_000, "unclear"), (500_000, "slower")])
def test_single_timings_need_a_large_change(after_us, verdict):
    before, after = (profile_of(launch(1, 0), kernel("k", 1, 0, us)) for us in (100_000, after_us))
    comparison = nbprof.compare(before, after)
    assert (comparison.verdict, comparison.ratio) == (verdict, after_us / 100_000)


def test_an_unclear_interval_names_the_direction_of_each_end():
    before, after = (profile_of(launch(1, 0), kernel("k", 1, 0, us)) for us in (200_000, 100_000))
    assert "from 4.20x faster to 1.05x slower" in str(nbprof.compare(before, after))


def test_like_runs_list_no_specks_as_changes():
    def run(extra_ns):
        log = small_trace().line_log
        runs = replace(log.runs, end_ns=log.runs.end_ns - extra_ns)
        return profile_from(replace(small_trace(), line_log=replace(log, runs=runs)))

    like, unlike = (nbprof.compare(run(0), run(ns)) for ns in (1, 100_000))
    assert "model(x)" not in str(like)
    assert "model(x)" in str(unlike)
    assert "No line, kernel or kind of idle time changed" in str(like)
    assert like.plot().data == ()


def test_nothing_to_compare():
    comparison = nbprof.compare(profile_of(), profile_of())
    assert (comparison.verdict, comparison.ratio, comparison.interval) == ("unclear", None, None)
    assert str(comparison).startswith("Unclear")
    with pytest.raises(nbprof.Error, match="not a str"):
        nbprof.compare(profile_of(), "trace.json")


def test_different_conditions_are_pointed_out():
    job = job_of([1000] * 5)
    other = job.profile(info={0: DeviceInfo("H")}, options=("--stack",))
    notes = " ".join(nbprof.compare(job.profile(options=()), other).to_dict()["notes"])
    assert "different devices: G, then H" in notes
    assert "none, then --stack" in notes


@pytest.mark.parametrize(("limit", "status"), [("10", 1), ("40%", 0), ("-1", 2)])
def test_fail_if_slower_uses_the_intervals_low_end(tmp_path, capsys, limit, status):
    paths = [str(tmp_path / name) for name in "ab"]
    for name, step_us in zip("ab", (1000, 1500), strict=True):
        (tmp_path / name).write_bytes(document(job_of([step_us] * 9).events))
    assert main(["compare", *paths, "--json", "--fail-if-slower", limit]) == status
    assert status == 2 or json.loads(capsys.readouterr().out)["step_ratio"] == 1.5


def cell(steps_ms, after_ms=0, samples=None, **fields):
    """A live run on the CPU, whose steps take these times."""
    job, marks = Job(), []
    for ms in (*steps_ms, after_ms):
        with job.inside("aten::mm"):
            job.python(ms * 1000)
        marks.append(StepMark(int(job.now - 1000) * 1000, samples=samples))
    return job.profile(options=(), step_marks=tuple(marks[:-1]), **fields)


STALLS = [40, 40, 40, 40, 790] * 4


@pytest.mark.parametrize(
    ("before", "after", "verdict", "measure"),
    [
        (cell(STALLS), cell([40] * 20), "faster", "total"),
        (cell([80] * 20), cell([20, 20, 20, 20, 1020] * 4), "slower", "total"),
        (cell([40] * 10, 2000), cell([40] * 10, 100), "faster", "total"),
        (cell([3000] + [40] * 9), cell([40] * 10), "unclear", "after_warmup"),
        (cell([], 1000), cell([], 500), "faster", "total"),
        (cell([100] * 20), cell([], 100), "faster", "total"),
        (cell([20] * 128), cell([60] * 8), "unclear", "total"),
        (cell([20] * 128, samples=4), cell([60] * 8, samples=64), "faster", "sample"),
        (cell([40] * 10, samples=4), cell([40] * 30, samples=4), "unclear", "sample"),
        (cell([40] * 10), cell([40] * 30), "unclear", "total"),
        (cell([40] * 20), cell([20] * 10), "faster", "step"),
    ],
)
def test_the_verdict_is_about_the_whole_cell(before, after, verdict, measure):
    comparison = nbprof.compare(before, after)
    assert comparison.verdict == verdict
    assert comparison.to_dict()["judged_by"] == measure


def test_when_the_step_and_the_total_disagree_both_are_given():
    comparison = nbprof.compare(cell([20] * 128), cell([60] * 8))
    assert (comparison.total_ratio, comparison.step_ratio) == pytest.approx((0.1875, 3), rel=0.01)
    assert "total went from 2.56 s to 480 ms; the median step went from 20.0 ms to 60.0 ms" in (
        " ".join(str(comparison).split())
    )


@pytest.mark.parametrize("error", ["ValueError", "KeyboardInterrupt"])
def test_a_run_that_did_not_finish_gets_no_verdict(error, tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.nbprof") for name in "ab"]
    cell([], 1000).save(paths[0])
    cell([], 20, error=error).save(paths[1])
    assert main(["compare", *paths, "--fail-if-slower", "10"]) == 2
    printed = capsys.readouterr()
    assert printed.out.startswith("Unclear: the second run")
    assert "cannot judge" in printed.err


def test_noise_sets_the_drift():
    runs = cell([100] * 10), cell([108] * 10)
    assert [nbprof.compare(*runs, noise).verdict for noise in (None, 2)] == ["unclear", "slower"]
    assert nbprof.compare(cell([100] * 10), cell([150] * 10), noise=60).verdict == "unclear"
    with pytest.raises(nbprof.Error, match="percentage"):
        nbprof.compare(*runs, noise=-1)


def test_pairing_many_edited_lines_compares_each_with_only_a_few(monkeypatch):
    def run(text):
        lines = [LineTimes(SourceLine("a.py", n, text.format(n)), 1, 0) for n in range(500)]
        return SimpleNamespace(lines=lines, cells={})

    candidates, match = [], difflib.get_close_matches
    monkeypatch.setattr(
        difflib, "get_close_matches", lambda *a: candidates.append(len(a[1])) or match(*a)
    )
    changes = line_changes(run("y = f({})"), run("z = f({})"), (1, 1))
    assert [change.before_line for change in changes] == list(range(500))
    assert max(candidates) <= 10
