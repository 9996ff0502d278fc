"""The side panel and its route, as `pip install` leaves them."""

import socket

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def let_time_pass(page):
    """Run the page's timers for longer than any interval between polls, on its fake clock."""
    page.clock.run_for(20_000)
    page.evaluate("fetch('/api').then(() => null)")  # Any earlier request has been seen by now.


def test_the_route_needs_the_token(server, open_page):
    client, url = open_page().request, f"{server.url}nbprof/devices"
    assert client.get(url).status == 403
    assert client.get(url, headers={"Authorization": "token wrong"}).status == 403
    reply = client.get(url, headers={"Authorization": f"token {server.token}"}).json()
    assert [device["power_watts"] for device in reply["devices"]] == [75.5, 75.5]


def test_the_panel_moves_while_a_cell_runs_and_polls_only_while_shown(
    open_page, new_notebook, driver
):
    driver.set_faults()
    page, polls = open_page(), []
    page.clock.install()
    page.on("request", lambda request: "nbprof/devices" in request.url and polls.append(request))
    holds_the_gil = "import ctypes; ctypes.PyDLL(None).sleep(600)"
    new_notebook(holds_the_gil, page=page).start(0)
    tab, panel = page.locator('.lm-TabBar-tab[title="GPUs"]'), page.locator("#nbprof-gpus")
    expect(tab).to_be_visible()
    let_time_pass(page)
    assert polls == []

    tab.click()
    expect(panel.locator("h2")).to_have_text(f"GPUs on {socket.gethostname()}")
    expect(panel.locator("section").first).to_contain_text("Memory100 MiB of")
    expect(panel.locator("section").first).to_contain_text("Throttlingnone")
    driver.set_faults("hot", "no_power")
    expect(panel.locator("section").first).to_contain_text("too hot")
    expect(panel.locator("section").first).to_contain_text("Powerunknown: not supported")

    tab.click()
    expect(panel).to_be_hidden()
    let_time_pass(page)
    polls.clear()
    let_time_pass(page)
    assert polls == []

    tab.click()
    expect(panel.locator(".status")).to_contain_text("Live.")
    driver.set_faults("crash")
    expect(panel.get_by_text("The GPUs cannot be read.")).to_be_visible()
    expect(panel.get_by_text("NVML crashed")).to_be_visible()
    expect(panel.locator("section")).to_have_count(0)
    driver.set_faults("no_gpu")
    expect(panel.get_by_text("No NVIDIA GPU was found.")).to_be_visible()
