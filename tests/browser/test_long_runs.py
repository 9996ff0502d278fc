"""The early report, in a notebook whose cell is still running."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

CELL = """%%gpuprofile --steps 5
while not os.path.exists("go-on"):
    torch.ones(64, 64).mm(torch.ones(64, 64)), time.sleep(0.005)
    nbprof.step()"""


def test_it_can_be_read_and_zoomed_and_one_report_is_left(new_notebook, server):
    notebook = new_notebook("%load_ext nbprof\nimport os, time, nbprof, torch", CELL)
    notebook.run(0)
    notebook.start(1)
    output = notebook.output(1)
    expect(output).to_contain_text("a step")
    expect(output.locator(".nbprof-report")).to_contain_text("time.sleep")
    timeline = notebook.timeline(1)
    start, end = timeline.shown_ns
    timeline.plot.press("w")
    assert timeline.shown_ns[1] - timeline.shown_ns[0] < end - start
    expect(notebook.prompt(1)).to_have_text("[*]:")

    (server.folder / "go-on").touch()
    expect(notebook.prompt(1)).to_have_text("[2]:")
    expect(output).not_to_contain_text("Still running")
    expect(output.locator(".nbprof-report")).to_have_count(1)
