import json
from collections import Counter

import numpy as np
import pytest

import nbprof
from nbprof.cli import main
from nbprof.model.trace import DeviceInfo
from tests.support.traces import Job, document, kernel, launch, profile_of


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
    assert "&lt;b&gt;" in comparison.plot().layout.yaxis2.ticktext


@pytest.mark.parametrize(("after_us", "verdict"), [(150_000, "unclear"), (500_000, "slower")])
def test_single_timings_need_a_large_change(after_us, verdict):
    before, after = (profile_of(launch(1, 0), kernel("k", 1, 0, us)) for us in (100_000, after_us))
    comparison = nbprof.compare(before, after)
    assert (comparison.verdict, comparison.ratio) == (verdict, after_us / 100_000)


def test_nothing_to_compare():
    comparison = nbprof.compare(profile_of(), profile_of())
    assert (comparison.verdict, comparison.ratio, comparison.interval) == ("unclear", None, None)
    assert str(comparison).startswith("Unclear")
    with pytest.raises(nbprof.Error, match="not a str"):
        nbprof.compare(profile_of(), "trace.json")


def test_different_conditions_are_pointed_out():
    job = job_of([1000] * 5)
    other = job.profile(devices={0: DeviceInfo("H")}, options=("--stack",))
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
