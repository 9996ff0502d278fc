import pytest

from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel, by_name, lines_of, notes_of
from tests.support.pasting import Notebook

pytestmark = pytest.mark.engines

TRAINING = """
import jax, jax.numpy as jnp
@jax.jit
def train(w, x):
    return w - 0.01 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
w, x = jnp.ones((256, 256)), jnp.ones((256, 256))
train(w, x).block_until_ready();
"""


@pytest.fixture(scope="module")
def _shared_kernel():
    with Kernel() as kernel:
        kernel.run("%load_ext nbprof\nimport nbprof, os")
        yield kernel


@pytest.fixture
def kernel(_shared_kernel, tmp_path):
    _shared_kernel.run(f"os.chdir({str(tmp_path)!r}){TRAINING}")
    return _shared_kernel


def calls_of(profile, prefix):
    return sum(row["count"] for row in profile["operators"] if row["name"].startswith(prefix))


def test_nothing_starts_until_the_code_does_and_its_first_compile_is_caught(new_kernel):
    kernel = new_kernel()
    assert "neither PyTorch nor JAX" in kernel.run("%%gpuprofile\nimport sys").text
    assert "did not start JAX's back ends" in kernel.run("%%gpuprofile\nimport jax").text
    assert not kernel.value("jax._src.xla_bridge.backends_are_initialized()")
    kernel.run("%%gpuprofile\njax.jit(lambda a: a + 1)(1.0);")
    assert [each["function"] for each in kernel.profile()["compiles"]] == ["<lambda>"]
    assert not kernel.value("'torch' in sys.modules")


def test_a_training_loop_has_lines_steps_and_a_timeline(kernel, tmp_path):
    reply = kernel.run(
        """
        %%gpuprofile p --save p.nbprof
        for _ in range(20):
            w = train(w, x).block_until_ready()
            nbprof.step()
        """
    )
    profile = kernel.profile()
    assert lines_of(profile, reply.cell)[3]["hits"] == len(profile["steps"]) == 20
    dispatches = "p.events[p.events.name == 'PjitFunction(train)']"
    assert kernel.value(f"{dispatches}.line.unique().tolist()") == [3]
    assert "asynchronous" in kernel.note_codes()
    assert "data-nbprof-data" in reply.html
    assert reply.stderr == ""
    assert profile["compiles"] == []
    assert kernel.value("nbprof.load('p.nbprof').to_dict()") == profile
    assert [path.name for path in tmp_path.iterdir()] == ["p.nbprof"]


def test_work_is_waited_for_even_if_its_results_were_dropped(kernel):
    kernel.run("big = jnp.ones((700, 700))\nwave = jax.jit(lambda a: jnp.sin(a @ a))\nwave(big);")
    kernel.run("%%gpuprofile\nwave(big).block_until_ready();")
    once = max(kernel.profile()["operators"], key=lambda row: "sin" in row["name"])
    kernel.run("%%gpuprofile\nfor _ in range(15): wave(big)")
    assert by_name(kernel.profile()["operators"])[once["name"]]["count"] == 15 * once["count"]


def test_a_planted_recompile_is_found_with_its_reason(kernel):
    kernel.run("batches = [jnp.ones((rows, 256)) for rows in (3, 4, 5)]")
    reply = kernel.run("%%gpuprofile\nfor batch in batches:\n    train(w, batch)")
    profile = kernel.profile()
    assert [(c["function"], c["recompile"]) for c in profile["compiles"]] == [("train", True)] * 3
    assert "float32[4,256] to float32[5,256]" in profile["compiles"][-1]["reason"]
    finding = profile["findings"][0]
    assert (finding["rule"], finding["file"], finding["line"]) == ("recompile", reply.cell, 3)
    assert "torch" not in reply.text


def test_a_partial_function_recompiles_but_a_transformed_one_is_new(kernel):
    def recompiles(cell):
        kernel.run(f"%%gpuprofile\n{cell};")
        return sum(each["recompile"] for each in kernel.profile()["compiles"])

    kernel.run("import functools\ndef total(a, k=1): return (a * k).sum()\nf = jax.jit(total)")
    assert recompiles("f(x); jax.grad(f)(x); jax.vmap(f)(x)") == 0
    assert (
        recompiles("[jax.jit(t(total))(x) for t in (jax.grad, jax.value_and_grad, jax.vmap)]") == 0
    )
    assert (
        recompiles("g = jax.jit(functools.partial(total, k=2)); [g(x[:n]) for n in (1, 2, 3)]") == 2
    )


def test_a_start_on_another_thread_is_not_denied(new_kernel):
    kernel = new_kernel()
    kernel.run("import jax, threading\nworker = threading.Thread(target=jax.devices)")
    reply = kernel.run("%%gpuprofile\nworker.start(); worker.join()")
    assert "JAX became ready only during the last line" in reply.text


def test_an_error_is_reported_and_the_next_trace_is_good(kernel):
    reply = kernel.run("%%gpuprofile\ntrain(w, x)\n1 / 0", expect_error=True)
    assert reply.error["ename"] == "ZeroDivisionError"
    once = calls_of(kernel.profile(), "PjitFunction(train)")
    kernel.run("%%gpuprofile\ntrain(w, x); train(w, x);")
    assert calls_of(kernel.profile(), "PjitFunction(train)") == 2 * once > 0


def test_the_users_own_trace_is_whole_and_loads(kernel):
    reply = kernel.run("%%gpuprofile\nwith jax.profiler.trace('inside'):\n    train(w, x)")
    assert "its own JAX profiler" in reply.text
    kernel.run("jax.profiler.start_trace('around')")
    assert "another JAX trace" in kernel.run("%%gpuprofile\ntrain(w, x);").text
    kernel.run("jax.profiler.stop_trace()\nimport glob")
    for folder in ("inside", "around"):
        path = f"glob.glob('{folder}/**/*.xplane.pb', recursive=True)[0]"
        assert calls_of(kernel.value(f"nbprof.load({path}).to_dict()"), "PjitFunction(train)")


def test_the_limit_ends_the_trace_and_says_so(kernel):
    kernel.run("add = jax.jit(lambda a: a + 1)\nn = add(0)")
    kernel.run("%%gpuprofile --limit 20\nfor _ in range(100_000): n = add(n)")
    assert kernel.profile()["truncated"]
    assert kernel.value("int(n)") == 100_001


def test_a_system_clock_that_is_stepped_in_mid_cell(new_kernel, stepped_clock):
    kernel = new_kernel(**stepped_clock)
    kernel.run(f"import ctypes{TRAINING}")
    kernel.run(
        """
        %%gpuprofile
        for turn in range(40):
            train(w, x).block_until_ready()
            ctypes.CDLL(None).step_clock(turn == 20)
        """
    )
    dispatches = "nbprof.last().events.query('name == \"PjitFunction(train)\"')"
    assert kernel.value(f"{dispatches}.line.fillna(0).unique().tolist()") == [3]
    reply = kernel.run("%%gpuprofile\nctypes.CDLL(None).step_clock(-5)\ntrain(w, x);")
    assert "when the system clock is set back" in reply.text


def test_with_both_frameworks_the_report_says_which(new_kernel):
    kernel = new_kernel()
    kernel.run(f"import torch{TRAINING}")
    kernel.run("%%gpuprofile\ntorch.ones(2); train(w, x);")
    assert "JAX was traced, and not PyTorch" in notes_of(kernel.profile())
    kernel.run("%%gpuprofile --framework torch\ntorch.ones(2); train(w, x);")
    assert "PyTorch was traced, and not JAX" in notes_of(kernel.profile())
    assert calls_of(kernel.profile(), "aten::ones") == 1


def test_step_annotations_mark_steps_and_a_call_counts_once(kernel):
    kernel.run(
        """
        %%gpuprofile
        for step in range(6):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                w = train(w, x).block_until_ready()
        """
    )
    profile = kernel.profile()
    assert len(profile["steps"]) == calls_of(profile, "PjitFunction(train)") == 6


def test_a_line_that_only_waits_is_not_called_the_slow_one(kernel):
    kernel.run("w = x = jnp.ones((1024, 1024)); train(w, x).block_until_ready();")
    reply = kernel.run(
        """
        %%gpuprofile
        for _ in range(6):
            w = train(w, x)
        w.block_until_ready();
        """
    )
    headline = reply.text.partition("\n\n")[0].replace("\n", " ")
    lines = lines_of(kernel.profile(), reply.cell)
    assert lines[3]["charged_ns"] > 10 * lines[4]["charged_ns"]
    assert f"{reply.cell} line 4" not in headline


def test_two_calls_in_one_queue_each_keep_their_work(kernel):
    kernel.run("w = x = jnp.ones((700, 700)); train(w, x).block_until_ready();")
    kernel.run("%%gpuprofile p\na = train(w, x)\nb = train(w, x)\njax.block_until_ready((a, b));")
    kernel.run("products = p.events[p.events.name.str.match('dot|ynn_fusion')]")
    counts = kernel.value("[int((products.line == line).sum()) for line in (2, 3, 4)]")
    assert counts[0] == counts[1] > counts[2] == 0


def test_a_collection_while_tracing_stops_is_not_part_of_the_cell(kernel):
    kernel.run("import gc; thresholds = gc.get_threshold()")
    kernel.run("%%gpuprofile p\ntrain(w, x).block_until_ready(); gc.set_threshold(1, 10**9)")
    kernel.run("gc.set_threshold(*thresholds)")
    kernel.run("operators = p.events[p.events.kind == 'operator']")
    assert kernel.value("operators.name[operators.line.isna()].unique().tolist()") == []


def test_steps_and_lines_have_the_work_that_they_queued(kernel):
    kernel.run("w = x = jnp.ones((700, 700)); train(w, x).block_until_ready();")
    reply = kernel.run(
        """
        %%gpuprofile p
        for _ in range(6):
            w = train(w, x)
            nbprof.step()
        w.block_until_ready();
        """
    )
    profile = kernel.profile()
    work_ns = profile["breakdown"]["ns_by_cause"]["compute"]
    products = "p.events[p.events.name.str.match('dot|ynn_fusion')]"
    last_ns = kernel.value(f"int(({products}.start_ns + {products}.duration_ns).max())")
    assert profile["steps"][-1]["done_ns"] >= last_ns
    assert lines_of(profile, reply.cell)[3]["charged_ns"] >= 0.9 * work_ns > 0


def test_gputimeit_waits_for_the_work_and_sees_recompiles(new_kernel):
    kernel = new_kernel(JAX_PLATFORMS="cpu")
    kernel.run(
        """
        import itertools, time, jax, jax.numpy as jnp
        a, state, sizes = jnp.ones((700, 700)), {}, itertools.count(1)
        heavy = jax.jit(lambda a: jnp.tanh(a @ a) @ a)
        def blocked_ns():
            start = time.perf_counter_ns()
            heavy(a).block_until_ready()
            return time.perf_counter_ns() - start
        """
    )
    parts = "heavy(a)", "b = heavy(a)", "state['b'] = heavy(a)", "a + 1", "jnp.ones(next(sizes))"
    kernel.run("%%gputimeit t --seconds 0.1\n" + "\n# vs\n".join(parts))
    figures = kernel.value("t.to_dict()")
    rows, least_ns = figures["candidates"], kernel.value("min(blocked_ns() for _ in range(50))")
    assert all(row["wall_ns"] > least_ns / 2 for row in rows[:3])
    assert [row["results_agree"] for row in rows] == [None, True, None, False, None]
    assert {row["peak_bytes"] for row in rows} == {None}
    (note,) = figures["notes"]
    assert note.startswith("`jnp.ones(next(sizes))` was compiled")

    kernel.run("def drops():\n    heavy(a)\n    heavy(a)")
    kernel.run("%%gputimeit t --seconds 0.3\nfor _ in range(2): heavy(a)\n# vs\ndrops()")
    assert all(row["wall_ns"] > least_ns for row in kernel.value("t.to_dict()['candidates']"))

    kernel.run("p, step = {'w': a + 1}, jax.jit(lambda p: {'w': p['w'] + 1}, donate_argnums=0)")
    kernel.run("%%gputimeit t --seconds 0.05\np = step(p)")
    assert kernel.value("[t.candidates[0].error, float(p['w'].max())]") == [None, 2]


EAGER = """
import jax, jax.numpy as jnp
weights, row = [jnp.eye(8)] * 6, jnp.ones(8)
def forward(weights, row):
    for weight in weights:
        row = jnp.tanh(row @ weight)
    return row
forward(weights, row);
"""


def test_a_step_is_told_to_jit_and_its_calls_are_then_steps(kernel):
    kernel.run(IGNORE_OTHER_TESTS)
    notebook = Notebook(kernel, EAGER, "for _ in range(300):\n    row = forward(weights, row)")
    assert kernel.profile()["steps"] == []
    assert "--stack" not in kernel.value("str(judged)")
    notebook.check_fix("not-jitted", "@jax.jit")
    assert len(kernel.profile()["steps"]) == 300


@pytest.mark.parametrize(
    ("last_line", "count", "has_code"),
    [
        ("return jnp.tanh(row)", "one", True),
        ("return row - jax.grad(lambda a: a.sum())(row) * one", "row", True),
        ("return row * float(row[0])", "one", False),
        ("return row / max(-1.0, row.sum())", "one", False),
        ("return row if count else -row", "one", False),
        ("return [row for _ in range(count)][0]", "one", False),
        ("return row + row[row > 9].sum()", "one", False),
        ("return row * index", "one", False),
        ("return row * settings['rate']", "one", False),
        ("return row * random.normal(size=len(row))", "one", False),
        ("kept.append(row); return row", "one", False),
        ("kept[:] = [row]; return row", "one", False),
        ("return row * jnp.ones(count)", "1", False),
        ("return row * count", "index", False),
        ("return count(weights, row)", "forward", False),
    ],
)
def test_jit_is_written_only_where_it_would_change_nothing(kernel, last_line, count, has_code):
    kernel.run(IGNORE_OTHER_TESTS)
    kernel.run("import numpy; random = numpy.random.default_rng(0)")
    kernel.run("kept, index, one, settings = [], 1, 1, {'rate': 1}")
    outer = f"def outer(row, count):\n    row = forward(weights, row)\n    {last_line}"
    loop = f"for index in range(300):\n    settings['rate'] /= 2\n    row = outer(row, {count})"
    finding = Notebook(kernel, f"{EAGER}{outer}\nouter(row, {count});", loop).finding("not-jitted")
    assert "`outer`" in finding["advice"]
    assert bool(finding["fix"]) == has_code
    kernel.run("judged.save('jit.nbprof')")
    assert kernel.value("nbprof.load('jit.nbprof').findings[0].fix == judged.findings[0].fix")


def test_a_function_that_uses_flax_gets_flaxs_jit(kernel):
    """Under `jax.jit` an update to a model would be lost, with no error."""
    kernel.run(f"{IGNORE_OTHER_TESTS}from jax import nn as nnx")
    outer = "def outer(row):\n    return nnx.relu(forward(weights, row))"
    loop = "for _ in range(300):\n    row = outer(row)"
    finding = Notebook(kernel, f"{EAGER}{outer}\nouter(row);", loop).finding("not-jitted")
    assert finding["fix"].endswith("@nnx.jit")


@pytest.mark.parametrize("function", ["lambda a: a @ a", "_square"])
def test_a_function_with_no_public_name_has_steps(kernel, function):
    kernel.run(f"def _square(a):\n    return a @ a\nrun = jax.jit({function})")
    kernel.run("ones = jnp.ones((8, 8))\nrun(ones);")
    kernel.run("%%gpuprofile\nfor _ in range(9):\n    run(ones)")
    assert len(kernel.profile()["steps"]) == 9


def test_the_function_that_trains_has_the_steps_though_another_runs_more(kernel):
    kernel.run("""
        descend = jax.jit(jax.grad(lambda a: jnp.tanh(a @ a).sum()))
        @jax.jit
        def validate(a):
            return a @ a
        ones = descend(validate(jnp.ones((8, 8))))
    """)
    kernel.run("%%gpuprofile\nfor _ in range(5): descend(ones)\nfor _ in range(99): validate(ones)")
    assert len(kernel.profile()["steps"]) == 5


def test_work_that_runs_during_a_compile_is_not_compiling(kernel):
    kernel.run("""
        import time, numpy as np
        @jax.jit
        def power(a):
            time.sleep(1 if len(a) == 8 else 0)
            return a @ a / 999
        ones = power(jnp.ones((999, 999)))
    """)
    kernel.run("%%gpuprofile p\nfor _ in range(9): ones = power(ones)\npower(np.eye(8));")
    assert kernel.profile()["bottleneck"] == "compute"


def test_an_operation_is_no_step_though_its_first_caller_had_its_name(kernel):
    kernel.run(f"{EAGER}def softplus(a):\n    return jax.nn.softplus(a)\nsoftplus(row);")
    kernel.run("%%gpuprofile\nfor _ in range(9):\n    softplus(softplus(row))")
    assert kernel.profile()["steps"] == []
    kernel.run("fast = jax.jit(softplus); fast(row);")
    kernel.run("%%gpuprofile\nfor _ in range(9):\n    fast(row)")
    assert len(kernel.profile()["steps"]) == 9
    kernel.run("del fast")


def test_a_compile_is_on_its_callers_line_however_late_it_is_heard_of(new_kernel):
    kernel = new_kernel()
    kernel.run(
        """
        import time, jax, numpy as np
        jax.monitoring.register_event_duration_secs_listener(lambda *_, **__: time.sleep(0.01))
        @jax.jit
        def slow(a):
            time.sleep(0.1)
            return jax.lax.neg(a)
        slow(np.ones(1));
        """
    )
    reply = kernel.run("%%gpuprofile\nfor n in (2, 3, 4):\n    slow(np.ones(n))")
    (finding,) = (each for each in kernel.profile()["findings"] if each["rule"] == "recompile")
    assert (finding["file"], finding["line"]) == (reply.cell, 3)


@pytest.mark.parametrize(
    ("call", "reason"),
    [("jax.jit(lambda a: a * n)(1.0)", "made anew"), ("scale(1.0, n)", "a static argument")],
)
def test_a_new_function_is_told_from_a_new_static_argument(kernel, call, reason):
    kernel.run("scale = jax.jit(lambda a, n: a * n, static_argnums=1)")
    kernel.run(f"%%gpuprofile\nfor n in range(4):\n    {call}")
    last = kernel.profile()["compiles"][-1]["reason"]
    assert [each for each in ("made anew", "a static argument") if each in last] == [reason]


def test_a_bare_scan_that_compiles_in_each_step_is_found(kernel):
    kernel.run(
        """
        %%gpuprofile p
        for _ in range(5):
            jax.lax.scan(lambda state, row: (state + row, None), x[0], x)[0].block_until_ready()
        """
    )
    (finding,) = (each for each in kernel.profile()["findings"] if each["rule"] == "recompile")
    assert "scan" in finding["source"]
    assert "outside the loop" in finding["advice"]

    kernel.run("%%gpuprofile p\nfor size in range(11, 18):\n    jnp.ones(size)")
    assert not any(each["recompile"] for each in kernel.profile()["compiles"])


def test_the_framework_that_the_cell_uses_is_traced(new_kernel):
    kernel = new_kernel()
    kernel.run(f"import torch\nlayer, ones = torch.nn.Linear(2, 2), torch.ones(2){TRAINING}")
    kernel.run("%%gpuprofile\nlayer(ones);")
    assert calls_of(kernel.profile(), "aten::linear") == 1
    assert "other-framework" not in kernel.note_codes()
    kernel.run("%%gpuprofile\ntrain(w, x);")
    assert calls_of(kernel.profile(), "PjitFunction(train)") == 1
