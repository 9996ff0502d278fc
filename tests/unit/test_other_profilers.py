"""Made-up files from Nsight Systems, XLA and the legacy profiler, and traces with stacks."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbprof
from nbprof.model.events import Kind
from nbprof.model.roles import Role
from tests.support.files import load_bytes
from tests.support.traces import document, kernel, launch, note_codes, span, trace_of

FIRST, SECOND = 1 << 24, 2 << 24


def nsight_export(*more):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(f"""
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
            INSERT INTO StringIds VALUES
                (1, 'gemm'), (2, 'cudaLaunchKernel_v7000'), (3, 'cudaLaunchKernel'), (4, 'open');
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
            INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
                (10, 20, {FIRST + 5}, 1, 2), (11, 19, {FIRST + 5}, 1, 3), (30, 40, {SECOND}, 1, 2);
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
            INSERT INTO NVTX_EVENTS VALUES (10, 25, 59, 'step', NULL, {FIRST + 5}),
                (12, NULL, 59, NULL, 4, {FIRST + 5}), (13, NULL, 34, 'mark', NULL, {FIRST + 5});
            CREATE TABLE TARGET_INFO_GPU (id, cuDevice, name);
            INSERT INTO TARGET_INFO_GPU VALUES (0, 1, 'other'), (1, 0, 'used');
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL
                (start, end, deviceId, streamId, correlationId, globalPid, demangledName);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (50, 60, 0, 7, 1, {FIRST}, 1);
            {";".join(more)}
        """)
        return database.serialize()


@pytest.mark.parametrize(
    ("kinds", "role"),
    [
        ("1, 1, 2", Role.UPLOAD),
        ("1, 0, 2", Role.PAGEABLE_UPLOAD),
        ("2, 2, 0", Role.PAGEABLE_DOWNLOAD),
        ("10, 2, 2", Role.PEER_COPY),
        ("13, 4, 4", Role.DEVICE_COPY),
    ],
)
def test_an_nsight_copy_has_the_role_of_its_kind(kinds, role):
    table = "CUPTI_ACTIVITY_KIND_MEMCPY"
    export = nsight_export(
        f"CREATE TABLE {table} (start, end, deviceId, streamId, copyKind, srcKind, dstKind)",
        f"INSERT INTO {table} VALUES (61, 70, 0, 7, {kinds})",
    )
    events = trace_of(load_bytes(export)).events
    assert events.role[events.is_a(Kind.MEMCPY)].tolist() == [role]


def test_nsight(tmp_path):
    (path := tmp_path / "odd ?#% name").write_bytes(nsight_export())
    profile = nbprof.load(path)
    figures, events = profile.to_dict(), profile.events
    assert (figures["devices"][0]["name"], figures["devices"][0]["busy_ns"]) == ("used", 10)
    coverage = figures["gpu_trace"]
    assert (coverage["launches"], coverage["launches_without_activity"]) == (2, 1)
    ranges = events[events.kind == "annotation"]
    assert dict(zip(ranges.name, ranges.end_ns, strict=True)) == {"step": 15, "open": 50}
    assert os.listdir(tmp_path) == [path.name]
    assert path.read_bytes() == nsight_export()
    assert load_bytes(gzip.compress(nsight_export())).to_dict() == figures


def test_a_graph_that_nsight_traced_whole_is_one_kernel():
    table = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
    columns = "start, end, deviceId, streamId, correlationId, globalPid, graphId"
    profile = load_bytes(
        nsight_export(
            f"CREATE TABLE {table} ({columns})",
            f"INSERT INTO {table} VALUES (60, 1000, 0, 7, 1, {SECOND}, 3)",
        )
    )
    figures = profile.to_dict()
    assert figures["devices"][0]["busy_ns"] == 950
    assert figures["gpu_trace"]["status"] == "complete"
    assert figures["kernels"][0]["name"] == "CUDA graph 3"
    assert "graphs-whole" in note_codes(profile)


def test_nsight_cannot_show_that_the_host_ran_python():
    profile = load_bytes(
        nsight_export(
            "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL",
            "DELETE FROM NVTX_EVENTS",
            "UPDATE StringIds SET value = 'cuMemGetInfo' WHERE id IN (2, 3)",
            f"INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (9000, 9010, {FIRST + 5}, 2, 2)",
        )
    )
    assert profile.to_dict()["bottleneck"] == "python"
    assert "Python" not in str(profile)


def test_a_cut_nsight_export_keeps_what_is_readable():
    double = "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL"
    profile = load_bytes(nsight_export(*[double] * 10)[:-4096])
    assert 0 < profile.kernels["count"][0] < 1024
    assert "file-damaged" in note_codes(profile)


def test_another_database_is_refused():
    with pytest.raises(nbprof.Error, match="not an export from Nsight"):
        load_bytes(nsight_export("DROP TABLE StringIds"))


@given(st.integers(0, 5), st.integers(-300, 120), st.binary(min_size=1, max_size=4))
def test_a_damaged_database_is_refused_or_usable(page, offset, noise):
    data = bytearray(nsight_export())
    position = (page * 4096 + offset) % (len(data) - 4)
    data[position : position + len(noise)] = noise
    try:
        profile = load_bytes(data)
    except nbprof.Error:
        return
    assert str(profile)


@pytest.mark.parametrize("order", [1, -1])
def test_xla(order):
    def event(name, pid, tid, ts, **args):
        return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": 2, "args": args}

    def label(kind, pid, tid, name):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    events = [
        label("process_name", 3, 0, "/device:GPU:2"),
        label("process_name", 701, 0, "/host:CPU"),
        label("thread_name", 3, 1, "Stream #14(Compute)"),
        label("thread_name", 3, 2, "XLA Ops"),
        event("$train.py:7 step", 701, 9, 1),
        event("fusion", 701, 9, 1, correlation_id="5"),
        event("fusion", 3, 1, 5, correlation_id="5"),
        event("fusion", 3, 2, 5),
        event("MemcpyH2D", 3, 1, 9, memcpy_details="kind:x size:64 dest:0"),
        {},
    ]
    figures = load_bytes(json.dumps({"traceEvents": events[::order]}).encode()).to_dict()
    (device,) = figures["devices"]
    assert (device["index"], device["busy_ns"], device["memcpy_bytes"]) == (2, 4000, 64)
    assert [(row["name"], row["count"]) for row in figures["kernels"]] == [("fusion", 1)]
    assert [(row["file"], row["gpu_ns"]) for row in figures["lines"]] == [("train.py", 2000)]


def test_the_legacy_profilers_gpu_spans_are_not_kernels():
    event = {"name": "mm", "ph": "X", "ts": 1, "dur": 26.700000000000003, "tid": 1}
    events = [event | {"pid": "CPU functions"}, event | {"pid": "CUDA functions"}]
    profile = load_bytes(json.dumps(events).encode())
    figures = profile.to_dict()
    assert figures["operators"][0]["cpu_ns"] == 26_700
    assert figures["gpu_trace"]["status"] == "missing"
    assert note_codes(profile) == ["gpu-records-missing"]


@pytest.mark.parametrize("as_events", [True, False])
def test_stacks_give_a_source_view(as_events):
    frames = ["/home/ann/a.py(1): main", "torch\nn\\x.py(2): call", "net/b.py(3): forward"]
    events = [span("python_function", name, 1 + i, 20 - 2 * i) for i, name in enumerate(frames)]
    if not as_events:
        events = [span("Operator", "mm", 3, 16, **{"Call stack": ";".join(frames[::-1])})]
    profile = load_bytes(document([*events, launch(1, 5), kernel("gemm", 1, 30, 4)]))
    rows = profile.lines[["file", "line", "source", "gpu_ns", "self_gpu_ns"]].values.tolist()
    assert rows == [["a.py", 1, "main", 4000, 0], ["net/b.py", 3, "forward", 4000, 4000]]
    assert "ann" not in "".join(profile.events.name)
