import re

import pytest

import nbprof
from nbprof.model.columns import sum_by
from nbprof.model.events import Kind
from nbprof.views.render.interactive import MOST_OUTPUT_BYTES
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.parts import SliceLane, Slices
from tests.support.reports import finding_cards, tables
from tests.support.timelines import flame_paths, gpu_ns, lit, rows_of
from tests.support.traces import trace_of
from tests.traces.conftest import recordings

pytestmark = pytest.mark.traces


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_all_device_work_is_drawn_and_no_folder_is_named(path, reference):
    profile = nbprof.load(path)
    timeline, events = build_timeline(profile._analysis), trace_of(profile).events
    lanes = [lane for lane in timeline.lanes if isinstance(lane, SliceLane)]
    on_gpu = [row for lane in lanes if re.fullmatch(r"GPU \d+", lane.group) for row in lane.rows]
    assert sum(map(len, on_gpu)) == (events.kind >= Kind.KERNEL).sum()
    assert all((r.start_ns[1:] >= r.end_ns[:-1]).all() for lane in lanes for r in lane.rows)
    names = "\n".join(f"{label.name} {label.detail}" for label in timeline.labels)
    assert not re.findall(r"(?m)^/.*|.*(?:/home/|/Users/|/root/|site-packages).*", names)
    assert len(profile._repr_html_().encode()) < MOST_OUTPUT_BYTES * 1.01
    assert flame_paths(timeline, "gpu_ns").total() == profile._analysis.gpu_ns


@pytest.mark.parametrize(
    "name",
    [
        "a100-moe-stack-memory-shapes.json.gz",
        "kineto-2021-resnet50-v100.json.gz",
        "rtx4090-llama-two-ranks",
    ],
)
def test_a_click_lights_up_what_is_counted(folder, name):
    profile = nbprof.load(folder / name)
    analysis = profile._analysis
    timeline, checked = build_timeline(analysis), 0
    counting = {
        "Kernels": ["GPU"],
        "Operators": ["own GPU"],
        "Operators by input shape": ["own GPU"],
        "Modules": ["GPU", "backward"],
        "Modules by class": ["GPU", "backward"],
        "Collectives": ["total"],
    }
    for table in tables(profile):
        columns = counting.get(table.title.removesuffix(", all ranks"), ())
        for row in table.rows[:3] if columns else ():
            counted_ns = sum(row.figures[table.columns.index(each)].value for each in columns)
            assert gpu_ns(lit(timeline, row.target)[1]) == counted_ns, (table.title, row.label)
            checked += 1
    assert checked >= 8
    for view, problem in zip(finding_cards(profile), analysis.diagnosis.problems, strict=True):
        cost, times_ns = problem.measured.cost, lit(timeline, view.target)[1]
        idle_ns = sum(ns for cause, ns in cost.ns_by_cause.items() if not cause.is_busy)
        if cost.extent is None:  # It counts no time, and lights up a range.
            continue
        assert times_ns["Idle"] == idle_ns, view.title
        # A kernel is lit whole, though another may overlap it.
        assert gpu_ns(times_ns) == pytest.approx(cost.ns - idle_ns, rel=0.05), view.title


def test_a_checkpointed_module_is_one_frame_and_a_lagging_step_keeps_its_kernels(folder):
    analysis = nbprof.load(folder / "mi300x-resnet-rccl.json.gz")._analysis
    timeline = build_timeline(analysis)
    paths = flame_paths(timeline, "gpu_ns")
    assert len({path[: path.index("ResNet_0")] for path in paths if "ResNet_0" in path}) == 1
    (module,) = [row for row in analysis.modules if row.name.endswith("ResNet_0")]
    drawn_ns = sum(ns for path, ns in paths.items() if "ResNet_0" in path)
    assert drawn_ns == module.gpu_ns + module.backward_gpu_ns
    work = Slices.concatenate([row for lane, row in rows_of(timeline) if lane.on_gpu])
    by_step = sum_by(work.step, work.end_ns - work.start_ns, len(analysis.steps))
    assert by_step.tolist() == [step.gpu_ns for step in analysis.steps]


def test_the_flame_graph_of_an_old_trace_agrees_with_its_lines(folder):
    profile = nbprof.load(folder / "kineto-2021-resnet50-v100.json.gz")
    paths = flame_paths(build_timeline(profile._analysis), "gpu_ns")
    lines = profile.lines[profile.lines.file.str.endswith("resnet50_profiler_api.py")]
    assert (lines.gpu_ns > 0).sum() >= 3
    for line in lines.itertuples():
        drawn_ns = sum(ns for path, ns in paths.items() if path[0].endswith(f":{line.line})"))
        assert drawn_ns == line.gpu_ns, line.line
