"""Small made-up Kineto traces. Times are in microseconds, as in the format."""

import io
import json

import numpy as np

from nbprof import Profile
from nbprof.formats.kineto import read_kineto
from nbprof.gpu.protocol import SAMPLED_FIELDS
from nbprof.model.samples import Samples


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


def samples_of(seconds, throttle_mask=0, **readings):
    """Samples of device 0. A reading that is not given failed."""
    count = len(seconds)
    fields = set(SAMPLED_FIELDS) - {"throttle_mask"}
    return Samples(
        time_ns=(np.array(seconds) * 1e9).astype(np.int64),
        device=np.zeros(count, np.int32),
        throttle_mask=np.zeros(count, np.int64) + throttle_mask,
        **{field: np.zeros(count) + readings.get(field, np.nan) for field in fields},
    )
