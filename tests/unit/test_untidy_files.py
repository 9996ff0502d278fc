"""Files as they really arrive: respelled, damaged, oversized, or something else altogether."""

import gzip
import json
import os
import pickle
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbprof
from nbprof.formats.io import limits
from nbprof.formats.opening.files import read_path
from tests.support.files import load_bytes, note_text, reloaded
from tests.support.ranks import rank_documents
from tests.support.traces import document, kernel, launch, note_codes, operator, span, trace_of

EVENTS = [
    event
    for i in range(1, 9)
    for event in (
        operator("mmé", 10 * i, 8.5),
        launch(i, 10 * i + 1),
        kernel("gemm", i, 10 * i + 4, 3),
    )
]
CLEAN = document(EVENTS, deviceProperties=[{"id": 0, "name": "A"}])
TEXT = json.dumps(json.loads(CLEAN), indent=1, ensure_ascii=False)


def outcome(data):
    """The profile, fully rendered, or None after a refusal in one line."""
    try:
        profile = load_bytes(data)
    except nbprof.Error as error:
        assert "\n" not in str(error)  # noqa: PT017
        return None
    assert str(profile)
    return profile


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(json.loads(CLEAN), separators=",:", sort_keys=True).encode(),
        TEXT.replace("\n", "\r\n").encode(),
        *(TEXT.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        gzip.compress(TEXT.encode("utf-16")),
        gzip.compress(gzip.compress(CLEAN)),
        gzip.compress(CLEAN[:99]) + gzip.compress(CLEAN[99:]) + bytes(9),
        CLEAN.replace(b"}\n  ],", b"},\n  ],"),
        CLEAN.replace(b'"schemaVersion"', rb'"mine": {oops}, "path": "C:\Users\", "schemaVersion"'),
    ],
    ids=lambda data: len(data),
)
def test_another_spelling_gives_the_same_result(data):
    assert load_bytes(data).to_dict() == load_bytes(CLEAN).to_dict()


@given(st.integers(0, len(CLEAN) - 1))
def test_a_cut_keeps_every_whole_event(size):
    whole = min(CLEAN[:size].count(b"\n    }"), len(EVENTS))
    profile = outcome(CLEAN[:size])
    assert (len(profile.events) if profile else 0) == whole
    assert not whole or size > len(CLEAN) - 9 or "file-cut-off" in note_codes(profile)


def test_cut_or_damaged_gzip_keeps_what_is_readable():
    data = gzip.compress(CLEAN)
    cut = load_bytes(data[:-60])
    assert 0 < len(cut.events) < len(EVENTS)
    assert "file-cut-off" in note_codes(cut)
    damaged = load_bytes(data[:-8] + bytes(8))
    assert len(damaged.events) == len(EVENTS)
    assert "file-damaged" in note_codes(damaged)


def test_damage_to_gzip_loses_nothing_that_comes_before_it():
    compressor = zlib.compressobj(wbits=zlib.MAX_WBITS | 16)
    half = CLEAN[: len(CLEAN) // 2]
    damaged = load_bytes(
        compressor.compress(half) + compressor.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 9
    )
    assert len(damaged.events) == len(load_bytes(half).events) > 0
    assert "file-damaged" in note_codes(damaged)


@settings(max_examples=400)
@given(
    st.booleans(),
    st.integers(0, len(CLEAN)),
    st.integers(0, 3),
    st.binary(max_size=3) | st.text('{}[]",:\\-e.9\n', max_size=3).map(str.encode),
)
def test_damage_never_loses_events_silently(sort_keys, position, removed, inserted):
    clean = json.dumps(json.loads(CLEAN), indent=2, sort_keys=sort_keys).encode()
    profile = outcome(clean[:position] + inserted + clean[position + removed :])
    assert profile is None or len(profile.events) == len(EVENTS) or trace_of(profile).notes


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
KEYS = [*EVENTS[2], "correlation", "device", "stream", "bytes", "Input type", "Call stack"]


@settings(max_examples=200)
@given(st.integers(0, 2), st.sampled_from(KEYS), JSON)
def test_any_value_anywhere_costs_at_most_its_own_event(index, key, value):
    event = EVENTS[index]
    change = {key: value} if key in event else {"args": event["args"] | {key: value}}
    profile = outcome(document([*EVENTS, event | change]))
    assert len(profile.events) >= len(EVENTS) + (not trace_of(profile).notes)


def test_zero_timestamps_do_not_stretch_the_trace():
    events = [operator("a", 17 * 10**14, 5), operator("b", 0, 3), kernel("c", 1, 0, 2)]
    profile = load_bytes(document(events))
    assert profile.to_dict()["wall_ns"] == 5000
    assert note_text(profile, "events-lost").endswith(" 2.")


def test_a_second_document_is_not_dropped_silently():
    assert f": {len(EVENTS)}." in note_text(load_bytes(CLEAN + CLEAN), "events-lost")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"cells": [], "nbformat": 4}', "notebook"),
        (b'{"a": 1}', "not a trace"),
        (b"[1, 2]", "no events"),
        (json.dumps([span("", "f", 1, 1)]).encode(), "no events"),
        (b"[" + b"1, " * 200, "not a trace"),
        (b"hello", "not JSON"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x1f\x8bjunk-junk-junk", "compression"),
        (pickle.dumps({"segments": []}), "memory snapshot"),
        (b"NVIDIA Tegra Profiler Report 2024", "nsys export --type sqlite"),
        (b"[" * 100_000, "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_with_the_cause(content, cause):
    with pytest.raises(nbprof.Error, match=cause):
        load_bytes(content)


@pytest.mark.parametrize(
    ("limit", "data"),
    [
        ("MOST_EVENTS", CLEAN),
        ("LARGEST_CONTENT_BYTES", CLEAN),
        ("LARGEST_JSON_VALUE_BYTES", b'{"a": "' + b"x" * 99),
        ("EXPANSION_GRACE_BYTES", gzip.compress(b"[" + b" " * 10**6)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(monkeypatch, limit, data):
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(nbprof.Error, match="the limit"):
        load_bytes(data)


def test_an_interrupt_stops_a_load(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (tmp_path / "trace").write_bytes(CLEAN)
    with pytest.raises(KeyboardInterrupt):
        read_path(tmp_path / "trace", interrupt)


def test_a_log_folder_gives_its_newest_readable_trace(tmp_path):
    with pytest.raises(nbprof.Error, match="no trace in this folder"):
        nbprof.load(tmp_path)
    os.mkdir(run := tmp_path / "run")
    (run / "config.json").write_text("{}")
    (run / "host.1700000000002.pt.trace.json").write_bytes(CLEAN)
    assert nbprof.load(tmp_path).to_dict() == load_bytes(CLEAN).to_dict()
    (run / "host.1700000000001.pt.trace.json").write_bytes(document(EVENTS[:3]))
    (run / "host.1700000000003.pt.trace.json").write_bytes(b'{"traceEvents": [')
    profile = nbprof.load(tmp_path)
    assert len(profile.events) == len(EVENTS)
    assert "3" in note_text(profile, "other-runs")


def test_whole_numbers_written_with_a_point():
    clean = rank_documents(steps=2)[1]
    pointed = json.dumps(json.loads(clean, parse_int=float)).encode()
    assert load_bytes(pointed).to_dict() == load_bytes(clean).to_dict()


@pytest.mark.parametrize("devices", [("1", "2"), ("GPU 1", "GPU 2")])
def test_devices_that_are_numbered_in_text_stay_apart(devices):
    events = [kernel("k", 1, 100, 30, device=device) for device in devices]
    assert [row["index"] for row in load_bytes(document(events)).to_dict()["devices"]] == [1, 2]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ({"rocprofiler-sdk-tool": []}, "rocprofv3"),
        (
            {"traceEvents": [{"args": {"name": "/gpu:0 Compute"}}, {"cat": "Op", "ph": "X"}]},
            "TensorFlow 1",
        ),
    ],
)
def test_another_profilers_json_is_named(content, named):
    with pytest.raises(nbprof.Error, match=named):
        load_bytes(json.dumps(content).encode())


def test_a_gpu_program_of_which_only_the_host_was_recorded_is_not_a_cpu_run():
    profile = load_bytes(document([operator("aten::cudnn_convolution", 1, 50)]))
    assert profile.to_dict()["gpu_trace"]["status"] == "missing"


def test_an_export_keeps_its_first_event_however_late_the_next(tmp_path):
    profile = load_bytes(document([kernel("k", 1, ts, 30) for ts in (1e12, 1e12 + 3.7e9)]))
    assert reloaded(profile, tmp_path / "p.json").to_dict() == profile.to_dict()


def test_a_generated_file_is_not_the_users_code():
    names = "train.py(10): main", f"/cache/ab/c{'a' * 51}.py(250): call"
    events = [span("python_function", name, 1 + i, 90 - 2 * i) for i, name in enumerate(names)]
    assert load_bytes(document(events)).lines.file.tolist() == ["train.py"]
