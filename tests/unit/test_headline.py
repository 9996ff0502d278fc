"""The headline, the findings and the tables tell one story."""

import re
from contextlib import ExitStack

import pytest

from nbprof.model.trace import Overhead
from tests.support.files import load_bytes
from tests.support.reports import details, finding_cards, source_rows, time_bar
from tests.support.traces import Job, document


def test_a_kernel_that_collectives_outrank_is_not_simply_the_costliest():
    job = Job()
    for stream, name, us in [(7, "gemm", 9000), (8, "ncclAllReduce", 9500)]:
        job.gpu_free_at = 0
        job.queue(name, us, stream=stream)
    profile = job.profile()
    assert list(profile.kernels.name) == ["ncclAllReduce", "gemm"]
    assert "Collectives aside, the costliest kernel was gemm" in details(profile)
    assert "gemm" not in profile._report.headline


def test_the_costliest_kernel_counts_its_launches_from_every_operator():
    job = Job()
    job.run(4000, "aten::mm", "gemm")
    job.run(4000, "aten::addmm", "gemm")
    job.run(5000, "CompiledFunction", "fused")
    assert job.profile()._report.headline.endswith("above all in gemm.")


def test_no_cause_is_called_the_largest_above_a_larger_finding():
    job = Job()
    for _ in range(60):
        job.run(150)
        job.call("cudaMemcpyFromSymbol", 350)
        job.call("cudaSetDevice", 400)
        job.python(60)
    profile = job.profile()
    report = profile._report
    assert profile.to_dict()["bottleneck"] == "launch"
    assert profile.findings[0].rule == "sync"
    assert "largest" not in report.headline
    share = re.search("[0-9]+%", finding_cards(profile)[0].figure)[0]
    assert report.headline.endswith("after a sync.")
    assert max(time_bar(profile).parts, key=lambda part: part.share).percent == share


def test_the_line_that_the_headline_names_is_in_the_table():
    job = Job()
    with ExitStack() as callers:
        for depth in range(30):
            callers.enter_context(job.inside(f"a.py({depth + 1}): caller", "python_function"))
        job.run(5000)
        job.wait()
        with job.inside("a.py(99): slow", "python_function"):
            job.python(20_000)
        job.run(30_000)
        job.wait()
    profile = load_bytes(document(job.events))
    assert "a.py line 99" in profile._report.headline
    assert "99" in [row.number for row in source_rows(profile)]


@pytest.mark.parametrize("steps", [2, 3])
def test_the_loaders_share_is_the_bars_with_or_without_steady_steps(steps):
    job = Job()
    job.run(10)
    for _ in job.steps(steps):
        job.load(40_000, workers=True)
        job.run(7000)
        job.wait()
    profile = job.profile()
    (finding,) = profile.findings
    (share,) = [part.percent for part in time_bar(profile).parts if part.label == "DataLoader"]
    assert finding_cards(profile)[0].figure.endswith(f"({share})")
    assert f"{finding.share:.0%}" == share


def tiny_kernels(kernel_us, overhead_share, method="estimated"):
    job = Job()
    for _ in range(200):
        job.run(kernel_us)
    added_ns = int(overhead_share * (job.now - 1000) * 1000)
    return job.profile(options=(), overhead=Overhead(added_ns, method, 0))


@pytest.mark.parametrize(
    ("share", "method", "is_in_doubt"),
    [(0.6, "estimated", False), (0.85, "measured", False), (0.85, "estimated", True)]
    + [(1, method, True) for method in ("estimated", "measured")],
)
def test_an_overhead_near_all_of_the_time_leaves_the_finding_with_a_doubt(
    share, method, is_in_doubt
):
    (finding,) = tiny_kernels(2, share, method).findings
    assert finding.rule == "launch-bound"
    assert ("by an amount that is not known" in finding.message) == is_in_doubt
    assert ("Without tracing, the share" in finding.message) != is_in_doubt


def test_idle_time_that_even_a_modest_overhead_explains_is_still_no_finding():
    assert [finding.rule for finding in tiny_kernels(18, 0).findings] == ["launch-bound"]
    assert tiny_kernels(18, 1).findings == []
