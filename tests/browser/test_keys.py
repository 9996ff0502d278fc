"""Who gets a key press: the timeline, or Jupyter, to which A adds a cell and D, D deletes one."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SETUP = """
import os, time
from tests.support.made_up import large_profile
from tests.support.traces import Job
job = Job()
for step in job.steps(20):
    job.load(4000)
    job.run(5000)
    job.item()
p = job.profile()
"""


@pytest.fixture
def notebook_showing(new_notebook):
    def create(source, app="lab"):
        notebook = new_notebook(SETUP, source, "last = 1", app=app)
        notebook.run(0)
        notebook.start(1)
        return notebook

    return create


def ways_to_handle(timeline, report):
    """Each leaves a person expecting the timeline's keys to work."""
    page, keyboard = timeline.page, timeline.page.keyboard

    def click(name):
        timeline.node.get_by_role("button", name=name).first.click()

    def search():
        timeline.search.click()
        keyboard.type("a")

    def leave_the_search():
        search()
        keyboard.press("Escape")

    def hide_the_focused_button():
        search()
        click("Next match")
        keyboard.press("Escape")

    def close_the_details():
        timeline.drag(0.1, 0.9)
        click("Clear")

    def follow_a_link_and_step():
        timeline.drag(0.1, 0.9)
        click("Highlight")
        keyboard.press("n")

    def zoom_the_flame_graph_and_close_it():
        click("Flame graph")
        timeline.frames.nth(1).click()
        keyboard.press("g")

    def holding(key, gesture):
        keyboard.down(key)
        gesture()
        keyboard.up(key)

    def zoom_by_wheel():
        timeline.plot.hover()
        holding("Control", lambda: page.mouse.wheel(0, -100))
        timeline.wait_for_paint()

    return {
        "plot": timeline.plot.click,
        "finding": report.get_by_title("Rule: dataloader").click,
        "row": report.locator("tr[data-nbprof-light]").first.click,
        "sort header": report.locator("th button").first.click,
        "folded section": report.locator("summary:has(b)").first.click,
        "headline": report.locator("> div").first.click,
        "overview strip": timeline.node.locator(".overview").click,
        "axis": timeline.node.locator(".axis").click,
        "toolbar": lambda: click("Zoom in"),
        "flame graph": zoom_the_flame_graph_and_close_it,
        "lane name": timeline.node.locator(".lane").first.click,
        "search": leave_the_search,
        "hidden button": hide_the_focused_button,
        "closed details": close_the_details,
        "rebuilt details": follow_a_link_and_step,
        "Shift+drag": lambda: holding("Shift", lambda: timeline.drag(0.6, 0.3)),
        "Ctrl+scroll": zoom_by_wheel,
        "touch": lambda: timeline.swipe(0.6, 0.3),
    }


def assert_pans(notebook, timeline, press):
    """Two presses move the view, and leave the cells alone."""
    sources = notebook.sources
    notebook.page.keyboard.type("0www")
    before = timeline.window_x
    press()
    press()
    assert notebook.sources == sources
    assert timeline.window_x > before


@pytest.mark.parametrize(
    ("app", "source"), [("lab", "p"), ("notebook", "p"), ("lab", "p.widget()")]
)
def test_keys_pan_however_the_report_was_handled(notebook_showing, app, source):
    notebook = notebook_showing(source, app)
    timeline = notebook.timeline(1)
    ways = ways_to_handle(timeline, notebook.output(1).locator(".nbprof-report:visible"))
    for name, handle in ways.items():
        print(f"After: {name}")  # Shown if this fails.
        notebook.select(2)
        handle()
        assert_pans(notebook, timeline, lambda: notebook.page.keyboard.press("d"))
        assert notebook.selected == [1]


def test_plain_keys_stay_in_the_report_and_shortcuts_leave_it(notebook_showing):
    notebook = notebook_showing("p")
    timeline, sources, keyboard = notebook.timeline(1), notebook.sources, notebook.page.keyboard
    timeline.plot.click()
    assert_pans(notebook, timeline, lambda: keyboard.press("D"))  # Caps Lock.
    assert_pans(notebook, timeline, lambda: keyboard.press("Shift+D"))
    assert_pans(notebook, timeline, lambda: timeline.press_on_layout("в", "D"))
    for key in ("x", "m", "Shift+A", "ArrowDown", "Escape", "d", "d", "/", "Control+Backspace"):
        keyboard.press(key)
    assert notebook.sources == sources

    for place in (timeline.search, timeline.plot):
        place.click()
        with notebook.page.expect_request(lambda request: request.method == "PUT"):
            keyboard.press("ControlOrMeta+s")

    row = notebook.output(1).locator("tr[data-nbprof-light]").first
    row.press("Enter")
    expect(timeline.node.locator(".found")).to_contain_text("found")

    keyboard.down("d")
    notebook.select(2)
    keyboard.down("d")  # Still held, so it repeats.
    keyboard.down("d")
    keyboard.up("d")
    assert notebook.sources == sources
    keyboard.type("dd")
    assert notebook.sources == sources[:2]

    timeline.search.click()
    timeline.plot.click()
    keyboard.press("ControlOrMeta+Enter")
    expect(notebook.prompt(1)).to_have_text("[3]:")


def test_full_detail_arrives_without_costing_the_focus(notebook_showing, server):
    wait = "while not os.path.exists('refine'): time.sleep(0.05)"
    notebook = notebook_showing(f"display(large_profile())\ndisplay(large_profile())\n{wait}")
    expect(notebook.output(1).locator(".nbprof-timeline")).to_have_count(2)
    other, handled = (notebook.timeline(1, nth) for nth in (0, 1))
    for timeline in (other, handled):
        timeline.drag(0.1, 0.3)
        timeline.details.get_by_role("button", name="Zoom").focus()  # The new detail replaces it.
    (server.folder / "refine").touch()
    for timeline in (other, handled):
        expect(timeline.status).to_be_empty()
    assert_pans(notebook, handled, lambda: notebook.page.keyboard.press("d"))
    assert other.shown_ns[0] == 0
