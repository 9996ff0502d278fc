import os
from pathlib import Path

import pytest

import nbprof

pytestmark = pytest.mark.traces


def test_a_compiled_model_whose_busiest_thread_is_autograds():
    path = Path(os.environ.get("NBPROF_TRACES", ""), "rtx3060-compile-triton.json.gz")
    if not path.exists():
        pytest.skip("needs the outside recordings")
    events = nbprof.load(path).events
    kernels = events[events.kind == "kernel"].dropna(subset="phase")  # Some predate the recording.
    for name, phase in {
        "FusedAdam": "optimizer",
        "cutlassF": "forward",
        "cutlassB": "backward",
    }.items():
        assert set(kernels[kernels.name.str.contains(name)].phase) == {phase}
