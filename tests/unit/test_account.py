"""One account of time: it adds up, and a figure is the same wherever it appears."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprof.units import percent
from nbprof.views.timeline.build import build_timeline
from tests.support.reports import details, time_bar
from tests.support.traces import Job, kernel, launch, note_codes, operator, profile_of, span

BUSY = ("compute", "communication", "copy")
times = st.integers(1, 20_000)
host_events = st.builds(
    lambda named, ts, dur, tid, id: span(*named, ts, dur, tid, correlation=id),
    st.sampled_from(
        [
            ("cpu_op", "aten::add"),
            ("cuda_runtime", "cudaLaunchKernel"),
            ("cuda_runtime", "cudaMemcpy"),
            ("cuda_runtime", "cudaStreamSynchronize"),
            ("cuda_runtime", "cuModuleLoad"),
            ("python_function", "a.py(1): f"),
            ("python_function", "a.py(9): g"),
            ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
            ("user_annotation", "Optimizer.step#SGD.step"),
        ]
    ),
    times,
    st.integers(0, 4000),
    st.integers(1, 2),
    st.integers(0, 9),
)
device_events = st.builds(
    lambda named, *rest: kernel(named[1], *rest, cat=named[0]),
    st.sampled_from([("kernel", "k"), ("kernel", "ncclAllReduce"), ("gpu_memcpy", "Memcpy HtoD")]),
    st.integers(0, 9),
    times,
    st.integers(1, 3000),
    st.integers(0, 2),
    st.integers(0, 1),
)
profiles = st.lists(host_events | device_events, max_size=40).map(lambda each: profile_of(*each))


def shares(profile):
    time = profile.to_dict()["breakdown"]
    return {cause: ns / time["window_ns"] for cause, ns in time["ns_by_cause"].items() if ns}


@given(profiles)
def test_the_causes_sum_to_the_window_and_choose_the_bottleneck(profile):
    figures = profile.to_dict()
    assert "fault" not in note_codes(profile)
    if (time := figures["breakdown"]) is None:
        assert figures["bottleneck"] is None
        return
    by_cause = time["ns_by_cause"]
    assert (
        sum(by_cause.values())
        == time["window_ns"]
        == profile._analysis.accounted[0].window.total_ns
    )
    assert min(by_cause.values()) >= 0
    no_loss = ("compute", "tracing", "queued", "other", "unknown")
    loss = max(ns for cause, ns in by_cause.items() if cause not in no_loss)
    leading = loss if 5 * loss >= time["window_ns"] else max(by_cause.values())
    assert by_cause[figures["bottleneck"]] == leading


@given(profiles)
def test_the_headline_and_the_bar_give_the_accounts_figures(profile):
    figures, report = profile.to_dict(), profile._report
    if (time := figures["breakdown"]) is None:
        assert not time_bar(profile).parts
        return
    by_cause, window_ns = time["ns_by_cause"], time["window_ns"]
    parts_ns = sorted(round(part.share * window_ns) for part in time_bar(profile).parts)
    assert sum(parts_ns) == window_ns
    for share in filter(None, (finding["share"] for finding in figures["findings"])):
        assert round(share * window_ns) in parts_ns
    if idle := re.search(r"was idle for (\S+) of", report.headline):
        assert idle[1] == percent(window_ns - sum(by_cause[c] for c in BUSY), window_ns)
    if not figures["findings"]:
        assert parts_ns == sorted(filter(None, by_cause.values()))
        named = [part.percent for part in time_bar(profile).parts if part.is_named]
        assert percent(by_cause[figures["bottleneck"]], window_ns) in named


@given(profiles)
def test_the_devices_the_lines_and_the_timeline_read_the_same_account(profile):
    analysis = profile._analysis
    (process,) = analysis.processes
    idle_ns = {row.index: row.idle_ns for row in analysis.devices}
    for row in analysis.devices:
        assert row.busy_ns == process.devices[row.index].busy.total_ns
    judged_ns = sum(idle_ns[index] for index in process.accounted_devices)
    lanes = [lane for lane in build_timeline(analysis).lanes if lane.title.endswith(" idle")]
    assert (
        sum(int((row.end_ns - row.start_ns).sum()) for lane in lanes for row in lane.rows)
        == judged_ns
    )
    assert sum(line.idle_ns for line in analysis.lines) * process.device_count <= judged_ns


@given(profiles, st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_the_ranges_of_a_profile_add_up_to_it(profile, cuts):
    edges_ns = [round(share * profile.to_dict()["wall_ns"]) for share in (0, *sorted(cuts), 1)]
    parts = [profile.between(*pair) for pair in pairwise(edges_ns)]
    assert all(map(str, parts))
    assert all(part._repr_html_() for part in parts[:1])
    for whole in profile.to_dict()["devices"]:
        rows = [
            d for part in parts for d in part.to_dict()["devices"] if d["index"] == whole["index"]
        ]
        summed = {c: sum(row["idle_by_cause"][c] for row in rows) for c in whole["idle_by_cause"]}
        assert summed == whole["idle_by_cause"]


def test_busy_time_is_compute_then_communication_then_copies():
    profile = profile_of(
        kernel("gemm", 1, 100, 100),
        kernel("void cross_device_reduce_1stage<half>(RankData*)", 2, 150, 250, stream=8),
        kernel("Memcpy DtoD", 3, 100, 1000, stream=9, cat="gpu_memcpy"),
    )
    assert shares(profile) == {"compute": 0.1, "communication": 0.2, "copy": 0.7}


def test_a_blocking_copy_is_not_a_sync():
    job = Job()
    job.run(1)
    job.call("cudaMemcpyFromSymbol", 900)
    job.run(1)
    assert shares(job.profile())["host_copy"] > 0.9


@pytest.mark.parametrize(("slow_call", "cause"), [(0, "cold_start"), (1, "launch")])
def test_only_a_kernels_first_slow_launch_is_a_cold_start(slow_call, cause):
    events = []
    for call in range(2):
        launch_us = 5000 if call == slow_call else 5
        events += [launch(call, 1 + call * 5010 * (not slow_call) + 10 * call, dur=launch_us)]
        events += [kernel("k", call, events[-1]["ts"] + launch_us, 2)]
    assert profile_of(*events).to_dict()["bottleneck"] == cause


def test_a_wait_behind_work_from_before_the_file_is_not_idle_time():
    profile = profile_of(launch(1, 1), kernel("k", 1, 8000, 10_000))
    assert shares(profile) == {"compute": 1}


def test_operators_on_another_thread_are_not_python():
    events = [operator("aten::add", 1, 10), launch(1, 2), kernel("k", 1, 5, 5)]
    events += [operator("aten::add", 90_000, 10), launch(2, 90_002), kernel("k", 2, 90_005, 5)]
    profile = profile_of(*events, operator("aten::sort", 20, 89_000, tid=2))
    assert [finding.rule for finding in profile.findings] == ["cpu-operator"]


def test_the_window_is_the_steady_steps_and_the_headline_starts_with_what_it_misses():
    job = Job()
    for index in job.steps(6):
        if index == 0:
            job.run(1)
            with job.range("f (dynamo_timed)"):
                job.python(900_000)
        job.run(10_000)
    profile = job.profile()
    assert profile.to_dict()["breakdown"]["window_ns"] == 50_000_000
    assert str(profile).startswith(
        "Most of the time (910 ms of 960 ms) was spent in set-up and warm-up, mostly compiling.\n"
        "10.0 ms a step"
    )
    assert "In the 5 steady steps, the GPU spent 100% of each step" in details(profile)


def test_a_few_lost_records_qualify_the_headline():
    job = Job()
    for index in job.steps(20):
        job.load(5000)
        job.run(1000)
        job.item()
        if index == 10:
            job.events.append(launch(999, job.now))
    profile = job.profile()
    headline, warning, *_ = " ".join(str(profile).split()).split("!")
    assert "mostly waiting for the DataLoader" in headline
    assert "idle time is an upper bound" in warning
    assert "1 of 21 launches left no record" in details(profile)


def test_with_no_records_gpu_figures_are_null():
    profile = profile_of(operator("aten::mm", 1, 30), launch(1, 5))
    figures = profile.to_dict()
    assert [figures["breakdown"], figures["bottleneck"], figures["operators"][0]["gpu_ns"]] == [
        None
    ] * 3
    assert profile.operators.self_gpu_ns.isna().all()


def test_each_window_has_its_own_figures_and_shares_the_rest():
    job = Job()
    job.run(1000)
    job.wait()
    job.python(3000)
    job.run(1000)
    (process,) = job.profile()._analysis.processes
    before = process.breakdown.window_ns, int(process.in_window.sum())
    late = process.with_window(process.window.after(2_000_000))
    assert late.breakdown.window_ns == late.window.total_ns < before[0]
    assert late.in_window.sum() < before[1]
    assert (process.breakdown.window_ns, process.in_window.sum()) == before
    assert late.lines is process.lines  # Though neither had computed them when they parted.
