import gzip
import json

import pytest

import nbprof
from tests.support.files import load_bytes
from tests.support.traces import note_codes
from tests.traces.conftest import recordings

pytestmark = pytest.mark.traces


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_no_recording_is_taken_for_skewed(path, reference):
    assert "skew" not in note_codes(nbprof.load(path))


@pytest.mark.parametrize("skew_us", [-2000, 200, 2000])
@pytest.mark.parametrize("name", ["b200-llm-eager", "rtx4090-llama-two-ranks/rank-0"])
def test_planted_skew_changes_no_cause(folder, name, skew_us):
    path = folder / f"{name}.json.gz"
    document = json.loads(gzip.decompress(path.read_bytes()))
    for event in document["traceEvents"]:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            event["ts"] += skew_us
    true, corrected = nbprof.load(path), load_bytes(json.dumps(document).encode())
    assert "skew" in note_codes(corrected)
    assert [f.rule for f in corrected.findings] == [f.rule for f in true.findings]
    (before,), (after,) = (profile.to_dict()["devices"] for profile in (true, corrected))
    margin_ns = 0.03 * before["idle_ns"]
    assert after["idle_by_cause"] == pytest.approx(before["idle_by_cause"], abs=margin_ns)
