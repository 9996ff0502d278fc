"""What the timeline makes of a live cell: its flame graph, and what a line lights up."""

import pytest

import nbprof
from nbprof.views.timeline.build import build_timeline
from tests.support.reports import source_rows
from tests.support.timelines import flame_paths, lit, rows_of

SET_UP = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(64, 64)
    def forward(self, x):
        return self.fc(x)
net, batch = Net(), torch.ones(64, 64)
"""


@pytest.fixture
def profile(kernel, tmp_path):
    kernel.run(SET_UP)
    kernel.run(
        f"""
        %%gpuprofile --quiet --save {tmp_path / "p.nbprof"}
        for _ in range(3):
            y = net(batch)
            y.sum().backward()
        """
    )
    return nbprof.load(tmp_path / "p.nbprof")


def test_calls_nest_as_they_ran_and_backward_work_has_its_module(profile):
    timeline = build_timeline(profile._analysis)
    paths, lines = flame_paths(timeline, "host_ns"), profile.lines.set_index("source").cpu_ns
    forward = (
        "y = net(batch)",
        "net (Net)",
        "return self.fc(x)",
        "net.fc (Linear)",
        "aten::linear",
    )
    times_ns = [paths[forward[:depth]] for depth in range(1, 6)]
    assert times_ns == sorted(times_ns, reverse=True)
    assert times_ns[0] == lines["    y = net(batch)"]
    assert times_ns[-1] == profile.operators.set_index("name").cpu_ns["aten::linear"]
    backward = ("y.sum().backward()", "net (Net)", "net.fc (Linear)")
    assert any(path[:3] == backward and path[-1] == "aten::mm" for path in paths)

    (inner,) = [row for row in source_rows(profile) if "self.fc(x)" in row.label]
    names = {
        timeline.labels[label].name
        for _, row in rows_of(timeline)
        for label, origin in zip(row.label, row.origin, strict=True)
        if origin >= 0
        and any(inner.target.key in timeline.labels[each].keys for each in timeline.origins[origin])
    }
    assert {"aten::addmm", "AddmmBackward0", "net.fc (Linear)"} <= names
    assert not {"net (Net)", "SumBackward0"} & names
    assert lit(timeline, inner.target)[0]["Line"] == 3
