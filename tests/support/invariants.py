"""What must hold of every profile, whatever its trace. Each check raises if its rule is broken.

A fault in a part of a report raises nothing, but is logged, and that fails any test.
"""

import json
import re

import pytest

import nbprof
from tests.support.files import reloaded

CHANGES = ({"gpu": 0.5}, {"host": 0.5}, {"dataloader": 0}, {"gpu": 2}, {"host": 2})
_SIGNED = re.compile("clock_offset|start_ns|parameters|device$")
_OF_A_PEAK = r" (?:compute|memory|of (?:the GPU's limit|its|their))"
_IMPOSSIBLE_WORDS = {
    "a share is over 100%": rf"(?<![\w.,])(?!100%)(\d{{3,}}|\d+,\d+)(\.\d+)?%(?!{_OF_A_PEAK})",
    "a figure is negative": r"(?<![\w)])-[\d.,]+ ?(%|ns|µs|ms|s|[KMG]?i?B)(?!\w)",
    "a figure is not a number": r"\b(nan|inf)\b",
    "a cost is zero": r"(idle for|spent|take|took|waiting for) 0% of|(added|take) about 0 ns",
    "a fix changes nothing": r"would take about ([\d.,]+ \w+)( \([^)]*\))? instead of \1\b",
    "a GPU twice as fast saves over half": r"twice as fast would save about (5[2-9]|[6-9]\d|100)%",
}


def check_profile(profile, rng, other):
    """Check the whole, a range of it, and a comparison with another profile."""
    check_report(profile)
    check_predictions(profile)
    part = any_range(profile, rng)
    check_report(part)
    check_predictions(part)
    check_comparisons(profile, other)


def check_outputs(profile, rng, other, folder):
    """Check what is slower: a merged job, a saved file and the charts."""
    check_report(nbprof.merge([profile, other]))
    suffix = rng.choice([".nbprof", ".json"])
    assert reloaded(profile, folder / f"p{suffix}").to_dict() == profile.to_dict(), suffix
    events = profile.events
    assert (events.duration_ns >= 0).all()
    for name in dir(profile.plot):
        if not name.startswith("_"):
            assert getattr(profile.plot, name)().layout.title.text, name


def any_range(profile, rng):
    wall_ns = profile.to_dict()["wall_ns"]
    return profile.between(*sorted(rng.uniform(0, wall_ns) for _ in range(2)))


def check_report(profile):
    check_figures(profile.to_dict())
    check_shares(profile)
    assert "nbprof-report" in profile._repr_html_()
    prose = " ".join(str(profile).split())
    for rule, pattern in _IMPOSSIBLE_WORDS.items():
        found = re.search(pattern, prose)
        assert not found, f"{rule}: {prose[max(0, found.start() - 150) : found.end() + 70]}"


def check_shares(profile):
    """The findings and what they leave make up the window, and each has its share of the bar."""
    analysis = profile._analysis
    if not (time := analysis.breakdown):
        return
    assert sum(each.ns for each in analysis.shares) == pytest.approx(time.window_ns, abs=1000)
    in_the_bar = [each.ns / time.window_ns for each in analysis.shares if each.problem]
    assert in_the_bar == pytest.approx([f.share for f in profile.findings if f.share], abs=1e-3)


def check_figures(figures):
    json.dumps(figures, allow_nan=False)
    for path, value in _numbers(figures):
        assert value >= 0 or _SIGNED.search(path), f"{path} is {value}"
    traced_ns, devices = figures["traced_ns"], figures["devices"]
    assert traced_ns <= figures["wall_ns"]
    if breakdown := figures["breakdown"]:
        assert sum(breakdown["ns_by_cause"].values()) == breakdown["window_ns"]
    for device in devices:
        assert device["idle_ns"] is None or device["busy_ns"] + device["idle_ns"] == traced_ns
        assert device["comm_exposed_ns"] <= device["comm_ns"]
    assert _total(figures["kernels"], "total_ns") == _total(devices, "kernel_ns")
    gpu_ns = sum(_total(devices, f"{kind}_ns") for kind in ("kernel", "memcpy", "memset"))
    assert _total(figures["phases"], "gpu_ns") <= gpu_ns
    for table in ("operators", "lines"):
        assert _total(figures[table], "self_gpu_ns") <= gpu_ns, table
        for row in figures[table]:
            for column in ("cpu_ns", "gpu_ns"):
                assert (row[f"self_{column}"] or 0) <= (row[column] or 0), row
    for finding in figures["findings"]:
        assert finding["at_stake_ns"] <= traced_ns, finding
    assert _total(figures["findings"], "share") <= 1 + 1e-6, "the findings overlap"
    if not figures["ranks"]:
        assert _total(figures["findings"], "at_stake_ns") <= traced_ns, "the findings overlap"
        assert _total(figures["steps"], "elapsed_ns") <= figures["wall_ns"]


def check_predictions(profile):
    """No change gives back the recording. A change moves it the right way, within its factor."""
    for change in ({}, *CHANGES):
        if result := predicted(profile, **change):
            (factor,) = change.values() or [1]
            slack = 0.02 if change else 0.01
            least, most = (1 - slack) * min(factor, 1), (1 + slack) * max(factor, 1)
            assert least * result.before_ns <= result.after_ns <= most * result.before_ns, (
                f"{change}: {result}"
            )


def predicted(profile, **change):
    """The prediction, or None if it is refused."""
    try:
        return profile.what_if(**change)
    except nbprof.Error:
        return None


def check_comparisons(profile, other):
    assert nbprof.compare(profile, profile).verdict == "unclear"
    there, back = nbprof.compare(profile, other), nbprof.compare(other, profile)
    assert there.verdict != back.verdict or there.verdict == "unclear"
    assert str(there)
    assert there._repr_html_()
    json.dumps(there.to_dict(), allow_nan=False)


def _total(rows, column):
    return sum(row[column] or 0 for row in rows)


def _numbers(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, path)
    elif isinstance(value, int | float):
        yield path, value
