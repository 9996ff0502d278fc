"""A fault in one part of a report, a comparison or a chart costs that part, and one warning."""

import html
from dataclasses import replace

import pytest
from IPython.lib.pretty import pretty

import nbprof
from nbprof.analysis.recording import Analysis
from nbprof.errors import Faults
from nbprof.model.holders import DeviceAccount, HeldStorage, Holder, Inventory
from nbprof.model.state import DeviceState, Snapshot
from nbprof.views import plots
from nbprof.views.render import interactive, text
from nbprof.views.report import comparison, memory, state
from nbprof.views.report.blocks import Fold
from nbprof.views.report.profile import build, rankings
from tests.support.made_up import marked_trace, small_profile
from tests.support.traces import Job, profile_from

WARNING = "(ValueError: injected)."


def broken(*_):
    raise ValueError("injected\nwith a second line")


def words(report):
    return " ".join(str(report).split())


def lost_blocks(whole, report):
    """Name the blocks that changed or went. A fold that opened in their place is no change."""
    kept = [replace(b, is_open=False) if isinstance(b, Fold) else b for b in report.blocks]
    return {getattr(b, "title", type(b).__name__) for b in whole.blocks if b not in kept}


@pytest.mark.parametrize(
    ("module", "maker", "part"),
    [
        (build, "headline", "Group"),
        (build, "faster_gpu_sentence", "Details"),
        (build, "window_sentence", "Details"),
        (build, "vitals", "Group"),
        (build, "time_bar", "TimeBar"),
        (build, "source_table", "Your code, in all the traced time"),
        (build, "build_overview", "Overview"),
        (build, "device_sentence", "Details"),
        (build, "compiles_table", "Compiles"),
        (rankings, "module_tree", "Modules"),
    ],
)
def test_a_part_of_the_report_fails_alone(monkeypatch, faults, module, maker, part):
    trace = replace(marked_trace(), step_marks=())
    whole = profile_from(trace)._report
    monkeypatch.setattr(module, maker, broken)
    profile = profile_from(trace)
    assert lost_blocks(whole, profile._report) == {"Warnings", part}
    assert words(profile).count(WARNING) == profile._repr_html_().count(WARNING) == 1
    assert "in broken" in faults.take()


@pytest.mark.parametrize(
    "name",
    [name for name, member in vars(Analysis).items() if not callable(member) and name[0] != "_"],
)
def test_the_report_appears_whichever_part_of_the_analysis_fails(monkeypatch, faults, name):
    monkeypatch.setattr(Analysis, name, property(broken))
    profile = small_profile()
    shown = words(profile), html.unescape(profile._repr_html_())
    has_failed = bool(faults.take())
    for report in shown:
        assert (WARNING in report) <= has_failed
        assert "failed to write the report" not in report
        assert "failed to draw the report" not in report
    assert any(WARNING in report for report in shown) == has_failed


def test_tasks_that_fail_for_one_cause_share_a_warning(faults):
    found = Faults()
    for task in "aabcde":
        found.attempt(task, broken, None)
    found.attempt("divide", lambda: 1 / 0, None)
    assert found.warnings == (
        f"nbprof failed to a, to b, to c, and 2 more {WARNING}",
        "nbprof failed to divide (ZeroDivisionError: division by zero).",
    )
    assert faults.take().count("Traceback") == 6


@pytest.mark.parametrize("maker", ["build_timeline", "with_script"])
def test_the_static_report_outlives_its_timeline(monkeypatch, faults, tmp_path, maker):
    monkeypatch.setattr(interactive, maker, broken)
    pages = [small_profile()._repr_html_()]
    if maker == "build_timeline":
        small_profile().save(tmp_path / "p.html")
        pages.append((tmp_path / "p.html").read_text())
    for page in pages:
        assert "y = model(x)" in page
        assert page.count(f"failed to draw the timeline {WARNING}") == 1
    assert faults.take()


def test_text_stands_in_for_html_and_a_warning_for_text(monkeypatch, faults):
    monkeypatch.setattr(interactive, "render_html", broken)
    assert small_profile()._repr_html_().startswith("<pre>nbprof failed to draw the report")
    assert "y = model(x)" in small_profile()._repr_html_()
    assert "<img" not in small_profile()._repr_html_()
    monkeypatch.setattr(text, "render_text", broken)
    assert str(small_profile()) == f"nbprof failed to write the report {WARNING}"
    assert faults.take()


def run_of(kernel_us):
    job = Job()
    for _ in job.steps(8):
        job.run(kernel_us, name="gemm")
        job.wait()
    return job.profile()


@pytest.mark.parametrize(
    "broken_part", [(comparison, "changed_lines", broken), (Analysis, "lines", property(broken))]
)
def test_a_comparison_keeps_its_verdict_and_other_tables(monkeypatch, faults, broken_part):
    before, after = run_of(4000), run_of(1000)
    monkeypatch.setattr(*broken_part)
    result = nbprof.compare(before, after)
    assert result.verdict == "faster"
    for report in (words(result), result._repr_html_()):
        assert report.count(WARNING) == 1
        assert "gemm" in report
        assert "No line, kernel" not in report
    assert faults.take()


def a_state():
    device = DeviceState(cuda_index=0, primary_context=True, reserved_bytes=1 << 20)
    return nbprof.State(Snapshot(driver="initialised", fork_safe=False, devices=(device,)))


def a_memory():
    holder = Holder("x", "variable", "cuda:0", 512, (HeldStorage("x", 512, ()),))
    return nbprof.Memory(Inventory((holder,), (DeviceAccount("cuda:0", 512),)))


@pytest.mark.parametrize(
    ("make", "module", "maker", "part"),
    [
        (a_state, state, "_changes", "Group"),
        (a_state, state, "_row", "Grid"),
        (a_state, state, "_details", "Sentences"),
        (a_memory, memory, "_held", "Headline"),
        (a_memory, memory, "_causes", "Group"),
        (a_memory, memory, "_in_brief", "Holder"),
        (a_memory, memory, "_account_row", "Grid"),
    ],
)
def test_a_part_of_the_state_or_the_memory_fails_alone(
    monkeypatch, faults, make, module, maker, part
):
    whole = make()._report
    monkeypatch.setattr(module, maker, broken)
    result = make()
    assert lost_blocks(whole, result._report) == {"Warnings", part}
    assert words(result).count(WARNING) == result._repr_html_().count(WARNING) == 1
    assert "in broken" in faults.take()


def test_a_panel_of_a_chart_fails_alone(monkeypatch, faults, capsys):
    result = nbprof.compare(run_of(4000), run_of(1000))
    monkeypatch.setattr("nbprof.views.plots.comparison.changed_lines", broken)
    assert "GPU time by kernel" in [each.text for each in result.plot().layout.annotations]
    assert capsys.readouterr().err.splitlines() == [
        f"nbprof failed to draw the panel '{where} time by line' {WARNING}"
        for where in ("GPU", "Host")
    ]
    assert faults.take()


def test_a_chart_that_fails_says_so_and_a_bad_argument_still_raises(monkeypatch, faults):
    monkeypatch.setattr(plots, "steps_figure", broken)
    (note,) = small_profile().plot.steps().layout.annotations
    assert note.text.replace("<br>", " ") == f"nbprof failed to draw this chart {WARNING}"
    assert faults.take()
    with pytest.raises(nbprof.Error, match="whole number"):
        small_profile().plot.kernels(top=2.5)


def test_ipython_takes_the_whole_report_as_a_results_text():
    profile = small_profile()
    for result in (profile, nbprof.compare(profile, profile)):
        assert pretty(result) == str(result)
