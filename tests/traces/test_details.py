"""The events' arguments, against the raw JSON of real recordings."""

import gzip
import json
from collections import Counter

import pytest

import nbprof
from tests.traces.conftest import needs

pytestmark = pytest.mark.traces

INPUTS = {
    "input_types": "Input type",
    "input_shapes": "Input Dims",
    "input_strides": "Input Strides",
}
LAUNCH = {
    "grid": "grid",
    "block": "block",
    "registers_per_thread": "registers per thread",
    "shared_memory_bytes": "shared memory",
    "occupancy_percent": "est. achieved occupancy %",
}
COLLECTIVE = {
    "collective": "Collective name",
    "elements_in": "In msg nelems",
    "elements_out": "Out msg nelems",
    "group_size": "Group size",
}
WAIT = {
    "wait": "cuda_sync_kind",
    "wait_on_correlation": "wait_on_cuda_event_record_corr_id",
    "wait_event_id": "wait_on_cuda_event_id",
}
CASES = {
    "a100-ddp-nccl-metadata.json.gz": LAUNCH | COLLECTIVE,
    "a100-alexnet-cuda-sync.json.gz": LAUNCH | WAIT,
    "b200-llm-eager.json.gz": INPUTS | LAUNCH | COLLECTIVE,
    "mi300x-resnet-rccl.json.gz": INPUTS | COLLECTIVE,
}


def frozen(value):
    return tuple(map(frozen, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in CASES])
def test_each_event_has_its_own_arguments(folder, name):
    raw, profile = (
        json.loads(gzip.decompress((folder / name).read_bytes())),
        nbprof.load(folder / name),
    )
    spans = [e for e in raw["traceEvents"] if e["ph"] == "X" and "External id" in e.get("args", {})]
    for column, key in CASES[name].items():
        expected = Counter(
            (span["name"], span["args"]["External id"], frozen(span["args"][key]))
            for span in spans
            if span["args"].get(key, -1) not in (-1, [])
        )
        rows = profile.events[["name", "external_id", column]].dropna()
        assert expected
        assert Counter(rows.itertuples(index=False, name=None)) == expected, column
    counts = {device["id"]: device["numSms"] for device in raw["deviceProperties"]}
    assert all(row["sm_count"] == counts[row["index"]] for row in profile.to_dict()["devices"])
