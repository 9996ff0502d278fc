"""The Kineto reader, on made-up files in each dialect."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

import nbprof
from nbprof.formats.io import input_file
from nbprof.formats.trace_event.microseconds import (
    INVALID,
    durations_to_nanoseconds,
    to_nanoseconds,
)
from tests.support.traces import (
    document,
    kernel,
    launch,
    operator,
    profile_from,
    profile_of,
    read,
    span,
)

STEP = [operator("aten::mm", 10, 10), launch(1, 12), kernel("gemm", 1, 30, 5)]


def names(trace):
    return [trace.strings[name] for name in trace.events.name]


@given(st.lists(st.decimals(-(10**15), 4 * 10**15, places=3) | st.decimals(0, 10**9, places=7)))
def test_microseconds_convert_exactly(values):
    for form in ("{:f}".format, lambda value: f"{value.normalize():f}", "{:e}".format):
        converted = to_nanoseconds([Raw(form(value)) for value in values])
        assert converted.tolist() == [round(value * 1000) for value in values]


@given(st.lists(st.decimals(0, 10**10, places=4) | st.decimals(0, 10**12, places=3)))
def test_durations_convert_exactly(values):
    converted = durations_to_nanoseconds([*map(float, values), None, "2"])
    assert converted.tolist() == [*(round(value * 1000) for value in values), INVALID, 2000]


@pytest.mark.parametrize("text", ["null", '"soon"', "1e400", "9" * 30, "[1]"])
def test_unusable_times_are_marked(text):
    assert to_nanoseconds([Raw("1.5"), Raw(text)]).tolist() == [1500, INVALID]


def test_epoch_timestamps_keep_every_digit():
    data = document([operator("a", "FIRST", 1), operator("b", "SECOND", 1)])
    data = data.replace(b'"FIRST"', b"1712195498123456.001")
    trace = read(data.replace(b'"SECOND"', b"1712195498123456.004"))
    assert trace.origin_ns == 1712195498123456001
    assert trace.events.start_ns.tolist() == [0, 3]


def test_metadata_after_the_events():
    devices = [{"id": 0, "name": "A"}, {"id": 1, "name": ""}]
    trace = read(
        document(
            STEP, baseTimeNanoseconds=10**18, deviceProperties=devices, distributedInfo={"rank": 3}
        )
    )
    assert trace.origin_ns == 10**18 + 10_000
    assert trace.devices.info_of(0).name == "A"
    assert trace.rank == 3


def test_device_properties():
    devices = [
        {"id": "2", "computeMajor": 8.0, "computeMinor": 0, "totalGlobalMem": 2**35},
        {"id": 3},
    ]
    trace = read(document(STEP, deviceProperties=devices))
    assert (trace.devices.info_of(2).capability, trace.devices.info_of(2).memory_bytes) == (
        (8, 0),
        2**35,
    )


def test_allocations_are_in_time_order_and_within_the_trace():
    def memory(ts, device_type, size, **totals):
        args = {"Device Type": device_type, "Device Id": 3, "Bytes": size, **totals}
        return {"ph": "i", "name": "[memory]", "pid": 100, "tid": 1, "ts": ts, "args": args}

    totals = {"Addr": 2**40, "Total Allocated": 512, "Total Reserved": 1024}
    trace = read(document([*STEP, memory(99, 0, -8), memory(11, 1, 512, **totals)]))
    assert {
        name: column.tolist() for name, column in trace.memory.allocations.columns().items()
    } == {
        "time_ns": [1000, 25_000],
        "lane": [trace.events.lane[0]] * 2,
        "device": [3, -1],
        "size_bytes": [512, -8],
        "address": [2**40, -1],
        "allocated_bytes": [512, -1],
        "reserved_bytes": [1024, -1],
    }
    assert trace.wall_ns == 25_000
    assert read(document(STEP)).memory.allocations is None


def test_the_oldest_dialect():
    events = [
        span(
            "Operator", "aten::mm", 10, 10, tid="5", **{"Input dims": [[2]], "Input type": ["int"]}
        ),
        span("Runtime", "cudaLaunchKernel", 12, 2, tid=5, correlation=1),
        span("Kernel", "gemm", 30, 5, tid="stream 7", correlation=1, device=0, stream=7),
    ]
    figures = profile_from(read(json.dumps(events).encode())).to_dict()
    assert figures["operators"][0]["gpu_ns"] == 5000
    assert figures["operators_by_shape"][0]["shapes"] == "int[2]"


def test_only_work_counts_as_busy_and_annotations_are_clipped():
    figures = profile_of(
        *STEP,
        span("Trace", "PyTorch Profiler (0)", 0, 1000),
        span("user_annotation", "open", 1, 900),
        kernel("open", 0, 1, 900, cat="gpu_user_annotation"),
        kernel("Stream Sync", 2, 20, 20, cat="cuda_sync"),
    ).to_dict()
    assert figures["wall_ns"] == 30_000
    assert figures["devices"][0]["busy_ns"] == 5000


@pytest.mark.parametrize("block_bytes", [1, 7, 100, 333])
@pytest.mark.parametrize("indent", [None, 2])
def test_any_cut_between_blocks_gives_the_same_events(monkeypatch, block_bytes, indent):
    monkeypatch.setattr(input_file, "BLOCK_BYTES", block_bytes)
    tricky = ['}, {"ph": "X"}]', "é漢", "plain"] * 4
    events = [
        span("cpu_op", name, i, 1, nested=[{"a": 1}, {"ph": 2}]) for i, name in enumerate(tricky)
    ]
    whole = {"traceEvents": events, "deviceProperties": [{"id": 0, "name": "A"}, {"id": 1}]}
    trace = read(json.dumps(whole, indent=indent, ensure_ascii=False).encode())
    assert names(trace) == tricky
    assert trace.notes == ()
    assert trace.devices.info_of(0).name == "A"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (b'say "hi"', 'say "hi"'),
        (rb"C:\Users\me", r"C:\Users\me"),
        (b"two\nlines", "two\nlines"),
        (b"bad \xff", "bad \ufffd"),
    ],
)
@pytest.mark.parametrize("position", [0, 3])
def test_names_that_kineto_leaves_unescaped(written, expected, position):
    events = [*STEP[:position], operator("NAME", 1, 1), *STEP[position:]]
    trace = read(document(events, traceName="x").replace(b"NAME", written))
    assert names(trace)[position] == expected
    assert len(trace.events) == 4
    assert trace.notes == ()


def test_losses_are_counted():
    events = [*STEP, kernel("unstamped", 2, 0, 0), operator("no time", None, 1), 42]
    trace = read(document(events))
    assert len(trace.events) == 3
    assert trace.wall_ns == 25_000
    assert trace.notes[0].text.endswith(": 3.")


def test_a_file_that_was_cut_off():
    data = document(STEP)
    trace = read(data[: data.index(b"gemm")])
    assert names(trace) == ["aten::mm", "cudaLaunchKernel"]
    assert trace.notes[0].code == "file-cut-off"


def test_gzip_is_recognised_by_content(tmp_path):
    (tmp_path / "trace").write_bytes(gzip.compress(document(STEP)))
    assert nbprof.load(tmp_path / "trace").to_dict() == profile_of(*STEP).to_dict()
