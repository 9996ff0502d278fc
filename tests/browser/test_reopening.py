"""One saved notebook, opened in each of the ways that a reader might."""

import shutil
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.browser import Timeline, new_page
from tests.support.lab import Notebook
from tests.support.made_up import HOSTILE

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def saved(browser, server):
    cells = ("from tests.support.made_up import *", "small_profile()", "large_profile()")
    server.write("saved.ipynb", *cells, "small_profile().widget()")
    notebook = Notebook(new_page(browser, []), server, "saved.ipynb")
    notebook.run(0, 1, 2, 3)
    expect(notebook.timeline(3).plot).to_be_visible()
    expect(notebook.output(3).locator(".nbprof-report:visible")).to_have_count(1)
    expect(notebook.timeline(2).status).to_be_empty()
    notebook.save()
    notebook.shut_down_kernel()
    notebook.page.context.close()
    return notebook.path


def jupyter(server, tool, *arguments):
    command = [sys.executable, "-m", tool, *map(str, arguments)]
    subprocess.run(command, env=server.environment, check=True, capture_output=True)


def assert_interactive(small, large):
    small.click("gemm")
    expect(small.details).to_contain_text("y = model(x) In[1] line 2")
    small.click(HOSTILE)
    expect(small.details).to_contain_text(HOSTILE)
    expect(large.status).to_contain_text("Reduced detail")
    expect(large.status).to_contain_text("Run the cell again")
    large.plot.press("w")
    assert large.shown_ns[0] > 0


def assert_widget_fell_back(container):
    report = container.locator(".nbprof-report:visible")
    expect(report).to_have_count(1)
    expect(report).to_contain_text("y = model(x)")
    assert container.inner_text().strip() == report.inner_text().strip()


def assert_static(container):
    expect(container.get_by_text("The GPU was idle for")).to_be_visible()
    expect(container.get_by_alt_text("GPU 0 over time: 56% busy")).to_be_visible()
    expect(container.get_by_text(HOSTILE)).to_have_count(2)  # Its section's summary and its row.
    expect(container.locator(".nbprof-timeline")).to_have_count(0)
    assert len(container.inner_text()) < 3000  # Neither the script nor the data is printed.


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_with_a_new_kernel(saved, server, open_page, app):
    shutil.copy(saved, saved.with_name("again.ipynb"))
    notebook = Notebook(open_page(), server, "again.ipynb", app)
    notebook.wait_for_kernel()
    assert_interactive(notebook.timeline(1), notebook.timeline(2))
    notebook.activate(3)
    assert_widget_fell_back(notebook.output(3))


def test_with_no_kernel(saved, server, open_page):
    server.write("other.ipynb", "")
    notebook = Notebook(open_page(), server, "other.ipynb")
    notebook.command("docmanager:open", path=saved.name, kernelPreference={"shouldStart": False})
    expect(notebook.page.get_by_text("No Kernel").first).to_be_attached()
    assert_interactive(notebook.timeline(1), notebook.timeline(2))
    notebook.activate(3)
    assert_widget_fell_back(notebook.output(3))


def test_untrusted(saved, server, open_page):
    content = nbformat.read(saved, 4)
    content.cells[0].source += "  # An edit breaks the signature."
    nbformat.write(content, saved.with_name("untrusted.ipynb"))
    notebook = Notebook(open_page(), server, "untrusted.ipynb")
    assert_static(notebook.output(1))
    notebook.activate(3)
    assert_widget_fell_back(notebook.output(3))


@pytest.mark.parametrize("flags", [[], ["--execute"]], ids=["saved", "executed"])
def test_as_html_offline(saved, server, open_page, tmp_path, flags):
    # nbconvert's own template would load these from the network.
    scripts = ("mathjax_url", "require_js_url", "mermaid_js_url", "jupyter_widgets_base_url")
    offline = [f"--HTMLExporter.{script}=data:text/javascript,//" for script in scripts]
    jupyter(server, "nbconvert", "--to=html", f"--output-dir={tmp_path}", *offline, *flags, saved)
    exported = tmp_path / "saved.html"
    assert exported.stat().st_size < 1_000_000

    page = open_page()
    page.goto(exported.as_uri())
    assert_interactive(*(Timeline(page.locator(".jp-OutputArea").nth(i)) for i in (0, 1)))
    page = open_page(java_script_enabled=False)
    page.goto(exported.as_uri())
    assert_static(page.locator(".jp-OutputArea").first)
