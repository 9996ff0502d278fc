"""Outputs, widgets and charts in JupyterLab, with a kernel."""

import pytest
from playwright.sync_api import expect

from tests.support.made_up import HOSTILE

pytestmark = pytest.mark.browser

SETUP = "import ipywidgets, nbprof, os, time\nfrom tests.support.made_up import *"


def test_a_live_cell_is_tied_to_its_lines_and_keeps_jupyters_keys(new_notebook):
    notebook = new_notebook(
        "%load_ext nbprof\nimport torch\nx = torch.ones(1200, 1200)",
        "%%gpuprofile\ny = x + 1\nz = torch.mm(x, y)",
        "print('the next cell')",
    )
    notebook.run(0, 1)
    timeline, keyboard = notebook.timeline(1), notebook.page.keyboard
    timeline.click("aten::mm")
    expect(timeline.details).to_contain_text("z = torch.mm(x, y) In[2] line 3")

    start, end = timeline.shown_ns
    keyboard.type("wadd")  # To Jupyter, A adds a cell and D, D deletes one.
    assert timeline.shown_ns[1] - timeline.shown_ns[0] == pytest.approx((end - start) / 1.5)
    keyboard.type("/add")
    expect(timeline.node.get_by_placeholder("Search")).to_have_value("add")
    expect(notebook.page.locator(".jp-Cell")).to_have_count(3)

    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(timeline.node.locator(".frame")).to_have_css("color-scheme", "dark")
    notebook.command("apputils:change-theme", theme="JupyterLab Light")
    expect(timeline.node.locator(".frame")).to_have_css("color-scheme", "light")

    timeline.plot.focus()
    keyboard.press("Shift+Enter")
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[3]:")


def test_the_widgets_selection_goes_both_ways(new_notebook):
    notebook = new_notebook(
        SETUP,
        """
        p = small_profile()
        w, label = p.widget(), ipywidgets.Label()
        def count_kernels(change):
            label.value = f"{len(p.between(*change.new).kernels)} of 2"
        w.observe(count_kernels, "selection")
        ipywidgets.Tab([ipywidgets.HBox([w, label])])
        """,
        "print([round(t, -4) for t in w.selection], list(p.between(*w.selection).kernels.name))",
        "w.selection = (600_000, 700_000)",
    )
    notebook.run(0, 1)
    timeline = notebook.timeline(1)
    timeline.drag(0.1, 0.55)
    expect(notebook.output(1).locator(".widget-label")).to_have_text("1 of 2")
    notebook.run(2)
    expect(notebook.output(2)).to_contain_text("[100000, 550000] ['gemm']")
    notebook.run(3)
    expect(timeline.details).to_contain_text("100 µs selected")
    expect(timeline.details).to_contain_text(HOSTILE)


def test_full_detail_comes_over_the_link_and_zoom_needs_no_kernel(new_notebook):
    notebook = new_notebook(
        SETUP,
        "display(large_profile())\nwhile not os.path.exists('go'): time.sleep(0.05)",
        "large_profile().widget()",
    )
    notebook.run(0)
    notebook.start(1)
    timeline = notebook.timeline(1)
    expect(timeline.status).to_contain_text("The rest comes from the kernel")
    timeline.plot.press("w")
    zoomed = timeline.shown_ns
    assert zoomed[0] > 0

    notebook.path.with_name("go").touch()
    expect(timeline.status).to_be_empty()
    assert timeline.shown_ns == zoomed
    timeline.node.get_by_placeholder("Search").fill("kernel_")
    expect(timeline.node.locator(".found")).to_have_text("200,000 found")

    notebook.save()
    assert notebook.path.stat().st_size < 520_000
    notebook.page.reload()
    notebook.wait_until_ready()
    expect(notebook.timeline(1).status).to_be_empty()
    notebook.run(2)
    expect(notebook.timeline(2).status).to_be_empty()


def test_charts_suit_any_theme_and_have_names_as_text(new_notebook):
    others = 'for chart in ("timeline", "steps", "devices"): display(getattr(p.plot, chart)())'
    notebook = new_notebook(SETUP, "p = profile_from(marked_trace()); p.plot.kernels()", others)
    notebook.run(0, 1, 2)
    expect(notebook.output(2).locator(".gtitle")).to_have_count(3)
    expect(notebook.output(1).locator(".ytick")).to_have_text(["gemm", HOSTILE])
    notebook.output(1).locator(".nsewdrag").hover(position={"x": 20, "y": 50})
    expect(notebook.output(1).locator(".hovertext")).to_contain_text(HOSTILE)

    # The page shows through, and no text is left in plotly's dark grey.
    styles = "nodes => [...new Set(nodes.map(node => getComputedStyle(node).%s))]"
    backgrounds = notebook.page.locator(".main-svg").evaluate_all(styles % "backgroundColor")
    labels = notebook.page.locator(".gtitle, .xtick text, .ytick text, .legendtext")
    assert backgrounds == ["rgba(0, 0, 0, 0)"]
    assert labels.evaluate_all(styles % "fill") == ["rgb(122, 122, 122)"]


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_live_views_move_under_run_all_and_say_when_they_stop(new_notebook, driver, app):
    driver.set_faults()
    notebook = new_notebook(SETUP, "nbprof.state().widget()", "time.sleep(600)", app=app)
    page, widget, panel = notebook.page, notebook.output(1), notebook.page.locator("#nbprof-gpus")
    notebook.wait_for_kernel()
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    page.evaluate("jupyterapp.shell.activateById('nbprof-gpus')")
    expect(widget.locator("section").first).to_contain_text("Throttlingnone")
    driver.set_faults("hot")
    for view in (widget, panel):
        expect(view.locator("section").first).to_contain_text("too hot")
        expect(view.locator(".status")).to_contain_text("Live.")
    expect(widget.locator(".nbprof-fallback")).to_be_hidden()
    expect(notebook.prompt(2)).to_have_text("[*]:")

    page.route("**/nbprof/devices*", lambda _: None)  # The panel's request stalls.
    expect(panel.locator(".status")).to_contain_text("Not live. These readings are from")
    page.unroute_all()
    notebook.restart_kernel()
    expect(widget.locator(".status")).to_contain_text("Not live. These readings are from")
    expect(panel.locator(".status")).to_contain_text("Live.")
