"""Reports of generated traces neither fail nor contradict themselves. `--seeds N` tries more."""

import json
import random

import pytest

import nbprof
from tests.support.files import load_bytes
from tests.support.generated import generate
from tests.support.invariants import check_outputs, check_profile, predicted

THOROUGH_EVERY = 10


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


def generated(seed):
    trace, _how = generate(seed)
    return load_bytes(json.dumps(trace).encode())


@pytest.fixture(scope="module")
def other():
    return generated(-1)


def test_a_generated_trace_breaks_no_rule(seed, other, tmp_path):
    if not generate(seed)[0]["traceEvents"]:
        with pytest.raises(nbprof.Error, match="no events"):
            generated(seed)
        return
    profile, rng = generated(seed), random.Random(seed)
    check_profile(profile, rng, other)
    if seed % THOROUGH_EVERY == 0:
        check_outputs(profile, rng, other, tmp_path)


def test_a_trace_with_all_its_records_gets_a_prediction():
    """Refusing every prediction would break no rule."""
    whole = [seed for seed in range(40) if generate(seed)[1] == "as generated"]
    assert len(whole) > 10
    assert [seed for seed in whole if predicted(generated(seed), gpu=0.5) is None] == []
