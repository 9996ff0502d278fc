import difflib
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import nbprof
from nbprof.analysis.comparison.lines import RunLines, line_changes
from nbprof.analysis.comparison.run_tables import LineTimes
from nbprof.cli import main
from nbprof.model.columns import NONE
from nbprof.model.facts import Facts, HostSample
from nbprof.model.markers import BatchSize, StepMark
from nbprof.model.origin import SourceLine
from nbprof.model.trace import DeviceInfo, Provenance
from tests.support.made_up import line_log, small_trace
from tests.support.traces import Job, document, kernel, launch, profile_from, profile_of, read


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
    assert kernels == {"gemm": (1_000_000, 0), "<b>": (0, 500_000)}
    assert "<b><" not in comparison._repr_html_()
    assert any("&lt;b&gt;" in (axis.ticktext or ()) for axis in comparison.plot().select_yaxes())


@pytest.mark.parametrize(("after_us", "verdict"), [(150_000, "unclear"), (500_000, "slower")])
def test_single_timings_need_a_large_change(after_us, verdict):
    before, after = (profile_of(launch(1, 0), kernel("k", 1, 0, us)) for us in (100_000, after_us))
    comparison = nbprof.compare(before, after)
    assert (comparison.verdict, comparison.ratio) == (verdict, after_us / 100_000)


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "verdict", "opening"),
    [
        (603, 305, "faster", "About 2x faster than before, timed once."),
        (609, 323, "faster", "About 1.9x faster than before, timed once."),
        (600, 780, "unclear", "About 1.3x slower than before, timed once, which may be noise."),
        (600, 610, "unclear", "About as fast as before, timed once."),
        (4, 2, "unclear", "About 2x faster than before, but the runs are too short to judge."),
    ],
)
def test_the_ratio_leads_and_then_how_sure_it_is(before_ms, after_ms, verdict, opening):
    comparison = nbprof.compare(cell([], before_ms), cell([], after_ms))
    assert (comparison.verdict, comparison.unit) == (verdict, "cell")
    assert str(comparison).startswith(opening)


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
        (cell([40] * 10, 900, samples=4), cell([40] * 30, 900, samples=4), "unclear", "sample"),
        (cell([40] * 10, 900, samples=4), cell([40] * 10, samples=4), "faster", "sample"),
        (cell([40] * 20), cell([20] * 10), "faster", "step"),
    ],
)
def test_the_verdict_is_about_the_whole_cell(before, after, verdict, measure):
    comparison = nbprof.compare(before, after)
    assert comparison.verdict == verdict
    assert comparison.to_dict()["judged_by"] == measure


@pytest.mark.parametrize(
    ("before", "after", "opening"),
    [
        (
            cell([50] * 10),
            cell([2982] + [2] * 9),
            "when warmed up, but the whole cell is 6x slower.",
        ),
        (
            cell([80] * 20),
            cell([20, 20, 20, 20, 1020] * 4),
            "although the median step is 4x faster.",
        ),
        (cell([500] * 10), cell([982] + [2] * 9), "warmed up, and the whole cell is 5x faster."),
        (cell([3000] + [40] * 9), cell([40] * 10), "but the whole cell is 8.4x faster."),
    ],
)
def test_the_first_sentence_says_both_if_the_steps_and_the_cell_disagree(before, after, opening):
    assert nbprof.compare(before, after)._report.headline.split(" The ")[0].endswith(opening)


def test_the_tables_are_in_the_unit_of_work():
    def run(batch, step_us):
        job, marks = Job(), []
        for _ in range(512 // batch):
            job.run(step_us, name="gemm")
            marks.append(StepMark(int(job.now - 1000) * 1000, samples=batch))
        return job.profile(options=(), step_marks=tuple(marks))

    comparison = nbprof.compare(run(4, 2000), run(64, 6400))
    (row,) = comparison.to_dict()["kernels"]
    assert (comparison.unit, row["before_ns"], row["after_ns"]) == ("sample", 500_000, 100_000)
    assert "time a sample" in str(comparison)


@pytest.mark.parametrize(("elements", "verdict"), [(64, "faster"), (8, "unclear")])
def test_fewer_steps_are_the_same_work_if_the_model_was_given_as_much(elements, verdict):
    def run(steps, step_ms, elements):
        times_ns = (int((step + 0.5) * step_ms * 1e6) for step in range(steps))
        sizes = tuple(BatchSize(ns, "model", 0, elements=elements) for ns in times_ns)
        return cell([step_ms] * steps, batch_sizes=sizes)

    comparison = nbprof.compare(run(128, 20, 4), run(8, 60, elements))
    assert (comparison.verdict, comparison.unit) == (verdict, "cell")
    assert str(comparison).startswith(("5.33x faster", "About 5.3x faster"))


def queued(kernel_us, gap_us=0, **fields):
    """200 kernels, with no steps."""
    starts = [index * (kernel_us + gap_us) for index in range(200)]
    events = [
        e for n, t in enumerate(starts, 1) for e in (launch(n, t), kernel("k", n, t, kernel_us))
    ]
    return profile_from(replace(read(document(events)), **fields))


def test_a_busy_gpus_kernels_are_many_steady_measurements():
    live = {"provenance": Provenance("nbprof")}
    assert nbprof.compare(queued(500, **live), queued(460, **live)).verdict == "faster"
    assert nbprof.compare(queued(500), queued(460)).verdict == "unclear"
    assert nbprof.compare(queued(500), queued(400)).verdict == "faster"
    assert nbprof.compare(queued(500, 150, **live), queued(500, **live)).verdict == "unclear"


def loop(runs_us, **fields):
    """A live run with no steps, in which one line takes these times."""
    ends = np.cumsum(runs_us)
    job = Job()
    with job.inside("aten::mm"):
        job.python(int(ends[-1]))
    runs = [(0, end - us, end, 1) for us, end in zip(runs_us, ends, strict=True)]
    return job.profile(options=(), line_log=line_log(["f(x)"], [NONE], runs), **fields)


@pytest.mark.parametrize(
    ("runs_us", "verdict"),
    [
        ([1250] * 200, "slower"),
        ([1250] * 4 + [245_000], "unclear"),
        ([1000] * 190 + [6000] * 10, "unclear"),
        ([1050] * 200, "unclear"),
    ],
)
def test_repeats_of_a_line_are_many_measurements(runs_us, verdict):
    comparison = nbprof.compare(loop([1000] * 200), loop(runs_us))
    assert comparison.verdict == verdict
    assert comparison.interval[0] < comparison.ratio < comparison.interval[1]


def waited(ms):
    return Facts(host_samples=(HostSample(0, 0, 0, 0), HostSample(1, 0, ms * 10**6, 0)))


def test_long_lines_that_all_shared_their_core_prove_no_gain():
    comparison = nbprof.compare(loop([40_000] * 20, facts=waited(400)), loop([20_000] * 20))
    assert comparison.verdict == "unclear"
    assert "The waits for a CPU core differed: 50% of the time, then 0%" in str(comparison)


def test_a_run_that_waited_for_a_core_may_only_have_been_disturbed():
    disturbed = nbprof.compare(cell([40] * 10), cell([80] * 10, facts=waited(400)))
    assert disturbed.verdict == "unclear"
    assert "waited for a core for 50% of its time" in disturbed._report.headline
    assert nbprof.compare(cell([40] * 10, facts=waited(200)), cell([80] * 10)).verdict == "slower"


@pytest.mark.parametrize(
    ("old", "new", "is_paired"),
    [
        ("plain_tokens = prompt", "cached_tokens = generate(prompt, 16)", False),
        ("loss.backward()", "optimizer.step()", False),
        ("total += loss.item()", "total += loss.detach()", True),
        ("for x in DataLoader(data, 4):", "for x in DataLoader(data, 64, num_workers=2):", True),
    ],
)
def test_an_edited_line_keeps_half_its_words(old, new, is_paired):
    runs = (RunLines([LineTimes(SourceLine("a.py", 1, text), 1, 0)], {}, 1) for text in (old, new))
    assert len(line_changes(*runs)) == (1 if is_paired else 2)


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
        return RunLines(lines, {}, 1)

    candidates, match = [], difflib.get_close_matches
    monkeypatch.setattr(
        difflib, "get_close_matches", lambda *a: candidates.append(len(a[1])) or match(*a)
    )
    changes = line_changes(run("y = f({})"), run("z = f({})"))
    assert [change.before_line for change in changes] == list(range(500))
    assert max(candidates) <= 10
