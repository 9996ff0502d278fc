"""PyTorch's allocator snapshots, which are pickles and so must be read with care."""

import gzip
import os
import pickle
import random

import pytest

import nbprof
from nbprof.errors import FormatError
from nbprof.formats.io import limits
from nbprof.formats.io.plain_pickle import load_plain_data

MIB = 1 << 20


def frames(line):
    library = {"filename": "/x/site-packages/einops/einops.py", "line": 9, "name": "einsum"}
    return [library, {"filename": "/home/ann/run/train.py", "line": line, "name": "step"}]


def entry(action, at_mib, mib, line=1, **more):
    return {
        "action": action,
        "addr": at_mib * MIB,
        "size": mib * MIB,
        "frames": frames(line),
    } | more


def snapshot(*last_entries, **more):
    """A segment of 100 MiB, with 10 in use from before the history and 2 from line 7."""
    blocks = [(10, "active_allocated"), (40, "inactive"), (2, "active_allocated"), (48, "inactive")]
    blocks = [{"size": mib * MIB, "state": state, "frames": frames(7)} for mib, state in blocks]
    history = [
        entry("alloc", 10, 40, line=5),
        entry("alloc", 50, 2, line=7),
        entry("free_requested", 10, 40),
        entry("free_completed", 10, 40),
        *last_entries,
    ]
    history = [each | {"time_us": 1_700_000_000_000_000} for each in history]
    return {"segments": [{"address": 0, "blocks": blocks}], "device_traces": [history]} | more


@pytest.fixture
def load(tmp_path):
    def load(data, protocol=4):
        content = data if type(data) is bytes else pickle.dumps(data, protocol)
        (tmp_path / "snapshot.pickle").write_bytes(content)
        return nbprof.load(tmp_path / "snapshot.pickle")

    return load


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_totals_count_back_from_the_end_and_the_peak_is_split_by_line(load, protocol):
    figures = load(snapshot(), protocol).to_dict()
    (row,) = figures["memory"]
    keys = ("allocated_before", "peak_allocated", "allocated", "reserved", "largest_free_block")
    assert [row[f"{key}_bytes"] / MIB for key in keys] == [10, 52, 12, 100, 48]
    lines = {(r["file"], r["line"]): r["live_at_peak_bytes"] / MIB for r in figures["lines"]}
    assert lines == {("run/train.py", 5): 40, ("run/train.py", 7): 2}


def test_it_is_shown_and_saved_like_any_profile(load, tmp_path):
    profile = load(gzip.compress(pickle.dumps(snapshot())))
    assert "peaked at 52.0 MiB" in str(profile)
    assert "Segments" in profile._repr_html_()
    assert sum(layer.y for layer in profile.plot.memory().data).max() == 52
    profile.save(tmp_path / "again.nbprof")
    assert nbprof.load(tmp_path / "again.nbprof").to_dict() == profile.to_dict()


def test_the_chart_of_many_steps_comes_down_between_them(load):
    data = snapshot()
    step = [
        entry("alloc", 10, 40),
        entry("alloc", 52, 8),
        entry("free", 10, 40),
        entry("free", 52, 8),
    ]
    data["device_traces"] = [
        [
            each | {"time_us": 1 + 10_000 * (n // 200) + n % 200}
            for n, each in enumerate(step * 1000)
        ]
    ]
    layers = load(data).plot.memory().data
    time_ms, total = layers[0].x, sum(layer.y for layer in layers)
    assert len(total) < 4000
    assert total.max() == 60
    between_steps = time_ms.searchsorted([10 * n + 5 for n in range(19)]) - 1
    assert set(total[between_steps]) == {12}


def test_a_private_pool_is_neither_cache_nor_a_free_block(load):
    data = snapshot(entry("oom", 0, 300, device_free=0))
    blocks = [{"size": 600 * MIB, "state": "inactive"}]
    data["segments"].append({"address": 200 * MIB, "blocks": blocks, "segment_pool_id": (0, 1)})
    profile = load(data)
    assert not profile.findings
    assert profile.to_dict()["memory"][0]["largest_free_block_bytes"] == 48 * MIB
    assert "private pool" in str(profile)


def test_a_gap_on_another_stream_is_not_the_largest_free_block(load):
    data = snapshot(entry("oom", 0, 60, device_free=0, stream=0))
    blocks = [{"size": 55 * MIB, "state": "inactive"}, {"size": MIB, "state": "active_allocated"}]
    data["segments"].append({"address": 200 * MIB, "blocks": blocks, "stream": 94_000_000})
    assert "The largest free block is 48.0 MiB" in load(data).findings[0].message


def test_with_no_history_the_peak_is_unknown(load):
    profile = load(snapshot(device_traces=[[]]))
    assert profile.to_dict()["memory"][0]["peak_allocated_bytes"] is None
    assert "run/train.py line 7" in str(profile)


@pytest.mark.parametrize(("mib", "expands"), [(60, False), (60, True), (90, False)])
def test_a_failure_is_fragmentation_only_if_enough_was_free(load, mib, expands):
    failed = entry("oom", 0, mib, line=8, device_free=0)
    findings = load(snapshot(failed, allocator_settings={"expandable_segments": expands})).findings
    assert [(each.rule, each.line) for each in findings] == [("fragmentation", 8)] * (mib == 60)
    assert any("expandable" in each.advice for each in findings) == (mib == 60 and not expands)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_refers_to_code_is_refused_and_runs_nothing(load, tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(FormatError, match="refers to code"):
        load(snapshot(extra=Maker()), protocol)
    assert not (tmp_path / "made").exists()


def test_the_limits_hold(load, monkeypatch):
    deep, cycle = [], []
    cycle.append(cycle)
    for _ in range(limits.DEEPEST_PICKLE):
        deep = [deep]
    for extra in (deep, cycle):
        with pytest.raises(FormatError, match="nested over 32 deep"):
            load(snapshot(extra=extra))
    with pytest.raises(FormatError, match="keys are not text"):
        load(snapshot(extra={(1, 2): 3}))
    segment = {"address": 0, "blocks": [{"size": 512, "state": "inactive"}] * 3000}
    with pytest.raises(FormatError, match="over 5,000,000 blocks"):
        load({"segments": [segment] * 3000})
    monkeypatch.setattr(limits, "LARGEST_PICKLE_BYTES", 100)
    with pytest.raises(FormatError, match="max_entries"):
        load(snapshot())


def test_plain_data_reads_as_pickle_reads_it():
    chance = random.Random(1)
    scalars = [None, True, False, 0, 255, 70_000, -1, 2**40, -(2**70), 0.5, "", "é", "x" * 300]

    def value(depth):
        items = [value(depth - 1) for _ in range(chance.randrange(6))] if depth else []
        made = [items, tuple(items), {str(i): each for i, each in enumerate(items)}]
        return chance.choice(made if depth else scalars)

    for _ in range(200):
        data = value(3)
        content = pickle.dumps([data, data], chance.randrange(2, 6))
        assert load_plain_data(content, lambda *_: None) == [data, data]


def test_damaged_bytes_give_a_report_or_a_clear_error(load):
    chance, outcomes = random.Random(2), set()
    whole = pickle.dumps(snapshot(entry("oom", 0, 60, device_free=0)))
    for _ in range(600):
        content = bytearray(whole)
        for _ in range(chance.randrange(1, 3)):
            at = chance.randrange(len(content))
            content[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.randbytes(1)
        try:
            outcomes.add("nbprof failed" in str(load(bytes(content))))
        except FormatError:
            outcomes.add("refused")
    assert outcomes == {False, "refused"}


def test_wrong_values_give_a_report_or_a_clear_error(load):
    chance, outcomes = random.Random(3), set()
    wrong = [None, -1, 0, 2**41, 2**52, 2**63, 1.5, "alloc", "oom", [], {}, [[]], True]
    for _ in range(400):
        data = parent = snapshot(entry("oom", 0, 60, device_free=0))
        while True:
            key = chance.choice(list(parent) if type(parent) is dict else range(len(parent)))
            if type(parent[key]) not in (dict, list) or chance.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = chance.choice(wrong)
        try:
            outcomes.add("nbprof failed" in load(data)._repr_html_())
        except FormatError:
            outcomes.add("refused")
    assert outcomes == {False, "refused"}


@pytest.mark.parametrize(("mib", "advice"), [(10, "Lower the batch size"), (90, "smaller types")])
def test_the_largest_part_of_the_peak_gets_advice(load, mib, advice):
    data = snapshot()
    data["segments"][0]["blocks"][0]["size"] = mib * MIB
    assert advice in " ".join(str(load(data)).split())
