"""What tracing TensorFlow costs: python -m benchmarks.keras_steps"""

import importlib.util
import tempfile
import time
from statistics import median

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.overhead import new_shell, run

MODULE = "benchmarks.keras_steps"
MODEL = """
%load_ext nbprof
import time, keras, numpy as np, tensorflow as tf
class Timer(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        self.times = []
    def on_train_batch_end(self, batch, logs):
        self.times.append(time.perf_counter())
model = keras.Sequential([keras.layers.Dense(64, "relu") for _ in range(8)])
model.compile("adam", "mse")
x, timer = np.ones((32 * 200, 64), "float32"), Timer()
def train():
    model.fit(x, x, callbacks=[timer], verbose=0)
    return float(np.median(np.diff(timer.times)))
train();
one = tf.ones(4)
"""
SPANS_PER_OPERATOR = 8
"""What TensorFlow records for one eager operator."""


def step_seconds():
    """Under nbprof and under TensorFlow's own profiler, taking turns."""
    shell, ours, theirs = new_shell(), [], []
    run(shell, MODEL)
    for _ in range(7):
        ours.append(run(shell, "%%gpuprofile --quiet\nstep = train()")["step"])
        with tempfile.TemporaryDirectory() as folder:
            cell = f"with tf.profiler.experimental.Profile({folder!r}):\n    step = train()"
            theirs.append(run(shell, cell)["step"])
    return median(ours), median(theirs)


def waits():
    """For the reports of 100,000 spans and of a million."""
    shell, seconds = new_shell(), []
    run(shell, MODEL)
    for spans in (1000, 100_000, 1_000_000):
        loop = f"for _ in range({spans // SPANS_PER_OPERATOR}):\n    one + one"
        names = run(shell, f"%%gpuprofile --limit inf\n{loop}\nend = time.perf_counter()")
        seconds.append(time.perf_counter() - names["end"])
    return seconds[1:]


def main():
    if not importlib.util.find_spec("tensorflow"):
        print("TensorFlow is not installed, so its benchmark did not run.")
        return
    card = Scorecard()
    ours, theirs = in_fresh_process(MODULE, "step_seconds")
    card.add(
        "A traced step, against its own profiler",
        ours / theirs,
        f"{1e3 * ours:.2f} ms",
        at_most=1.1,
    )
    small, large = in_fresh_process(MODULE, "waits")
    detail = f"{small:.1f} s and {large:.1f} s"
    card.add("The wait for each span, at 1M against 100k", large / small / 10, detail, at_most=1.25)
    card.finish()


if __name__ == "__main__":
    main()
