"""The "Profile this cell" command, as `pip install` leaves it."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SHORTCUT = "ControlOrMeta+Alt+Enter"
DOUBLE_CLICK_MS = 500


def waiting_for(file):
    """A cell that keeps the kernel busy until this file exists."""
    return f"import os, time\nwhile not os.path.exists({file!r}): time.sleep(0.02)"


def button(notebook, index):
    notebook.edit(index)
    return notebook.cell(index).locator('[data-command="nbprof:profile-cell"]')


def click_again(notebook, index):
    """Late enough not to count as the second half of a double click."""
    notebook.page.wait_for_timeout(DOUBLE_CLICK_MS)
    button(notebook, index).click()


def report(notebook, index):
    return notebook.output(index).locator(".nbprof-report")


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_it_is_in_the_toolbar_the_palette_and_on_a_key(new_notebook, app):
    notebook = new_notebook("a = 1", "# A note.\n%%gpuprofile p\nb = 2", "c = 3", "", app=app)
    page = notebook.page
    notebook.wait_for_kernel()

    notebook.edit(3)
    page.keyboard.press(SHORTCUT)
    assert notebook.sources[3] == ""

    button(notebook, 0).dblclick()
    expect(report(notebook, 0)).to_contain_text("a = 1")
    expect(
        notebook.cell(0).locator('[data-command="nbprof:profile-cell"]:focus-within')
    ).to_have_count(0)

    notebook.edit(1)
    page.keyboard.press(SHORTCUT)
    expect(notebook.prompt(1)).to_have_text("[2]:")
    expect(report(notebook, 1)).to_contain_text("b = 2")
    assert notebook.sources[:2] == ["%%gpuprofile\na = 1", "%%gpuprofile p\n# A note.\nb = 2"]

    notebook.activate(2)
    notebook.command("apputils:activate-command-palette")
    page.locator(".lm-CommandPalette-input").fill("Profile this")
    page.locator('.lm-CommandPalette-item[data-command="nbprof:profile-cell"]').click()
    expect(report(notebook, 2)).to_contain_text("c = 3")


def test_on_a_busy_kernel_it_queues_in_order_and_leaves_typing_alone(new_notebook, server):
    notebook = new_notebook(waiting_for("done"), "a = 1", "a + 1", "")
    keyboard = notebook.page.keyboard
    notebook.start(0)
    button(notebook, 1).click()
    expect(notebook.prompt(1)).to_have_text("[*]:")
    click_again(notebook, 1)  # It is queued already, so this adds no run.
    notebook.edit(2)
    keyboard.press("ControlOrMeta+Enter")
    notebook.edit(3)
    keyboard.type("x = ")

    (server.folder / "done").touch()
    expect(notebook.prompt(2)).to_have_text(re.compile(r"\d"))
    notebook.wait_for_kernel()
    keyboard.type("addmm")
    assert notebook.sources[1:] == ["%%gpuprofile\na = 1", "a + 1", "x = addmm"]
    assert [notebook.prompt(i).inner_text() for i in (1, 2)] == ["[2]:", "[3]:"]
    expect(report(notebook, 1)).to_be_visible()


def test_it_can_be_used_again_after_a_failure_or_a_restart(new_notebook, server):
    notebook = new_notebook(waiting_for("fail") + "\n1 / 0", "a = 1", waiting_for("never"))
    notebook.start(0)
    button(notebook, 1).click()
    expect(notebook.prompt(1)).to_have_text("[*]:")
    (server.folder / "fail").touch()
    expect(notebook.prompt(1)).to_have_text("[ ]:")  # Skipped, like any cell that was queued.

    notebook.start(2)
    click_again(notebook, 1)
    expect(notebook.prompt(1)).to_have_text("[*]:")
    notebook.restart_kernel()
    click_again(notebook, 1)
    expect(notebook.prompt(1)).to_have_text("[1]:")
    expect(report(notebook, 1)).to_contain_text("a = 1")


def test_it_complains_without_taking_the_focus(new_notebook, server):
    break_nbprof = "import nbprof; nbprof.load_ipython_extension = None\n"
    notebook = new_notebook(break_nbprof + waiting_for("broken"), "a = 1", "")
    page = notebook.page
    notebook.start(0)
    button(notebook, 1).click()
    notebook.edit(2)
    (server.folder / "broken").touch()
    expect(page.get_by_text("This kernel cannot load nbprof")).to_be_visible()
    page.keyboard.type("added")
    assert notebook.sources[2] == "added"

    notebook.shut_down_kernel()
    page.keyboard.press(SHORTCUT)
    expect(page.get_by_text("until the notebook has a running kernel")).to_be_visible()
    assert notebook.sources[2] == "added"
