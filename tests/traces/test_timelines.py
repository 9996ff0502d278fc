import re

import pytest

import nbprof
from nbprof.model.events import Kind
from nbprof.views.render.interactive import MOST_OUTPUT_BYTES
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.parts import SliceLane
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
