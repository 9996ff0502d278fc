"""Small made-up Kineto traces. Times are in microseconds, as in the format."""

import io
import json

from nbprof import Profile
from nbprof.formats.kineto import read_kineto


def span(cat, name, ts, dur, tid=1, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 100,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def operator(name, ts, dur, tid=1, sequence=None, backward=False):
    args = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": int(backward)}
    return span("cpu_op", name, ts, dur, tid, **args)


def launch(correlation, ts, name="cudaLaunchKernel", dur=2, tid=1):
    return span("cuda_runtime", name, ts, dur, tid, correlation=correlation)


def kernel(name, correlation, ts, dur, stream=7, device=0, cat="kernel", **args):
    return span(
        cat, name, ts, dur, stream, correlation=correlation, stream=stream, device=device, **args
    )


def document(events, **metadata):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **metadata}, indent=2).encode()


def read(data):
    return read_kineto(io.BytesIO(data))


def profile_of(*events, **metadata):
    return Profile(read(document(events, **metadata)))
