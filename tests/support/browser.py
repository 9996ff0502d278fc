"""Headless Chromium, and the timeline as a person sees and handles it."""

import os
import shutil
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 60_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_VIEW_OF = """node => {
    while (!node.view) node = node.parentElement;
    return node.view;
}"""
_PLACE_OF = """({ scene }, name) => {
    for (const { rows } of scene.boxes) for (const { row, top, height } of rows) {
        const { startNs, endNs } = row.spans;
        const index = row.label.findIndex((label, i) =>
            scene.timeline.labels[label].name === name && startNs[i] >= scene.viewport.startNs);
        const x = scene.viewport.x((startNs[index] + endNs[index]) / 2);
        if (index >= 0) return { x, y: top + height / 2 };
    }
}"""


def find_chromium():
    names = (os.environ.get("NBPROF_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        yield browser
        browser.close()


def new_page(browser, problems, **settings):
    """Errors go into `problems`. So do requests to any other machine, which are not sent."""
    page = browser.new_page(**{"viewport": {"width": 1300, "height": 1100}, **settings})
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: problems.append(error.stack or str(error)))
    page.on("console", lambda log: log.type == "error" and problems.append(log.text))

    def is_remote(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1")

    page.route(is_remote, lambda route: (problems.append(route.request.url), route.abort()))
    return page


class Timeline:
    def __init__(self, container):
        self.node = container.locator(".nbprof-timeline")
        self.page = self.node.page
        self.plot = self.node.locator(".plot")
        self.search = self.node.get_by_placeholder("Search")
        self.details = self.node.locator(".details")
        self.lit = self.node.locator(".lit")
        self.found = self.node.locator(".found")
        self.frames = self.node.locator(".bars button")
        self.status = self.node.locator(".status")
        expect(self.plot).to_be_visible()

    def ask(self, function, argument=None):
        """Call a JavaScript function with the TimelineView of an output or a page."""
        return self.node.evaluate_handle(_VIEW_OF).evaluate(function, argument)

    @property
    def shown_ns(self):
        return self.ask("({ scene }) => [scene.viewport.startNs, scene.viewport.endNs]")

    @property
    def window_x(self):
        """Where the overview strip shows the view to begin. Unlike `ask`, it works in a widget."""
        self.wait_for_paint()
        return self.node.locator(".window").bounding_box()["x"]

    @property
    def selection(self):
        return self.ask("({ scene }) => scene.selection")

    def select(self, start_ns, end_ns):
        """As `drag`, but to the nanosecond."""
        self.ask("({ scene }, range) => scene.select(range)", [int(start_ns), int(end_ns)])

    def wait_for_paint(self):
        self.plot.evaluate("() => new Promise(requestAnimationFrame)")

    def click(self, name):
        """The first slice in view that has this name."""
        self.plot.click(position=self.ask(_PLACE_OF, name))

    def hover(self, name):
        self.plot.hover(position=self.ask(_PLACE_OF, name))

    def drag(self, *shares):
        """From one share of the width to another."""
        width = self.plot.bounding_box()["width"]
        start, end = ({"x": share * width, "y": 10} for share in shares)
        self.plot.drag_to(self.plot, source_position=start, target_position=end)

    def swipe(self, *shares):
        """As `drag`, with a finger."""
        box = self.plot.bounding_box()
        start, end = ({"x": box["x"] + s * box["width"], "y": box["y"] + 10} for s in shares)
        for kind, points in [("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])]:
            self._devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def press_on_layout(self, character, us_letter):
        """Press the key that a US keyboard labels `us_letter`, where it types `character`."""
        key = {"key": character, "code": f"Key{us_letter}", "windowsVirtualKeyCode": ord(us_letter)}
        for kind in ("keyDown", "keyUp"):
            self._devtools.send("Input.dispatchKeyEvent", {"type": kind, **key})

    @cached_property
    def _devtools(self):
        """For input that Playwright cannot make."""
        return self.page.context.new_cdp_session(self.page)

    def pixel(self, share, name):
        """The red, green, blue and alpha at a share of the width, in the row of this slice."""
        read = """async (canvas, [share, y]) => {
            await new Promise(requestAnimationFrame);
            const at = [share * canvas.width, y * devicePixelRatio];
            return [...canvas.getContext("2d").getImageData(...at, 1, 1).data];
        }"""
        return self.plot.evaluate(read, [share, self.ask(_PLACE_OF, name)["y"]])
