"""Keras on each of its back ends, on the CPU."""

import pytest

from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel, by_name
from tests.support.pasting import Notebook

pytestmark = pytest.mark.colab

MODEL = """
import gc, time, keras, numpy as np
sizes = {"light": 16, "wide": 512, "heavy": 2048, "head": 4}
layers = [keras.layers.Dense(size, name=name) for name, size in sizes.items()]
model = keras.Sequential([keras.Input((8,)), *layers], name="net")
model.compile("sgd", "mse")
x, y = np.ones((630, 8), "float32"), np.ones((630, 4), "float32")
model.fit(x, y, validation_data=(x, y), verbose=0)
gc.freeze()  # A full collection would outweigh any layer.
"""
SLOW = """
class Slow(keras.utils.PyDataset):
    def __len__(self):
        return 20
    def __getitem__(self, index):
        time.sleep(0.25)
        return x[:32], y[:32]
data = Slow()
# The sleeps outweigh a busy machine's delays, and the 0.1 s that Keras takes to stop its workers.
small = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)])
small.compile("sgd", "mse")
small.fit(x[:64], y[:64], verbose=0)
pause = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: time.sleep(0.1))
"""


@pytest.fixture(scope="module", params=["tensorflow", "jax", "torch"])
def kernel(request, tmp_path_factory):
    environment = {"KERAS_BACKEND": request.param, "CUDA_VISIBLE_DEVICES": ""}
    with Kernel(cwd=tmp_path_factory.mktemp("keras"), OMP_NUM_THREADS="1", **environment) as kernel:
        kernel.run(f"%load_ext nbprof\nimport nbprof{IGNORE_OTHER_TESTS}")
        kernel.run(MODEL)
        yield kernel


def test_fit_has_steps_samples_phases_and_layers(kernel):
    reply = kernel.run("%%gpuprofile p\nmodel.fit(x, y, validation_data=(x, y), verbose=0);")
    profile = kernel.profile()
    steps = profile["steps"]
    assert [each["samples"] for each in steps] == [32] * 19 + [22]
    steady = [each for each in steps if each["steady"]]
    rate = 1e9 * sum(s["samples"] for s in steady) / sum(s["elapsed_ns"] for s in steady)
    assert profile["throughput"]["samples_per_second"] == pytest.approx(rate)
    assert {"forward", "backward", "data", "evaluation"} <= by_name(profile["phases"]).keys()
    assert [each["name"] for each in profile["modules"][:2]] == [
        "net (Sequential)",
        "net.heavy (Dense)",
    ]
    assert profile["modules"][1]["backward_cpu_ns"] > 0
    assert not any(word in reply.text for word in ("DataLoader", "gputry", "--stack", "not traced"))
    kernel.run("p.save('p.nbprof')")
    assert kernel.value("nbprof.load('p.nbprof').to_dict() == p.to_dict()")
    assert not kernel.value("hasattr(keras.callbacks.CallbackList.on_train_end, '__wrapped__')")


@pytest.mark.parametrize(
    ("call", "kind"), [("evaluate(x, y", "evaluation"), ("predict(x", "prediction")]
)
def test_the_other_loops_have_steps_even_after_an_error(kernel, call, kind):
    kernel.run(
        f"""
        %%gpuprofile p
        failing = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: 1 / 0)
        try:
            model.fit(x, y, verbose=0, callbacks=[failing])
        except ZeroDivisionError:
            model.{call}, batch_size=100, verbose=0)
        """
    )
    steps = [(each["kind"], each["samples"]) for each in kernel.profile()["steps"]]
    assert steps == [(kind, 100)] * 6 + [(kind, 30)]


def test_stop_leaves_a_model_that_works_and_the_watch_counts_all(kernel):
    reply = kernel.run(
        "%%gpuprofile --skip 2 --steps 5 --stop\n"
        "model.fit(x, y, epochs=5, initial_epoch=2, verbose=0)"
    )
    assert len(kernel.profile()["steps"]) == 5
    assert "Stopped after 7 steps" in reply.text
    assert "60 would take" in reply.text
    kernel.run("%%gpuprofile --watch-only\nmodel.fit(x, y, epochs=2, verbose=0);")
    assert kernel.profile()["run"]["steps"] == 40


def test_a_slow_input_is_named_and_its_fix_works(kernel):
    notebook = Notebook(kernel, SLOW, "small.fit(data, verbose=0, callbacks=[pause]);")
    assert kernel.profile()["throughput"]["batch_size"] == 32
    notebook.check_fix("dataloader", "data.workers = ")


def test_predict_on_single_rows_is_not_told_a_batch_size(kernel):
    kernel.run("%%gpuprofile\nfor i in range(6):\n    model.predict(x[i : i + 1], verbose=0)")
    advice = " ".join(each["advice"] for each in kernel.profile()["findings"])
    assert "batch_size" not in advice
    assert "steps_per_execution" not in advice


def test_a_slow_validation_input_gets_the_fix(kernel):
    kernel.run(SLOW.replace("return 20", "return 4"))
    kernel.run(
        "%%gpuprofile\nsmall.fit(x[:96], y[:96], validation_data=data, epochs=2, verbose=0);"
    )
    fixes = {each["title"]: each["fix"] for each in kernel.profile()["findings"]}
    assert "data.workers = " in fixes["Validation waits for batches"]


def test_calls_of_train_on_batch_are_steps(kernel):
    kernel.run("model.train_on_batch(x[:32], y[:32]);")
    kernel.run("%%gpuprofile\nfor _ in range(6):\n    model.train_on_batch(x[:32], y[:32])")
    assert len(kernel.profile()["steps"]) == 6


def test_a_short_last_batch_that_compiles_is_not_steady(kernel):
    kernel.run("model.evaluate(x[:100], y[:100], batch_size=50, verbose=0);")
    kernel.run("%%gpuprofile\nmodel.evaluate(x[:617], y[:617], batch_size=50, verbose=0);")
    compiles = kernel.value("keras.backend.backend() == 'jax'")
    work = [each["extra_work"] for each in kernel.profile()["steps"]]
    assert work == [None] * 12 + ["compile" if compiles else None]


@pytest.mark.parametrize(
    ("stateful", "arguments", "has_code"),
    [(False, "", True), (True, "", False), (False, ", steps=2", False)],
)
def test_a_larger_batch_is_written_only_where_the_run_allows_it(
    kernel, stateful, arguments, has_code
):
    kernel.run(f"""
        cell = keras.layers.SimpleRNN(2, stateful={stateful})
        recurrent = keras.Sequential([keras.Input((8, 1), batch_size=4), cell])
        from nbprof.analysis.findings.fixes.keras import larger_batch
    """)
    kernel.run(f"%%gpuprofile p\nrecurrent.predict(x[:8, :, None], 4, verbose=0{arguments});")
    kernel.run("program = p._analysis.processes[0].program")
    kernel.run("(line,) = (each for each in program.code.lines if 'predict' in each.source)")
    change = "larger_batch(program, line, program.facts.keras)"
    assert kernel.value(f"bool({change}.fix)") == has_code


def test_the_updates_of_a_loop_of_ones_own_are_steps(kernel):
    if kernel.value("keras.backend.backend()") == "jax":
        update = "state = step(*state)"
        kernel.run("""
            import jax
            weight, optimizer = keras.Variable(1.0), keras.optimizers.SGD()
            optimizer.build([weight])
            step = jax.jit(lambda w, own: optimizer.stateless_apply(own, [1.0], w))
            state = step([weight.value], [each.value for each in optimizer.variables])
        """)
    else:
        update = "optimizer.apply([keras.ops.ones(())], [weight])"
        kernel.run("weight, optimizer = keras.Variable(1.0), keras.optimizers.SGD()")
    kernel.run(f"%%gpuprofile\nfor _ in range(6):\n    {update}")
    assert len(kernel.profile()["steps"]) == 6
