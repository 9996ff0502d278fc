"""Each library function that nbprof watches by name is still there."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from nbprof.capture.backends.jax.private import TRACE_STARTS
from nbprof.capture.backends.pytorch.private import SAVES
from nbprof.capture.controller import Controller
from nbprof.options import Options

FROM_JAX_0_12 = TRACE_STARTS[1]
CONTROLLER = Controller(Options())
NOT_INSTALLED = {watch for watch in SAVES if not find_spec(watch[0].split("/")[1])}
WATCHED = sorted(
    {*CONTROLLER.backends.watches(), *CONTROLLER.tracker.displays.watches}
    - {FROM_JAX_0_12, *NOT_INSTALLED}
)


def names_in(code):
    inner = (each for each in code.co_consts if isinstance(each, type(code)))
    return {code.co_name}.union(*map(names_in, inner))


@pytest.mark.parametrize(("path", "name"), WATCHED)
def test_a_watched_function_has_not_moved(path, name):
    package, _, inside = path.lstrip("/").partition("/")
    file = Path(find_spec(package).origin).parent / inside
    assert name in names_in(compile(file.read_bytes(), file, "exec"))
