"""Made-up GPU profiles with source lines, for the views. No figure here is a measurement."""

from dataclasses import replace
from os.path import expanduser

import numpy as np

from nbprof.model.columns import NONE
from nbprof.model.events import Events, Kind, Lane
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog, LineSpans, Stacks
from nbprof.model.markers import Compile, Signpost, StepMark
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from tests.support.traces import document, kernel, launch, operator, profile_from, read, span

HOSTILE = "<img src=x onerror=alert(1)></script><!--"


def line_log(sources, parents, runs):
    """Stack i is on line i + 2. Each run is (stack, start µs, end µs, is a hit)."""
    stack, start, end, is_hit = np.array(runs).T
    none = np.zeros(len(sources), np.int64)
    return LineLog(
        lines=tuple(SourceLine("In[1]", i + 2, source) for i, source in enumerate(sources)),
        stacks=Stacks(np.arange(len(sources)), np.array(parents), none, none),
        runs=LineSpans(np.zeros(len(runs), np.int64), stack, start * 1000, end * 1000, is_hit == 1),
        main_lane=0,
        cells={},
    )


def small_trace():
    """1000 µs: two lines that each launch a kernel, and then a copy."""
    events = [
        span("python_function", "nn.Module: Linear_0", 0, 300),
        operator("aten::mm", 20, 200),
        launch(1, 100, dur=50),
        kernel("gemm", 1, 200, 300),
        operator("aten::relu", 400, 100),
        launch(2, 420, dur=50),
        kernel(HOSTILE, 2, 600, 100),
        launch(3, 800, "cudaMemcpyAsync", dur=50),
        kernel("Memcpy DtoH", 3, 900, 100, stream=8, cat="gpu_memcpy", bytes=2**33),
    ]
    runs = [(0, 0, 350, 1), (1, 350, 1000, 1)]
    log = line_log(["y = model(x)", "z = y.relu().cpu()"], [NONE, NONE], runs)
    return replace(read(document(events)), line_log=log)


def small_profile():
    return profile_from(small_trace())


def marked_trace():
    return replace(
        small_trace(),
        step_marks=(StepMark(500_000), StepMark(1_000_000)),
        signposts=(Signpost(750_000, "data", "loaded", {"from": expanduser("~/a.bin")}),),
        compiles=(Compile("f", 350_000, 100_000, False, None),),
    )


def large_trace(count=200_000):
    """Kernels of irregular length, which do not compress. The GPU is idle from 40% to 60%."""
    random = np.random.default_rng(0)
    slot = np.arange(count)
    start_ns = (slot + (slot >= count // 2) * (count // 4)) * 10_000 + random.integers(
        0, 500, count
    )
    end_ns = start_ns + random.integers(8000, 9500, count)
    name = random.integers(0, 50, count)
    wall_ns = int(end_ns[-1])
    return Trace(
        events=Events.of(start_ns, end_ns=end_ns, kind=Kind.KERNEL, name=name, lane=0),
        strings=tuple(f"kernel_{i}" for i in range(50)),
        lanes=(Lane("7", device=0),),
        origin_ns=0,
        wall_ns=wall_ns,
        traced=Intervals.union([0], [wall_ns]),
    )


def large_profile():
    return profile_from(large_trace())
