"""The first screen, and where its clicks lead, on a laptop's screen in JupyterLab and Notebook."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

LAPTOP = {"viewport": {"width": 1440, "height": 900}}
MADE_UP = """
from tests.support.traces import Job
job = Job()
for step in job.steps(20):
    job.load(9000)
    with job.range("forward"):
        for product in range(3):
            job.run(2000 + 500 * (step == 7 and product == 1), "aten::addmm", "gemm")
    job.wait()
job.profile()
"""
SETUP = """
%load_ext nbprof
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): time.sleep(0.02); return torch.ones(4)
model = torch.nn.Linear(4, 4)
loader = torch.utils.data.DataLoader(Slow())
"""
LIVE = "%%gpuprofile\nfor x in loader:\n    model(x), nbprof.step()"
PICKED = "({ scene: { picked: { row, index } } }) => row.spans.startNs[index]"


def read_and_copy(notebook):
    report = notebook.output(1).locator(".nbprof-report")
    above = report.inner_text().split("Your code")[0]
    assert "dataloader" not in above
    assert len(re.findall(r"\d+%", above)) <= 5
    expect(report.get_by_text("These figures cover")).to_be_hidden()
    report.locator("summary", has_text="Details").click()
    expect(report.get_by_text("These figures cover")).to_be_visible()

    report.get_by_role("button", name="Copy this code").first.click()
    expect(report.get_by_text("Copied")).to_be_visible()
    copied = notebook.page.evaluate("navigator.clipboard.readText()")
    assert copied == report.locator("pre").first.text_content()
    assert "num_workers=" in copied


def follow_the_longest_kernel(timeline):
    timeline.node.get_by_role("button", name="Go to the longest kernel").click()
    expect(timeline.details).to_contain_text("2.50 ms")
    expect(timeline.details).to_be_in_viewport()
    kernel_ns = timeline.ask(PICKED)

    timeline.plot.press("ArrowUp")
    expect(timeline.details.locator(".heading")).to_contain_text("cudaLaunchKernel")
    launch_ns = timeline.ask(PICKED)
    assert 0 < kernel_ns - launch_ns < 2_100_000

    timeline.details.get_by_role("button", name="Go to this aten::addmm").click()
    expect(timeline.details.locator(".heading")).to_contain_text("aten::addmm")
    assert 0 <= launch_ns - timeline.ask(PICKED) < 30_000


def click_a_finding_and_a_row(timeline, report):
    timeline.node.get_by_role("button", name="Flame graph").click()
    expect(timeline.frames.first).to_be_in_viewport()
    whole = timeline.frames.first.inner_text()
    report.get_by_title("Rule: dataloader").click()
    expect(timeline.plot).to_be_in_viewport()
    expect(timeline.frames.first).to_have_text(whole)

    report.locator("summary", has_text="Annotations").click()
    report.locator("tr", has_text="forward").click()
    expect(timeline.lit).to_contain_text("Highlighted: forward")
    expect(timeline.plot).to_be_in_viewport()


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_the_first_screen_and_its_clicks(new_notebook, open_page, app):
    page = open_page(**LAPTOP, permissions=["clipboard-read", "clipboard-write"])
    notebook = new_notebook(SETUP + "import nbprof", LIVE, MADE_UP, app=app, page=page)
    notebook.run(0, 1)
    read_and_copy(notebook)
    notebook.run(2)
    timeline = notebook.timeline(2)
    follow_the_longest_kernel(timeline)
    click_a_finding_and_a_row(timeline, notebook.output(2).locator(".nbprof-report"))
