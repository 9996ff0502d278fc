"""Small made-up Kineto traces. Times are in microseconds, as in the format."""

import dataclasses
import io
import json
from contextlib import contextmanager

import numpy as np

import nbprof
from nbprof.formats.kineto.reader import read_kineto
from nbprof.formats.labels.labelling import labelled
from nbprof.gpu.protocol import SAMPLED_FIELDS
from nbprof.model.events import Events
from nbprof.model.recording import Recording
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
    return profile_from(read(document(events, **metadata)))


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


class Job:
    """Builds the trace of a host thread that feeds one GPU stream. Times are in microseconds."""

    def __init__(self):
        self.events, self.now, self.gpu_free_at, self._correlation = [], 1000.0, 0.0, 0

    def python(self, us):
        self.now += us

    def call(self, name, us, **args):
        self.events.append(span("cuda_runtime", name, self.now, us, **args))
        self.now += us

    @contextmanager
    def inside(self, name, cat="cpu_op", **args):
        start = self.now
        self.python(1)
        yield
        self.python(1)
        self.events.append(span(cat, name, start, self.now - start, **args))

    def range(self, name):
        return self.inside(name, "user_annotation")

    def add_range(self, name, start):
        self.events.append(span("user_annotation", name, start, self.now - start))

    def steps(self, count):
        for index in range(count):
            with self.range(f"ProfilerStep#{index}"):
                yield index

    def queue(self, name, us, api="cudaLaunchKernel", **args):
        self._correlation += 1
        self.call(api, 5, correlation=self._correlation)
        start = max(self.now, self.gpu_free_at)
        self.events.append(kernel(name, self._correlation, start, us, **args))
        self.gpu_free_at = start + us

    def run(self, us, operator="aten::add", name="some_kernel", **args):
        with self.inside(operator, **args):
            self.python(20)
            self.queue(name, us)

    def wait(self):
        self.call("cudaStreamSynchronize", max(0, self.gpu_free_at - self.now) + 3)

    def item(self):
        with self.inside("aten::item"), self.inside("aten::_local_scalar_dense"):
            self.wait()

    def upload(self, us, pinned=False, size=1 << 24):
        name = f"Memcpy HtoD ({'Pinned' if pinned else 'Pageable'} -> Device)"
        with self.inside("aten::copy_"):
            self.queue(name, us, "cudaMemcpyAsync", cat="gpu_memcpy", bytes=size)
            if not pinned:
                self.wait()

    def load(self, us, workers=False):
        kind = "MultiProcessing" if workers else "SingleProcess"
        with self.range(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"):
            self.python(us)

    def profile(self, capability=(8, 0), **trace_fields):
        device = {
            "id": 0,
            "name": "G",
            "computeMajor": capability[0],
            "computeMinor": capability[1],
        }
        trace = read(document(self.events, deviceProperties=[device]))
        return profile_from(changed(trace, **trace_fields))


def changed(trace, **fields):
    """Replace fields of a trace, whichever of its groups each is in. Options make it a live one."""
    if "options" in fields:
        fields["made_by"] = "nbprof"
    is_relabelled, no_roles = "framework" in fields, Events.of(trace.events.start_ns).role
    for group in ("provenance", "settings", "gaps", "memory", "devices"):
        old = getattr(trace, group)
        own = {name: fields.pop(name) for name in list(fields) if name in vars(old)}
        trace = dataclasses.replace(trace, **{group: dataclasses.replace(old, **own)})
    trace = dataclasses.replace(trace, **fields)
    if is_relabelled:
        trace = dataclasses.replace(trace, events=dataclasses.replace(trace.events, role=no_roles))
        return labelled(trace)
    return trace


def profile_from(trace):
    return nbprof.Profile(Recording.of(trace))


def trace_of(profile):
    (process,) = profile._analysis.processes
    return process.trace


def note_codes(profile):
    return [note.code for note in profile._analysis.notes]
