"""One lazy analysis serves a trace and a job, and survives a rule that fails."""

import re
from dataclasses import dataclass

import numpy as np
import pytest

import nbprof
from nbprof.analysis.core.figures import Name, combined
from nbprof.analysis.findings.rules.sync import Sync
from nbprof.model.allocations import Allocations
from tests.support.made_up import marked_trace, small_profile, small_trace
from tests.support.traces import changed, document, kernel, launch, profile_from, read


def as_job(*traces):
    return nbprof.merge(map(profile_from, traces))


def test_a_job_has_the_keys_and_the_sums_of_its_ranks():
    one, two = small_profile().to_dict(), as_job(small_trace(), small_trace()).to_dict()
    assert one.keys() == two.keys()
    for table in ("lines", "operators", "modules"):
        assert [row["gpu_ns"] for row in two[table]] == [2 * row["gpu_ns"] for row in one[table]]
    assert [row["line"] for row in two["lines"]] == [2, 3]


def test_a_job_has_the_time_bar_of_its_mean_rank_and_the_peak_of_its_fullest():
    def rank(size_bytes):
        one = np.ones(1, int)
        sizes = dict.fromkeys(("size_bytes", "allocated_bytes", "reserved_bytes"), size_bytes * one)
        allocations = Allocations(time_ns=one, lane=0 * one, device=0 * one, address=one, **sizes)
        return changed(small_trace(), allocations=allocations)

    text = str(as_job(rank(1024), rank(4096)))
    assert "computing 44% (400 µs), copies 11% (100 µs)" in text
    assert re.search(r"Memory at the peak, by line, rank 1\n *4.00 KiB", text)


def test_a_figure_must_declare_how_it_combines():
    @dataclass
    class Row:
        name: Name
        flops: int

    with pytest.raises(TypeError, match="flops"):
        combined([Row("a", 1)])


def test_compute_on_another_gpu_does_not_overlap_with_a_collective():
    events = [launch(1, 0), launch(2, 10), kernel("ncclAllReduce", 1, 20, 100)]
    figures = as_job(read(document([*events, kernel("gemm", 2, 20, 100, device=1)]))).to_dict()
    assert figures["ranks"][0]["comm_exposed_ns"] == 100_000
    assert [device["comm_exposed_ns"] for device in figures["devices"]] == [100_000, 0]


def test_a_table_runs_no_rule(monkeypatch):
    measured = []
    monkeypatch.setattr(Sync, "measure", measured.append)
    profile = small_profile()
    assert len(profile.lines) + len(profile.kernels) == 4
    assert not measured
    assert profile.findings == []
    assert len(measured) == 1


def test_a_rule_that_fails_costs_only_a_warning_and_is_logged(monkeypatch, faults):
    monkeypatch.setattr(Sync, "measure", lambda process: 1 / 0)
    profile = small_profile()
    assert len(profile.to_dict()["kernels"]) == 2
    assert "! nbprof failed to check for sync (ZeroDivisionError" in str(profile)
    assert "No rule found" not in str(profile)
    assert "1 / 0" in faults.take()


def test_a_trace_shifts_all_that_it_holds():
    trace = marked_trace().shifted(7)
    assert trace.traced.start_ns[0] == trace.line_log.runs.start_ns[0] == 7
    assert (trace.compiles[0].start_ns, trace.compiles[0].duration_ns) == (350_007, 100_000)
    assert trace.step_marks[0].time_ns == 500_007
    assert trace.signposts[0].time_ns == 750_007
