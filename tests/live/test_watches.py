"""Each library function that nbprof watches, and each private name that it uses, is still there."""

from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import pytest

from nbprof.capture.backends.jax.private import TRACE_STARTS
from nbprof.capture.controller import Controller
from nbprof.capture.logs import Logs
from nbprof.options import Options

FROM_JAX_0_12 = TRACE_STARTS[1]
CONTROLLER = Controller(Options(), Logs(Options()))
# Lightning has two names, so its watches begin inside it. tests/colab runs the real library.
ABSENT = {each for each in CONTROLLER.backends.watches() if not find_spec(each[0].split("/")[1])}
WATCHED = sorted(
    {*CONTROLLER.backends.watches(), *CONTROLLER.tracker.displays.watches}
    - {FROM_JAX_0_12, *ABSENT}
)


def names_in(code):
    inner = (each for each in code.co_consts if isinstance(each, type(code)))
    return {code.co_name}.union(*map(names_in, inner))


@pytest.mark.parametrize(("path", "name"), WATCHED)
def test_a_watched_function_has_not_moved(path, name):
    package, _, inside = path.lstrip("/").partition("/")
    file = Path(find_spec(package).origin).parent / inside
    assert name in names_in(compile(file.read_bytes(), file, "exec"))


@pytest.mark.parametrize(
    "name",
    [
        "torch._C.DisableTorchFunction",
        "torch._C.TensorBase",
        "torch._C._current_graph_task_id",
        "torch._C._profiler._RecordFunctionFast",
        "torch.autograd._enable_record_function",
        "torch.autograd.profiler.KinetoStepTracker._step_dict",
        "torch.autograd.profiler._enable_profiler",
        "torch.autograd.profiler._is_profiler_enabled",
        "torch.autograd.profiler._run_on_profiler_stop",
        "jax._src.profiler._profile_state.reset",
    ],
)
def test_a_private_name_has_not_moved(name):
    package, _, inside = name.partition(".")
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    assert attrgetter(inside)(import_module(package)) is not None
