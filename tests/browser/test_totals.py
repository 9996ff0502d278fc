"""The figures of a range and of a step, which must equal the tables' or say that they cannot."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import nbprof
from nbprof.model.columns import NONE
from nbprof.units import duration
from nbprof.views.render.html import render_html
from nbprof.views.render.interactive import with_data, with_script
from nbprof.views.report.targets import key_of, line_key
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.coarsen import coarsened
from nbprof.views.timeline.codec import encode
from nbprof.views.timeline.parts import CounterLane, Readings
from tests.support.browser import Timeline
from tests.support.made_up import line_log, small_profile, small_trace
from tests.support.ranks import rank_documents
from tests.support.traces import Job, kernel, profile_from, profile_of, read, trace_of

pytestmark = pytest.mark.browser

MODEL = """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128))
optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.ones(128, 128)
def batches():
    for _ in range(6):
        yield x + 1
def countdown(n):
    return countdown(n - 1) if n else leaf()
def leaf():
    return x.sum()
"""
LOOP = """
%%gpuprofile --quiet --save p.nbprof
for batch in batches():
    with torch.autocast("cpu"):
        loss = sum(model(part).float().sum() for part in batch.chunk(4))
    loss.backward()
    countdown(20)
    optimizer.step()
"""
NAMED_TOTALS = """({ scene }) => scene.totals.flatMap(({ labels }) => labels)
    .filter(({ label }) => label.keys.length)
    .map(({ label, count, totalNs }) => [label.keys[0], count ?? 0, totalNs])"""
TIMES = "\N{MULTIPLICATION SIGN}"
BUSY = "({ scene }) => Object.fromEntries(scene.totals.map((each) => [each.group, each.busyNs]))"


def added_up(rows):
    counts, times_ns = Counter(), Counter()
    for key, count, time_ns in rows:
        counts[key] += count
        times_ns[key] += time_ns
    return +counts, +times_ns


def assert_equals_between(timeline, profile):
    part = profile.between(*timeline.selection)._analysis
    idle = [each.idle_by_cause for each in part.devices] or [
        process.breakdown_of(part.traced).idle_by_cause for process in part.processes
    ]
    tables = [
        *((line_key(row), row.hits, row.cpu_ns) for row in part.lines),
        *((key_of("operator", row.name), row.count, row.cpu_ns) for row in part.operators),
        *((key_of("module", row.name), row.count, row.cpu_ns) for row in part.modules),
        *((key_of("kernel", row.name), row.count, row.total_ns) for row in part.kernels),
        *((key_of("idle", cause), 0, ns) for each in idle for cause, ns in each.items()),
    ]
    assert added_up(timeline.ask(NAMED_TOTALS)) == added_up(tables)
    busy_ns = timeline.ask(BUSY)
    for device in part.devices:
        rank = f"Rank {device.rank} · " if part.is_job else ""
        assert busy_ns[f"{rank}GPU {device.index}"] == device.busy_ns


def select_edges_and_compare(timeline, profile):
    """Try the whole, and ranges that begin and end just where slices do."""
    events = profile._analysis.processes[0].events
    edges_ns = np.concatenate([events.start_ns, events.end_ns])
    ranges = np.sort(np.random.default_rng(0).choice(edges_ns, (10, 2)))
    for start_ns, end_ns in [(0, profile._analysis.wall_ns), *ranges]:
        timeline.select(start_ns, end_ns)
        assert_equals_between(timeline, profile)


def lagging_job():
    """The host queues all three steps before the GPU has finished the first."""
    job = Job()
    for step in job.steps(3):
        for _ in range(40):
            job.run(100 * (step + 1), name=f"kernel_{step}")
    job.wait()
    return job.profile()


@pytest.fixture
def show_timeline(open_page):
    def open_one(profile, timeline):
        page = open_page()
        page.set_content(with_script(with_data(render_html(profile._report), encode(timeline))))
        return Timeline(page)

    return open_one


def test_a_dragged_range_equals_between_under_autocast_and_with_a_generator(
    show, new_kernel, tmp_path
):
    notebook = new_kernel(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    notebook.run(MODEL)
    notebook.run(LOOP)
    profile = nbprof.load(tmp_path / "p.nbprof")
    events = trace_of(profile).events
    linear = events.name == trace_of(profile).strings.index("aten::linear")
    operators = profile.operators.set_index("name")
    assert events.duration_ns[linear].sum() > operators.cpu_ns["aten::linear"]  # It calls itself.

    timeline = show(profile)
    steps = profile.steps
    timeline.ask(
        "({ scene }, range) => scene.move((view) => view.show(range))",
        [int(steps.start_ns[2]), int(steps.start_ns[5])],
    )
    timeline.drag(0.1, 0.9)
    assert_equals_between(timeline, profile)
    lines = profile.between(*timeline.selection).lines
    (line,) = lines[lines.source.str.contains("loss = sum")].itertuples()
    name = timeline.details.locator(".group .name", has_text="loss = sum")
    runs, time = (name.locator(f"xpath=following-sibling::*[{n}]") for n in (1, 2))
    expect(runs).to_have_text(re.compile(f"^(≥ )?{line.hits}{TIMES}$"))
    expect(time).to_have_text(duration(line.cpu_ns))
    select_edges_and_compare(timeline, profile)


def test_a_jobs_ranges_equal_between_though_a_rank_was_traced_for_less(show):
    documents = rank_documents(2, steps=4)[0], rank_documents(2, steps=6)[1]
    job = nbprof.merge([profile_from(read(each)) for each in documents])
    assert job._analysis.devices[0].idle_by_cause["unknown"] > 10**7
    select_edges_and_compare(show(job), job)


def test_a_folded_rank_adds_up_the_streams_that_it_does_not_show(show):
    events = [kernel("k", i, 20 * i, 10, stream=i) for i in range(5)]
    timeline = show(nbprof.merge([profile_of(*events) for _ in range(3)]))
    timeline.select(0, 90_000)
    assert timeline.ask(BUSY) == {f"Rank {rank} · GPU 0": 50_000 for rank in range(3)}


def test_lines_with_runs_that_have_no_slice_give_lower_bounds(show):
    log = line_log(["hot()", "cold()"], [NONE, NONE], [(0, 0, 300, 1), (1, 600, 800, 1)])
    stacks = replace(log.stacks, folded_ns=np.array([300_000, 0]), folded_hits=np.array([9, 0]))
    timeline = show(profile_from(replace(small_trace(), line_log=replace(log, stacks=stacks))))
    timeline.select(0, 900_000)
    cells = timeline.details.locator(".group", has_text="Your code").locator("> *")
    expect(cells).to_contain_text(["≥ 500 µs", "hot()", f"≥ 1{TIMES}", "≥ 300 µs", "cold()"])
    expect(cells.nth(6)).to_have_text(f"1{TIMES}")


def test_merged_slices_give_lower_bounds_and_no_totals_by_name(show_timeline):
    job = Job()
    for _ in range(200):
        job.run(30, "aten::mm", "longer")
        job.run(20, "aten::mm", "shorter")
    job.run(10_000, "aten::sort", "long")
    profile = job.profile()
    timeline = show_timeline(profile, coarsened(build_timeline(profile._analysis), 100))
    gpu = timeline.details.locator(".group", has_text="GPU 0")
    timeline.select(1_000_001, 9_000_001)
    expect(gpu).to_have_text(re.compile(f"^GPU 0≥ [^{TIMES}]*No totals by name"))
    (device,) = profile.between(*timeline.selection)._analysis.devices
    assert 0.8 * device.busy_ns < timeline.ask(BUSY)["GPU 0"] <= device.busy_ns
    timeline.plot.press("g")
    expect(timeline.frames).to_have_text([re.compile("^All · ≥ "), re.compile("^aten::mm · ≥ ")])

    timeline.select(15_000_000, 20_000_000)  # Nothing is merged here.
    assert_equals_between(timeline, profile)
    expect(timeline.frames.first).to_have_text("All · 5.00 ms (100%)")


def test_the_flame_graph_says_when_a_large_job_lacks_its_host_lanes(show):
    timeline = show(nbprof.merge([small_profile() for _ in range(17)]))
    timeline.select(0, 500_000)
    timeline.plot.press("g")
    expect(timeline.frames.first).to_have_text("All · 5.10 ms (100%)")
    timeline.node.get_by_role("button", name="on the CPU side").click()
    expect(timeline.frames.first).to_have_text("All · ≥ 8.00 ms")


def test_a_step_is_the_work_that_it_launched(show):
    profile = lagging_job()
    timeline, step = show(profile), profile._analysis.steps[1]
    timeline.plot.press("g")
    timeline.click("Step 1")
    expect(timeline.node.locator(".caption")).to_contain_text("GPU time of Step 1")
    expect(timeline.frames).to_have_text(
        [f"{name} · 8.00 ms (100%)" for name in ("All", "aten::add", "kernel_1")]
    )
    expect(timeline.details).to_contain_text("8.00 ms of GPU work")
    expect(timeline.found).to_have_text(
        "1 of 121"
    )  # Itself, and 40 kernels, launches and operators.

    timeline.plot.press("m")
    assert timeline.selection == [step.done_ns - step.elapsed_ns, step.done_ns]
    assert list(profile.between(*timeline.selection).kernels.name) == ["kernel_1"]
    timeline.node.get_by_role("button", name="on the CPU side").click()
    expect(timeline.frames.nth(1)).to_contain_text("aten::add · 1.08 ms")
    timeline.plot.press("Escape")
    expect(timeline.node.locator(".caption")).to_contain_text("of the whole run")


def test_a_ranks_step_leaves_out_the_other_ranks(show):
    job = nbprof.merge([profile_from(read(each)) for each in rank_documents(2, steps=4)])
    timeline = show(job)
    timeline.plot.press("g")
    timeline.click("Step 2")
    expect(timeline.node.locator(".caption")).to_contain_text("of Rank 0 · Step 2")
    gpu_ns = job._analysis.processes[0].steps[2].gpu_ns
    expect(timeline.frames.first).to_have_text(f"All · {duration(gpu_ns)} (100%)")


def test_a_frame_that_is_in_several_places_has_a_total(show):
    job = Job()
    for operator, us in (("aten::mm", 300), ("aten::bmm", 200)):
        job.run(us, operator, "gemm")
    timeline = show(job.profile())
    timeline.plot.press("g")
    timeline.frames.filter(has_text="gemm · 300 µs").click()
    expect(timeline.node.locator(".caption")).to_contain_text("gemm has 500 µs in all, in 2 places")


@pytest.mark.parametrize("most_slices", [10**6, 100], ids=["whole", "merged"])
def test_many_tiny_gaps_do_not_make_the_idle_lane_a_band(show_timeline, most_slices):
    profile = profile_of(*(kernel("k", i, 1000 * i, 999) for i in range(3000)))
    timeline = show_timeline(profile, coarsened(build_timeline(profile._analysis), most_slices))
    opacities = [timeline.pixel(0.51 + i / 1000, "unknown")[3] for i in range(10)]
    assert 0 < np.mean(opacities) < 25


def test_a_lone_short_slice_shows(show):
    timeline = show(profile_of(*(kernel("k", i, 10**6 * i, 1) for i in range(3))))
    width = timeline.plot.bounding_box()["width"]
    assert max(timeline.pixel(0.5 + x / width, "k")[3] for x in (-1, 0, 1)) > 90


@pytest.mark.parametrize("most_slices", [10**6, 50], ids=["whole", "merged"])
def test_a_counter_shows_what_was_freed_between_its_peaks(show_timeline, most_slices):
    profile, start_ns = small_profile(), np.arange(0, 10**6, 100)
    readings = Readings.of(start_ns, start_ns + 100, 2**30 * (np.arange(len(start_ns)) % 2))
    lane = CounterLane("Allocated", readings, "bytes", "#009e73", 2**30)
    whole = replace(build_timeline(profile._analysis), lanes=(lane,))
    timeline = show_timeline(profile, coarsened(whole, most_slices))
    timeline.plot.hover(position={"x": 333, "y": 15})
    expect(timeline.node.locator(".tooltip")).to_have_text("Allocated 0 B to 1.00 GiB")
    read_alpha = "canvas => canvas.getContext('2d').getImageData(333, 15, 1, 1).data[3]"
    assert 0 < timeline.plot.evaluate(read_alpha) < 40
