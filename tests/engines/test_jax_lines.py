"""The lines and scopes inside jitted functions."""

import gzip
from itertools import groupby

import pytest

from nbprof.formats.xla.xspace import Space
from tests.support.compiled import events
from tests.support.kernel import Kernel, by_name, lines_of
from tests.unit.test_h200 import FOLDER

pytestmark = pytest.mark.engines

MODEL = """
import jax, jax.numpy as jnp
def loss(w, x):
    with jax.named_scope("dense"):
        h = x @ w
    h = jnp.tanh(h)
    return jax.lax.sort(h).sum()
@jax.jit
def step(w, x):
    return w - 0.1 * jax.grad(loss)(w, x)
w = x = jnp.ones((256, 256))
step(w, x).block_until_ready();
"""
PRODUCT, SORT = 4, 6


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(cwd=tmp_path_factory.mktemp("jax")) as kernel:
        kernel.run("%load_ext nbprof\nimport nbprof")
        kernel.model = kernel.run(MODEL).cell
        yield kernel


def test_a_product_is_on_its_line_forward_and_backward(kernel):
    reply = kernel.run("%%gpuprofile p\nstep(w, x).block_until_ready();")
    profile = kernel.profile()
    lines = lines_of(profile, kernel.model)
    assert profile["compiles"] == []
    assert min(lines[PRODUCT][key] for key in ("charged_ns", "backward_cpu_ns")) > 0
    assert {each["line"] for each in events(kernel, "name.str.match('sort[.0-9]*$')")} == {SORT}
    assert by_name(profile["annotations"])["dense"]["count"] >= 2
    assert lines_of(profile, reply.cell)[2]["charged_ns"] >= lines[SORT]["charged_ns"] > 0
    assert "not seen to run" not in reply.text


def test_work_that_runs_while_the_cell_shows_its_value_is_charged(kernel):
    kernel.run("big = jnp.ones((768, 768)); step(big, big).block_until_ready();")
    kernel.run("%%gpuprofile p\nfor _ in range(3):\n    y = step(big, big)\ny")
    sorts = events(kernel, "name.str.match('sort[.0-9]*$')")
    longest_ns = max(each["end_ns"] - each["start_ns"] for each in sorts)
    assert lines_of(kernel.profile(), kernel.model)[SORT]["charged_ns"] >= longest_ns


def test_two_shapes_of_one_function_are_not_mixed(kernel):
    defining = kernel.run(
        """
        @jax.jit
        def either(a):
            if a.ndim == 1:
                return jax.lax.sort(a)
            return jax.lax.sort(a)
        jax.block_until_ready([either(x), either(row := x[0])]);
        """
    )
    kernel.run("%%gpuprofile p\nfor a in (x, row, x):\n    either(a).block_until_ready()")
    sorts = events(kernel, "name.str.match('sort[.0-9]*$')")
    assert [place for place, _ in groupby((each["file"], each["line"]) for each in sorts)] == [
        (defining.cell, line) for line in (5, 4, 5)
    ]


def test_a_file_that_holds_the_hlo_has_the_lines_too(kernel):
    kernel.run(
        f"""
        open("trained.py", "w").write({MODEL!r}.lstrip())
        import importlib; importlib.invalidate_caches()
        import trained
        with jax.profiler.trace("traced"):
            trained.step(w, x).block_until_ready()
        p = nbprof.load(next(__import__("pathlib").Path("traced").rglob("*.xplane.pb")))
        """
    )
    sorts = events(kernel, "name.str.match('sort[.0-9]*$')")
    assert {(each["file"].rpartition("/")[2], each["line"]) for each in sorts} == {
        ("trained.py", SORT)
    }


def test_a_nested_jitted_function_never_gets_the_line_of_its_first_call(kernel):
    defining = kernel.run(
        """
        @jax.jit
        def twice(a):
            b = jnp.sort(a) @ a
            return jnp.sort(b)
        twice(x).block_until_ready();
        """
    )
    reply = kernel.run("%%gpuprofile p\ntwice(x).block_until_ready();")
    sorts = events(kernel, "name.str.match('sort[.0-9]*$')")
    places = [place for place, _ in groupby((each["file"], each["line"]) for each in sorts)]
    is_known = kernel.value("jax.__version_info__ >= (0, 10)")
    assert places == ([(defining.cell, 3), (defining.cell, 4)] if is_known else [(reply.cell, 2)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_our_reader_of_an_xplane_agrees_with_that_of_jax():
    from jax.profiler import ProfileData

    data = gzip.decompress((FOLDER / "jax-training.xplane.pb.gz").read_bytes())
    theirs = [
        (
            plane.name,
            line.name,
            each.name,
            round(each.start_ns),
            round(each.duration_ns),
            each.stats,
        )
        for plane in ProfileData.from_serialized_xspace(data).planes
        for line in plane.lines
        for each in line.events
    ]
    ours = [
        (plane.name, name, *each)
        for plane in Space(data).planes
        for name, line in plane.lines()
        for each in line
    ]
    assert ours == [(*each[:-1], dict(each[-1])) for each in theirs]


def test_the_persistent_cache_never_lends_another_functions_lines(new_kernel, tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    kernel = new_kernel(JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", **cache)
    first = kernel.run(MODEL)
    kernel.run("%%gpuprofile p\nstep(w, x).block_until_ready();")
    assert PRODUCT in lines_of(kernel.profile(), first.cell)
    kernel.run(f"# Edited.{MODEL}")
    kernel.run("%%gpuprofile p\nstep(w, x).block_until_ready();")
    assert lines_of(kernel.profile(), first.cell) == {}
