"""What JAX and TensorFlow would record on a GPU. These traces are made up."""

import json

import nbprof
from tests.support.kernel import by_name

GPU, HOST, STREAM, MAIN, WORKER = 1, 501, 7, 1, 2


def span(pid, tid, name, start, duration, **args):
    return {
        "ph": "X",
        "pid": pid,
        "tid": tid,
        "name": name,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def launched(thread, number, start, duration, **args):
    """A launch of 5 µs, and its kernel."""
    return [
        span(HOST, thread, "kernel", start, 5, correlation_id=number),
        span(GPU, STREAM, "kernel", start + 10, duration, correlation_id=number, **args),
    ]


def loaded(tmp_path, events):
    names = [(GPU, None, "/device:GPU:0"), (HOST, None, "/host:CPU"), (GPU, STREAM, "Stream #7")]
    rows = [
        {"ph": "M", "pid": pid, "tid": tid or 0, "args": {"name": name}}
        | {"name": "thread_name" if tid else "process_name"}
        for pid, tid, name in names
    ]
    (tmp_path / "made.trace.json").write_text(
        json.dumps({"displayTimeUnit": "ns", "traceEvents": rows + events})
    )
    return nbprof.load(tmp_path / "made.trace.json").to_dict()


def test_tensorflows_kernels_go_to_operators_and_layers_and_a_fallback_is_found(tmp_path):
    events = []
    for step in range(6):
        start = step * 10_000
        events += [
            span(HOST, MAIN, "train", start, 9900, tf_function_call="notTraced-nonXla"),
            span(HOST, WORKER, "ExecutorState::Process", start + 5, 9800),
            *launched(WORKER, 2 * step + 1, start + 10, 1000, tf_op="net/conv/Conv2D:Conv2D"),
            span(HOST, WORKER, "net/pick/Unique:Unique", start + 1100, 5000),
            *launched(
                WORKER,
                2 * step + 2,
                start + 6200,
                3000,
                tf_op="gradient_tape/net/conv/Conv2D/G:Filter",
            ),
        ]
    profile = loaded(tmp_path, events)
    gpu_ns = {each["name"]: each["self_gpu_ns"] for each in profile["operators"] if each["gpu_ns"]}
    assert gpu_ns == {"Conv2D": 6_000_000, "Filter": 18_000_000}
    layer = by_name(profile["modules"])["net.conv"]
    assert (layer["count"], layer["gpu_ns"], layer["backward_gpu_ns"]) == (6, 6_000_000, 18_000_000)
    assert by_name(profile["phases"])["backward"]["gpu_ns"] == 18_000_000
    assert len(profile["steps"]) == 6
    finding = profile["findings"][0]
    assert (finding["rule"], finding["message"]) == ("cpu-operator", "The costliest was Unique.")


def test_reading_an_array_in_each_step_is_named(tmp_path):
    events = []
    for step in range(10):
        start = step * 3000
        events += [
            span(HOST, MAIN, "PjitFunction(train)", start, 900),
            *launched(MAIN, step + 1, start + 880, 2000),
            span(HOST, MAIN, "np.asarray(jax.Array)", start + 910, 2000),
        ]
    finding = loaded(tmp_path, events)["findings"][0]
    assert finding["rule"] == "sync"
    assert "reading an array" in finding["message"]
    assert "`float()`" in finding["advice"]
