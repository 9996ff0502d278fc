"""The timeline's data, and the output that carries it."""

import base64
import json
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import nbprof
from nbprof.model.columns import NONE
from nbprof.views.render.assets import script
from nbprof.views.render.interactive import MOST_OUTPUT_BYTES
from nbprof.views.render.page import render_page
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.coarsen import coarsened
from nbprof.views.timeline.codec import serialise
from nbprof.views.timeline.parts import (
    Category,
    CounterLane,
    Label,
    Mark,
    Readings,
    SliceLane,
    Slices,
)
from nbprof.views.timeline.rows import stacked
from tests.support.made_up import large_profile, line_log, small_profile, small_trace
from tests.support.ranks import rank_documents
from tests.support.reports import finding_cards
from tests.support.timelines import flame_paths, lit, rows_of
from tests.support.traces import (
    Job,
    changed,
    document,
    kernel,
    launch,
    operator,
    profile_from,
    profile_of,
    read,
    samples_of,
    span,
    trace_of,
)

FIXTURE = Path(__file__).parents[2] / "labextension/test/fixture/timeline.bin"

spans = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40)), min_size=1, max_size=60)


def slices_of(spans):
    start, length = np.array(spans).T
    return Slices.of(start, start + length, np.arange(len(spans)))


def header_of(html):
    data = zlib.decompress(base64.b64decode(re.search('data-nbprof-data="([^"]*)', html)[1]))
    return json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")])


def lanes_of(trace):
    timeline = build_timeline(profile_from(trace)._analysis)
    return {lane.title: lane for lane in timeline.lanes}, timeline


def test_the_encoder_writes_what_the_decoder_is_tested_on():
    """After a change of format, run this once with NBPROF_UPDATE_FIXTURE=1."""
    timeline = build_timeline(small_profile()._analysis)
    lanes = tuple(lane for lane in timeline.lanes if lane.group in ("Your code", "Host", "GPU 0"))
    label = len(timeline.labels)
    merged = Slices.of([0], [1000], [label], merged=np.array([3]), gaps_ns=np.array([250]))
    readings = Readings(
        np.array([0, 2**40]), np.array([10, 2**40 + 1]), np.array([5, 2**45]), np.array([3, 2**45])
    )
    lanes += (
        SliceLane("Merged", (merged,)),
        CounterLane("Memory", readings, "bytes", "#000000", 2**45, mark=Mark(2**40, 2**45, "peak")),
    )
    labels = [*timeline.labels, Label(Category("Idle", "#ffffff"), "µ 😀")]
    data = serialise(replace(timeline, lanes=lanes, labels=labels))
    if os.environ.get("NBPROF_UPDATE_FIXTURE"):
        FIXTURE.write_bytes(zlib.compress(data))
    assert zlib.decompress(FIXTURE.read_bytes()) == data


@given(spans)
def test_no_slice_hides_another(spans):
    rows = stacked(slices_of(spans))
    assert sorted(np.concatenate([row.label for row in rows])) == list(range(len(spans)))
    assert all((row.start_ns[1:] >= row.end_ns[:-1]).all() for row in rows)


def test_calls_nest_and_a_chain_of_overlaps_takes_two_rows():
    nested = stacked(slices_of([(0, 100), (0, 50), (10, 5), (50, 50), (100, 5)]))
    assert [row.label.tolist() for row in nested] == [[0, 4], [1, 3], [2]]
    chain = stacked(slices_of([(10 * i, 12) for i in range(6)]))
    assert [row.label.tolist() for row in chain] == [[0, 2, 4], [1, 3, 5]]


@given(spans, st.integers(1, 40))
def test_coarsening_keeps_counts_and_busy_time(spans, most):
    lane = SliceLane("", stacked(slices_of(spans)))
    whole = replace(build_timeline(small_profile()._analysis), wall_ns=240, lanes=(lane,))
    (coarse,) = coarsened(whole, most).lanes
    assert len(coarse) <= max(most, len(lane.rows))
    for before, after in zip(lane.rows, coarse.rows, strict=True):
        assert after.merged.sum() == len(before)
        busy_ns = after.end_ns - after.start_ns - after.gaps_ns
        assert busy_ns.sum() == (before.end_ns - before.start_ns).sum()
        assert max(spans[i][1] for i in after.label) == max(spans[i][1] for i in before.label)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=40))
def test_merged_work_goes_to_the_deepest_frame_that_holds_all_of_it(calls):
    job = Job()
    for operator_number, kernel_number in calls:
        job.run(10, f"aten::op{operator_number}", f"kernel{kernel_number}")
    whole = build_timeline(job.profile()._analysis)
    fine, coarse = (
        next(row for lane, row in rows_of(each) if lane.on_gpu)
        for each in (whole, coarsened(whole, 16))
    )

    def path(frame):
        return set() if frame == NONE else {frame, *path(whole.frames.parent[frame])}

    groups = np.split(fine.frame, np.cumsum(coarse.merged)[:-1])
    assert coarse.frame.tolist() == [max(set.intersection(*map(path, g))) for g in groups]


def test_a_line_lasts_through_its_calls_and_each_hit_is_a_slice():
    runs = [(0, 0, 10, 1), (1, 10, 20, 1), (1, 20, 30, 1), (0, 30, 40, 0), (0, 40, 50, 1)]
    lanes, _ = lanes_of(replace(small_trace(), line_log=line_log(["f()", "g"], [NONE, 0], runs)))
    ends = [(row.end_ns // 1000).tolist() for row in lanes["Your code"].rows]
    assert ends == [[40, 50], [20, 30]]


def test_deep_recursion_takes_few_rows_and_keeps_each_hit_and_the_lines_that_it_calls():
    depth = 100
    runs = [(stack, stack, stack + 1, 1) for stack in range(depth + 1)]
    log = line_log(["f(n - 1)"] * depth + ["leaf()"], range(NONE, depth), runs)
    line = np.array([0] * depth + [depth])
    trace = replace(small_trace(), line_log=replace(log, stacks=replace(log.stacks, line=line)))
    rows = lanes_of(trace)[0]["Your code"].rows
    assert len(rows) == 13
    slices = Slices.concatenate(rows)
    totals = [
        (own.counted.sum(), (own.timed * (own.end_ns - own.start_ns)).sum())
        for own in (slices.take(slices.label == label) for label in np.unique(slices.label))
    ]
    assert totals == [(row.hits, row.cpu_ns) for row in profile_from(trace)._analysis.lines]


def test_counters_have_gaps_where_samples_failed_or_came_late():
    seconds, watts = [0, 1, 2, 3, 4, 20, 21], [1, 2, np.nan, 4, 5, 6, 7]
    samples = samples_of(seconds, power_watts=np.array(watts))
    lanes, _ = lanes_of(changed(small_trace(), samples=samples, wall_ns=21 * 10**9))
    readings = lanes["Power"].readings
    assert (readings.start_ns // 10**9).tolist() == [0, 1, 3, 4, 20, 21]
    assert (readings.end_ns // 10**9).tolist() == [1, 2, 4, 5, 21, 21]
    assert "Utilisation" not in lanes


def test_the_idle_lane_holds_all_idle_time_with_its_lines():
    lanes, timeline = lanes_of(small_trace())
    (row,) = lanes["GPU idle"].rows
    assert (row.end_ns - row.start_ns).sum() == 500_000
    (line,) = timeline.origins[row.origin[0]]
    assert timeline.labels[line].name == "y = model(x)"


def test_the_flame_graph_goes_from_lines_to_kernels():
    _, timeline = lanes_of(small_trace())
    assert (
        flame_paths(timeline, "gpu_ns")["y = model(x)", "Linear_0", "aten::mm", "gemm"] == 300_000
    )
    host = flame_paths(timeline, "host_ns")
    assert (host["y = model(x)",], host["y = model(x)", "Linear_0"]) == (350_000, 300_000)


def with_a_step_and_a_range():
    """The step is filed as an operator, as in old traces. Both have a called line in the middle."""
    events = [
        operator("ProfilerStep#1", 0, 1000),
        operator("aten::mm", 20, 100),
        launch(1, 50),
        kernel("gemm", 1, 200, 300),
        span("user_annotation", "batch", 300, 400),
    ]
    runs = [(0, 0, 200, 1), (1, 200, 450, 1), (2, 450, 550, 1), (1, 550, 900, 0)]
    log = line_log(["y = f(x)", "x = load()", "sleep(1)"], [NONE, NONE, 1], runs)
    return lanes_of(replace(read(document(events)), line_log=log))


def test_a_step_is_no_frame_of_the_flame_graph():
    _, timeline = with_a_step_and_a_range()
    assert flame_paths(timeline, "gpu_ns") == {("y = f(x)", "aten::mm", "gemm"): 300_000}
    assert flame_paths(timeline, "host_ns")["x = load()",] == 700_000


def test_a_range_belongs_to_the_line_that_holds_all_of_it():
    lanes, timeline = with_a_step_and_a_range()
    for lane, lines in (("Annotations", ["x = load()"]), ("Host", ["Step"])):
        origin = timeline.origins[lanes[lane].rows[0].origin[0]]
        assert [timeline.labels[label].name for label in origin] == lines


def test_a_call_that_runs_lines_on_another_thread_lies_above_them():
    """As a backward node does, when checkpointing repeats a forward pass."""
    events = [
        operator("aten::ones", 0, 10),
        operator("ReluBackward0", 100, 800, tid=2),
        operator("aten::mm", 450, 100, tid=2),
        launch(1, 500, tid=2),
        kernel("gemm", 1, 600, 300),
    ]
    trace = read(document(events))
    lanes = [[lane.id for lane in trace.lanes].index(thread) for thread in "12"]
    log = line_log(["g = grad(y)", "x @ w"], [NONE, NONE], [(0, 0, 1000, 1), (1, 400, 600, 1)])
    log = replace(log, runs=replace(log.runs, lane=np.array(lanes)), main_lane=lanes[0])
    _, timeline = lanes_of(replace(trace, line_log=log))
    path = "g = grad(y)", "ReluBackward0", "x @ w", "aten::mm", "gemm"
    assert flame_paths(timeline, "gpu_ns") == {path: 300_000}


def test_a_reduced_timeline_keeps_the_flame_graphs_total():
    profile = profile_of(*(kernel(f"k{i}", i, 10 * i, 1 + i % 7) for i in range(2000)))
    data = serialise(coarsened(build_timeline(profile._analysis), 200))
    header_bytes = int.from_bytes(data[:4], "little")
    frames = json.loads(data[4 : 4 + header_bytes])["frames"]
    (offset, width, lowest), count = frames["gpuNs"], frames["length"]
    planes = np.frombuffer(data, np.uint8, width * count, 4 + header_bytes + offset)
    assert count < 2000
    total_ns = (planes.reshape(width, count).T @ 256 ** np.arange(width) + lowest).sum()
    assert total_ns == profile._analysis.gpu_ns


def test_a_finding_lights_up_the_kernels_that_it_counts():
    job = Job()
    for _ in job.steps(20):
        for _ in range(3):
            job.run(2000, "aten::mm", "ampere_sgemm_128x64_nn")
            job.run(100)
        job.wait()
    profile = job.profile()
    (view,) = finding_cards(profile)
    assert view.message.startswith("For these 60 products")
    assert lit(build_timeline(profile._analysis), view.target)[0] == {"Kernel": 60}


def test_each_stream_has_its_own_busy_share_and_gloo_has_totals():
    events = [kernel("a", 1, 0, 20, stream=7), kernel("b", 2, 400, 600, stream=9)]
    events.append(span("user_annotation", "gloo:all_reduce", 100, 100))
    lanes = build_timeline(profile_of(*events)._analysis).lanes
    captions = [lane.caption for lane in lanes if lane.group == "GPU 0"]
    assert captions == ["stream 9 · 60% busy", "stream 7 · 2% busy"]
    assert [len(lane) for lane in lanes if lane.group == "Collectives"] == [1]


def test_a_jobs_flame_graph_adds_up_the_ranks():
    job = nbprof.merge([profile_from(read(each)) for each in rank_documents(3, steps=4)])
    paths = flame_paths(build_timeline(job._analysis), "gpu_ns")
    assert len(paths) == 2
    assert paths.total() == job._analysis.gpu_ns


def test_lost_gpu_records_are_not_drawn_as_idle():
    lanes, _ = lanes_of(trace_of(profile_of(operator("aten::mm", 0, 10), launch(1, 2))))
    assert (lanes["GPU"].incomplete, lanes["GPU"].caption) == (True, "not captured")


def test_a_large_output_is_coarsened_to_fit_and_the_page_is_not():
    profile = large_profile()
    output = profile._repr_html_()
    assert MOST_OUTPUT_BYTES / 2 < len(output.encode()) < MOST_OUTPUT_BYTES * 1.01
    assert header_of(output)["resolutionNs"] > 0
    page = header_of(render_page(profile._analysis))
    assert page["resolutionNs"] == 0
    assert page["lanes"][0]["rows"][0]["length"] == 200_000


def test_many_long_names_fit_too():
    random = np.random.default_rng(0)
    profile = profile_of(*(kernel(random.bytes(1000).hex(), i, i, 1) for i in range(2000)))
    assert len(profile._repr_html_().encode()) < MOST_OUTPUT_BYTES * 1.01


def test_tables_are_cut_short_before_the_limit_is_passed():
    names = (f"k{i}" + '"' * 6000 for i in range(15))  # Escaping makes each five times as long.
    output = profile_of(*(kernel(name, i, i, 1) for i, name in enumerate(names)))._repr_html_()
    assert len(output.encode()) < MOST_OUTPUT_BYTES * 1.01


def test_the_script_cannot_end_its_own_tag():
    assert not re.search("</script|<!--", script("output"), re.IGNORECASE)
