"""Everyday tasks, done as a newcomer would, in JupyterLab and Notebook."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SETUP = """
from tests.support.traces import Job
job = Job()
for step in job.steps(20):
    for product in range(3):
        job.run(2000 + 500 * (step == 7 and product == 1), "aten::addmm", "ampere_sgemm_64x64_nn")
        job.run(100, "aten::addmm_", "bias_kernel")
    if step == 15:
        job.run(50, "aten::sort", "rare_kernel")
    job.wait()
job.profile()
"""


def find_and_search(timeline, report):
    report.get_by_title("Rule: fp32-matmul").click()
    expect(timeline.lit).to_contain_text("without the tensor cores")
    expect(timeline.found).to_have_text("60 found")
    timeline.page.keyboard.press("l")
    expect(timeline.found).to_have_text("23 of 60")
    expect(timeline.details).to_contain_text("2.50 ms")

    report.get_by_text("rare_kernel", exact=True).click()  # It lies outside the view.
    expect(timeline.lit).to_contain_text("Highlighted: rare_kernel")
    expect(timeline.found).to_have_text("1 of 1")
    expect(timeline.details).to_contain_text("aten::sort")

    timeline.search.fill("aten::addmm ")
    expect(timeline.found).to_have_text("60 found")
    timeline.search.press("Escape")
    expect(timeline.lit).to_be_hidden()


def use_only_the_keyboard(timeline):
    keyboard = timeline.page.keyboard
    for key in ("Escape", "0", "ArrowDown", "."):
        keyboard.press(key)
    expect(timeline.details).to_contain_text("Step 10")
    keyboard.type("mg")
    expect(timeline.details).to_contain_text("selected")
    expect(timeline.frames.first).to_have_text("All · 6.30 ms (100%)")
    keyboard.press("Shift+ArrowRight")
    expect(timeline.frames.first).not_to_contain_text("6.30 ms")
    keyboard.press("Escape")
    expect(timeline.frames.first).to_have_text("All · 127 ms (100%)")

    timeline.frames.first.focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        keyboard.press(key)
    expect(timeline.frames).to_contain_text(["All", "aten::addmm_ · 6.00 ms", "bias_kernel"])
    expect(timeline.frames.nth(1)).to_be_focused()
    timeline.node.get_by_role("button", name="Highlight this frame").press("Enter")
    expect(timeline.found).to_have_text("180 found")  # 60 operators, their launches and kernels.


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_from_a_finding_to_the_flame_graph(new_notebook, app):
    notebook = new_notebook(SETUP, "last = 1", app=app)
    notebook.run(0)
    timeline = notebook.timeline(0)
    report, sources = notebook.output(0).locator(".nbprof-report"), notebook.sources
    expect(report.locator("code", has_text="set_float32_matmul_precision")).to_be_visible()
    header = report.get_by_role("button", name="mean")
    expect(header).to_have_accessible_description("The average time of one. Press to sort.")
    find_and_search(timeline, report)
    use_only_the_keyboard(timeline)
    assert notebook.sources == sources
