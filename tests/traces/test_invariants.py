"""Every real recording gives its whole report: as it is, in ranges, and with records lost."""

import gzip
import json
import random
from pathlib import Path

import pytest

import nbprof
from tests.support.files import load_bytes
from tests.support.generated import vary
from tests.support.invariants import check_predictions, check_profile, check_report
from tests.support.reports import check_the_first_screen
from tests.traces.conftest import FOLDER, needs

pytestmark = pytest.mark.traces

FILES = list(json.loads(Path(__file__).with_name("sources.json").read_text()))
JOBS = sorted({name.rpartition("/")[0] for name in FILES if "/rank-" in name})


def each_of(names):
    return pytest.mark.parametrize("name", [pytest.param(n, marks=needs(n)) for n in names])


@each_of([*FILES, *JOBS])
def test_a_recording_and_its_ranges_break_no_rule(name):
    profile, rng = nbprof.load(FOLDER / name), random.Random(name)
    check_profile(profile, rng, profile)
    check_the_first_screen(profile)
    wall_ns = profile.to_dict()["wall_ns"]
    instant_ns = rng.uniform(0, wall_ns)
    edges = [(0, wall_ns / 50), (0.98 * wall_ns, wall_ns), (instant_ns, instant_ns + 1000)]
    for start_ns, end_ns in [*edges, (instant_ns, instant_ns)]:
        check_report(part := profile.between(start_ns, end_ns))
        check_predictions(part)


@each_of([name for name in FILES if name.endswith(".json.gz")])
def test_a_damaged_or_skewed_recording_breaks_no_rule(name):
    rng = random.Random(name)
    trace = json.loads(gzip.decompress((FOLDER / name).read_bytes()), strict=False)
    varied, _how = vary(trace, rng)
    profile = load_bytes(json.dumps(varied).encode())
    check_report(profile)
    check_predictions(profile)
