"""Kernels that an H200 replayed under `reduce-overhead`, against the graphs compiled here."""

import pytest

from tests.hardware.test_pytorch import MLP, STEPS
from tests.support.compiled import SHARED_CACHE, events
from tests.unit.test_h200 import FOLDER

pytestmark = pytest.mark.colab

# The simulator cannot capture a graph, so the same wrapper is run without one. Its keys differ
# with the card, and are swapped for those of the recording.
PLACE = f"""
import dataclasses
from nbprof.capture.backends.pytorch.inductor.placing import with_compiled_calls
from nbprof.source.sources import Sources
from tests.support.traces import profile_from, trace_of
def keys(profile):
    return list(dict.fromkeys(name for name in profile.events.name if "CompiledFxGraph" in name))
recorded = nbprof.load({str(FOLDER / "compiled-with-graphs.json.gz")!r})
swaps, trace = dict(zip(keys(recorded), keys(here), strict=True)), trace_of(recorded)
trace = dataclasses.replace(trace, strings=tuple(swaps.get(each, each) for each in trace.strings))
p = profile_from(with_compiled_calls(trace, Sources()))
"""


def test_the_order_of_replayed_kernels_gives_their_modules(new_kernel):
    kernel = new_kernel(SIMGPU_MACHINE="new", PYTHONPATH=str(FOLDER.parents[2]), **SHARED_CACHE)
    kernel.run(
        f"device = 'cuda'{MLP}"
        "import torch._inductor.compile_fx as compiling\n"
        "compiling.cudagraphify = lambda run, *_, **__: run\n"
        f"model = torch.compile(model, mode='reduce-overhead'){STEPS}"
    )
    kernel.run(f"%%gpuprofile here{STEPS}")
    kernel.run(PLACE)
    replayed = events(kernel, "kind == 'kernel' and name.str.contains('gemm|triton')")
    modules = [each["module"] for each in replayed if each["module"]]
    assert modules == ["self.0 (Linear)", "self.2 (LayerNorm)", "self.3 (Linear)"] * 5
    assert kernel.value("p.modules['count'].tolist()") == [5, 5, 5]
