"""TensorFlow, on the CPU."""

import pytest

from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel, by_name, notes_of
from tests.support.pasting import Notebook

pytestmark = pytest.mark.colab

INITIALISED = "getattr(context.context_safe(), '_initialized', False)"
MODEL = """
import time, keras, numpy as np
layers = [keras.layers.Dense(512, name="wide"), keras.layers.Dense(2048, name="heavy")]
model = keras.Sequential([keras.Input((8,)), *layers, keras.layers.Dense(4)], name="net")
x, y = np.ones((640, 8), "float32"), np.ones((640, 4), "float32")
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """It begins with the deferred start, which needs a process in which nothing has run."""
    with Kernel(cwd=tmp_path_factory.mktemp("tensorflow"), CUDA_VISIBLE_DEVICES="") as kernel:
        kernel.run(f"%load_ext nbprof\nimport nbprof{IGNORE_OTHER_TESTS}")
        kernel.run("%%gpuprofile imported\nimport tensorflow as tf")
        kernel.run(f"from tensorflow.python.eager import context\nstates = [{INITIALISED}]")
        kernel.run(f"%%gpuprofile forced --force --framework tensorflow\nstates += [{INITIALISED}]")
        kernel.first = kernel.run("%%gpuprofile first\na = tf.ones((8, 8)); a @ a;")
        kernel.run(MODEL)
        yield kernel


def test_nothing_starts_until_the_code_does(kernel):
    assert kernel.value("states") == [False, False]
    assert "did not initialise TensorFlow" in kernel.value("str(imported)")
    assert kernel.value("forced.to_dict()['traced_ns']") > 0
    first = kernel.value("first.to_dict()")
    assert by_name(first["operators"])["MatMul"]["count"] == 1
    assert "when the code initialised TensorFlow" in notes_of(first)
    assert "JAX" not in kernel.first.text
    assert kernel.first.stderr == ""


def test_operators_are_on_their_lines(kernel):
    kernel.run("%%gpuprofile p\nb = a @ a\ntf.nn.relu(b);")
    assert kernel.value("p.events.set_index('name').line[['MatMul', 'Relu']].tolist()") == [2, 3]


def test_a_function_that_retraces_is_named_and_its_calls_are_steps(kernel):
    kernel.run("@tf.function\ndef scaled(a, n):\n    return a @ a * n")
    kernel.run("%%gpuprofile p\nfor n in range(4):\n    scaled(a, n)")
    profile = kernel.profile()
    assert [each["recompile"] for each in profile["compiles"]] == [False, True, True, True]
    assert "scaled" in profile["findings"][0]["message"]
    kernel.run("%%gpuprofile p --steps 6\nfor _ in range(20):\n    scaled(a, 0)")
    assert (len(kernel.profile()["steps"]), kernel.profile()["compiles"]) == (6, [])


def test_an_eager_step_is_told_to_be_a_function(kernel):
    setup = (
        "def step(b):\n    for _ in range(6):\n        b = tf.tanh(b @ a)\n    return b\nstep(a);"
    )
    notebook = Notebook(kernel, setup, "for _ in range(200):\n    step(a)")
    notebook.check_fix("not-jitted", "@tf.function")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_users_own_trace_is_whole_and_gives_the_same_answers(kernel, jit_compile):
    kernel.run(
        f"model.compile('sgd', 'mse', jit_compile={jit_compile}); model.fit(x, y, verbose=0)"
    )
    kernel.run("%%gpuprofile p\nmodel.fit(x, y, verbose=0);")
    assert kernel.profile()["modules"][1]["name"] == "net.heavy (Dense)"
    reply = kernel.run(
        f"""
        %%gpuprofile p
        with tf.profiler.experimental.Profile("own-{jit_compile}"):
            model.fit(x, y, verbose=0)
        """
    )
    assert "started its own TensorFlow profiler" in reply.text
    loaded = kernel.value(f"nbprof.load('own-{jit_compile}').to_dict()")
    assert loaded["modules"][1]["name"].startswith("net_1.heavy")
    assert len(loaded["steps"]) == 20
    assert not any("Executor" in each["name"] for each in loaded["operators"])


def test_a_trace_that_is_already_running_is_left_alone(kernel):
    kernel.run("tf.profiler.experimental.start('running')")
    assert "another TensorFlow trace was running" in kernel.run("%%gpuprofile\na @ a;").text
    kernel.run("tf.profiler.experimental.stop()")
    kernel.run("%%gpuprofile\na @ a;")
    assert "MatMul" in by_name(kernel.profile()["operators"])


def test_the_limit_ends_the_trace(kernel):
    kernel.run("%%gpuprofile --limit 20\nfor _ in range(30_000):\n    a + a")
    profile = kernel.profile()
    assert profile["truncated"]
    assert 100 < by_name(profile["operators"])["AddV2"]["count"] < 15_000


def test_a_slow_pipeline_is_named_and_its_fix_works(kernel):
    setup = """
        small = keras.Sequential([keras.layers.Dense(4)])
        small.compile("sgd", "mse")
        def slow(*batch):
            tf.py_function(lambda: time.sleep(0.07) or 0, [], tf.int32)
            return batch
        data = tf.data.Dataset.from_tensor_slices((x[:630], y[:630])).batch(32).map(slow)
        small.fit(data.take(1), verbose=0);
        """
    # A step takes 45 ms, however quick this machine is, so that two calls at once keep up.
    kernel.run("nap = lambda: time.sleep(0.045)")
    kernel.run("pause = keras.callbacks.LambdaCallback(on_batch_end=lambda b, logs: nap())")
    notebook = Notebook(kernel, setup, "small.fit(data, verbose=0, callbacks=[pause]);")
    assert [each["samples"] for each in kernel.profile()["steps"]] == [32] * 19 + [22]
    assert "EagerPyFunc" not in by_name(kernel.profile()["operators"])
    notebook.check_fix("dataloader", "num_parallel_calls=tf.data.AUTOTUNE")


def test_an_eager_loop_has_its_updates_as_steps(kernel):
    kernel.run("weight, optimizer = keras.Variable(1.0), keras.optimizers.SGD()")
    loop = "for count in range(20):\n    optimizer.apply([tf.constant(1.0)], [weight])"
    kernel.run(f"%%gpuprofile --skip 2 --steps 4 --stop\n{loop}")
    assert (len(kernel.profile()["steps"]), kernel.value("count")) == (4, 5)


def test_tracing_jax_leaves_tensorflow_working(kernel):
    kernel.run("import jax.numpy as jnp\nz = jnp.ones(2)")
    kernel.run("%%gpuprofile --framework jax\nz + z\nlist(tf.data.Dataset.range(2));")
    assert "in JAX" in kernel.value("str(nbprof.last())")
    assert kernel.value("float(tf.Variable(2.0))") == 2


def test_predict_in_a_callback_is_named_and_is_not_the_eager_steps_cost(kernel):
    setup = """
        eager = keras.Sequential([keras.layers.Dense(4)])
        eager.compile("sgd", "mse", run_eagerly=True)
        class Curve(keras.callbacks.Callback):
            def on_train_batch_end(self, *_, **__):
                for _ in range(2):
                    self.model.predict(x[:8], verbose=0)
        eager.fit(x[:32], y[:32], verbose=0, callbacks=[Curve()]);
        """
    cell = "eager.fit(x[:256], y[:256], verbose=0, callbacks=[Curve()]);"
    finding = Notebook(kernel, setup, cell).findings[0]
    assert "`predict_on_batch`" in finding["advice"]
    assert finding["line"] == 6
