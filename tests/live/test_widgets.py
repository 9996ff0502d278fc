"""The Python side of the widget and of the kernel link."""

from pathlib import Path

IMPORT = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from tests.support.made_up import large_profile, small_profile
"""
OPEN_LINKS = """len([
    each for each in __import__("gc").get_objects()
    if type(each).__name__ == "Link" and getattr(each, "comm", None)
])"""


def test_the_widget_option_shows_a_widget(kernel):
    (shown,) = kernel.run("%%gpuprofile --widget\nx @ x;").displays
    assert "application/vnd.jupyter.widget-view+json" in shown
    assert "No GPU work ran" in shown["text/plain"]


def test_the_selection_is_always_a_range(kernel):
    kernel.run(IMPORT + "w = small_profile().widget()")
    assert kernel.value("w.selection") == [0, 1_000_000]
    kernel.run("import numpy; w.selection = [numpy.int64(5), 1e12]")
    assert kernel.value("w.selection") == [5, 1_000_000]
    assert kernel.run("w.selection = (2, 1)", expect_error=True).error["ename"] == "OptionError"


def test_the_device_widget_starts_with_a_reading(new_kernel, fake_driver):
    kernel = new_kernel(**fake_driver.environment)
    devices = kernel.value("nbprof.state().widget().reading['devices']")
    assert [device["power_watts"] for device in devices] == [75.5, 75.5]


def test_only_reduced_outputs_have_links_and_old_links_are_released(new_kernel):
    kernel = new_kernel()
    (shown,) = kernel.run(IMPORT + "display(small_profile())").displays
    assert set(shown) == {"text/html", "text/plain"}
    assert not kernel.value("'anywidget' in __import__('sys').modules")

    kernel.run(
        """
        import gc, weakref
        for _ in range(6):
            p = large_profile()
            display(p)
        dropped = weakref.ref(p._trace)
        del p
        """
    )
    assert kernel.value("[gc.collect(), dropped()][1]") is None
    assert kernel.value(OPEN_LINKS) == 4
