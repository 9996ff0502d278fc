"""The Python side of the widget and of the kernel link."""

from pathlib import Path

import pytest

from nbprof.views.render.interactive import MOST_OUTPUT_BYTES
from tests.support.kernel import TIMEOUT_SECONDS

pytestmark = pytest.mark.long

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
    shown, spare = kernel.run("%%gpuprofile --widget\nx @ x;").displays
    assert "application/vnd.jupyter.widget-view+json" in shown
    assert "The code ran on the CPU" in shown["text/plain"]
    assert all("The code ran on the CPU" in each["text/html"] for each in (shown, spare))


def test_the_selection_is_always_a_range(kernel):
    kernel.run(IMPORT + "w = small_profile().widget()")
    assert kernel.value("w.selection") == [0, 1_000_000]
    kernel.run("import numpy; w.selection = [numpy.int64(5), 1e12]")
    assert kernel.value("w.selection") == [5, 1_000_000]
    kernel.run(
        "seen = []; w.observe(lambda c: seen.append(c.new), 'selection'); w.selection = None"
    )
    assert kernel.value("seen") == [[0, 1_000_000]]
    assert kernel.run("w.selection = (2, 1)", expect_error=True).error["ename"] == "OptionError"


def test_the_device_widget_reads_during_cells_that_keep_its_views_messages_waiting(
    new_kernel, fake_driver
):
    kernel = new_kernel(**fake_driver.environment)
    kernel.run(
        """
        import threading, time
        from nbprof.views.widgets import devices
        devices._PERIOD_SECONDS = 0.01

        def wait_for_readings():
            last = w.reading["number"] + 30
            while w.reading["number"] < last: time.sleep(0.01)

        def wait_for_the_end():
            for thread in threading.enumerate():
                if thread.name == "nbprof-devices": thread.join()

        w = nbprof.state().widget()
        wait_for_readings()
        """
    )
    assert [device["power_watts"] for device in kernel.value("w.reading['devices']")] == [75.5] * 2
    report = "w._handle_custom_msg({{'view': 'a', 'place': {!r}}}, [])".format
    kernel.run(f"{report('off screen')}; wait_for_readings()")
    kernel.run(f"{report('gone')}; wait_for_the_end()")
    # One that is never shown gives up once the kernel is idle.
    kernel.run("devices.cell_is_running = bool; w = nbprof.state().widget(); wait_for_the_end()")
    assert kernel.value("w.reading['number'] == devices._PATIENCE_PERIODS")


def test_only_reduced_outputs_have_links_and_old_links_are_released(new_kernel):
    kernel = new_kernel()
    (shown,) = kernel.run(IMPORT + "display(small_profile())").displays
    assert set(shown) == {"text/html", "text/plain"}
    assert 'data-link=""' in kernel.value("large_profile()._repr_html_()[:100]")
    assert not kernel.value("'anywidget' in __import__('sys').modules")

    kernel.run(
        """
        import gc, weakref
        for _ in range(6):
            p = large_profile()
            display(p)
        dropped = weakref.ref(p._recording.processes[0].trace)
        del p
        """
    )
    assert kernel.value("[gc.collect(), dropped()][1]") is None
    assert kernel.value(OPEN_LINKS) == 4


def test_no_link_is_made_on_colab_or_in_vs_code(new_kernel):
    kernel = new_kernel()
    kernel.run(IMPORT + "comms = get_ipython().kernel.comm_manager.comms")
    kernel.run(
        """
        shell, plain = get_ipython(), type(get_ipython())
        shell.__class__ = type("Shell", (plain,), {"__module__": "google.colab._shell"})
        """
    )
    assert 'data-link=""' in kernel.run("display(large_profile())").html
    assert kernel.value("len(comms)") == 0
    assert not kernel.value("'anywidget' in sys.modules")

    kernel.run("shell.__class__, __vsc_ipynb_file__ = plain, 'a.ipynb'; display(large_profile())")
    assert kernel.value("len(comms)") == 0

    kernel.run("del __vsc_ipynb_file__; display(large_profile())")
    assert kernel.value("len(comms)") > 0


def test_the_widget_answers_a_request_for_detail(new_kernel):
    kernel = new_kernel()
    kernel.run(IMPORT + "w = large_profile().widget()")
    request = {"method": "custom", "content": {"type": "detail"}}
    message = {"comm_id": kernel.value("w.model_id"), "data": request}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", message))

    replies = iter(lambda: kernel.client.get_iopub_msg(timeout=TIMEOUT_SECONDS), None)
    reply = next(each for each in replies if each["content"] == message)
    assert len(reply["buffers"][0]) > MOST_OUTPUT_BYTES
