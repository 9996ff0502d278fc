"""The timeline's gestures and picture, in the saved page."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import nbprof
from nbprof.model.intervals import Intervals
from tests.support.made_up import HOSTILE, large_profile, marked_trace, small_profile, small_trace
from tests.support.ranks import rank_documents
from tests.support.traces import Job, kernel, profile_from, profile_of, read

pytestmark = pytest.mark.browser


def test_a_kernel_shows_its_causes(show):
    timeline = show(small_profile())
    timeline.hover("gemm")
    expect(timeline.node.locator(".tooltip")).to_contain_text("300 µs at 200 µsIn[1] line 2")
    timeline.click("gemm")
    expect(timeline.details.locator("dd")).to_have_text(
        ["cudaLaunchKernel 100 µs earlier", "aten::mm", "Linear_0", "y = model(x) In[1] line 2"]
    )
    arrows = """({ scene }) => scene.picked.arrows.map((ends) =>
        ends.map(({ row, index }) => scene.timeline.labels[row.label[index]].name))"""
    assert timeline.ask(arrows) == [
        ["y = model(x)", "cudaLaunchKernel"],
        ["cudaLaunchKernel", "gemm"],
    ]


def test_names_stay_text(show):
    timeline = show(small_profile())
    timeline.hover(HOSTILE)
    expect(timeline.node.locator(".tooltip")).to_contain_text(HOSTILE)
    timeline.click(HOSTILE)
    expect(timeline.details).to_contain_text(HOSTILE)
    timeline.drag(0.1, 0.9)
    expect(timeline.details.locator(".groups")).to_contain_text(HOSTILE)
    expect(timeline.page.locator("img")).to_have_count(0)


def test_zooming_and_panning_leave_plain_scrolling_to_the_page(show):
    timeline = show(small_profile(), viewport={"width": 1000, "height": 300})
    page = timeline.page
    timeline.plot.hover(position={"x": 1, "y": 5})
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(timeline.node.locator(".window")).not_to_have_css("width", "778px")
    start, end = timeline.shown_ns
    assert (start, end) == pytest.approx((0, 670_000), abs=2000)
    page.mouse.wheel(0, 40)
    page.wait_for_function("scrollY > 0")
    assert timeline.shown_ns == [start, end]
    timeline.plot.press("d")
    assert timeline.shown_ns[0] == pytest.approx(start + 0.15 * (end - start))
    timeline.node.get_by_text("Reset").click()
    assert timeline.shown_ns == [0, 1_000_000]


def test_a_dragged_range_is_added_up(show):
    timeline = show(small_profile())
    timeline.drag(0.1, 0.55)
    cells = timeline.details.locator(".group", has_text="GPU 0").locator("> *")
    expect(cells).to_contain_text(["GPU 0", "300 µs (67%)", "gemm", "1", "300 µs"])


def test_a_line_lights_up_its_work(show):
    timeline = show(small_profile())
    for click in (
        timeline.page.locator("td", has_text="y = model(x)").click,
        lambda: timeline.click("y = model(x)"),
    ):
        click()
        assert timeline.pixel(0.45, "gemm")[3] == 255
        assert timeline.pixel(0.606, "gemm")[3] < 100
        timeline.plot.press("Escape")
        assert timeline.pixel(0.606, "gemm")[3] == 255


def test_a_finding_shows_its_worst_instance(show):
    job = Job()
    for step in job.steps(20):
        job.load(6000 if step == 12 else 4000)
        job.run(5000)
        job.item()
    timeline = show(job.profile())
    timeline.page.get_by_title("Rule: dataloader").click()
    start, end = timeline.shown_ns
    assert end - start == pytest.approx(1.2 * 6e6, rel=0.01)
    assert timeline.selection is None  # A selection would narrow the flame graph.


def test_steps_and_signposts(show):
    timeline = show(profile_from(marked_trace()))
    timeline.click("Step 1")
    expect(timeline.details).to_contain_text("500 µs at 500 µs")
    assert timeline.pixel(0.752, "data: loaded")[3] == 255
    timeline.click("data: loaded")
    expect(timeline.details).to_contain_text('{"from": "~/a.bin"}')


def test_search_steps_through_its_matches(show):
    timeline = show(small_profile())
    search = timeline.node.get_by_placeholder("Search")
    search.press_sequentially("ATEN")
    expect(timeline.node.locator(".found")).to_have_text("2 found")
    for key, name in [("Enter", "mm"), ("Enter", "relu"), ("Enter", "mm"), ("Shift+Enter", "relu")]:
        search.press(key)
        expect(timeline.details.locator("b")).to_have_text(f"aten::{name}")
    expect(timeline.found).to_have_text("2 of 2")
    search.press("l")
    expect(timeline.found).to_have_text("0 found")
    search.press("Escape")
    expect(timeline.lit).to_be_hidden()
    expect(search).to_be_empty()


def test_a_table_sorts_by_value_over_all_its_rows(show):
    # Each rounds to the same text, and the commonest kernel is too brief to be listed.
    events = [kernel(f"k{i}", i, 2e6 * i, 1e6 + 100 - i) for i in range(20)]
    events += [kernel(HOSTILE, 100 + i, 5e7 + 10 * i, 1) for i in range(3)]
    timeline = show(profile_of(*events))
    table = timeline.page.locator('[data-nbprof-table="Kernels"]')
    rows, count, mean = (
        table.locator("tr"),
        *(table.get_by_role("button", name=n) for n in ("count", "mean")),
    )
    expect(table).not_to_contain_text(HOSTILE)
    count.press("Enter")
    expect(rows.nth(1)).to_contain_text(HOSTILE)
    rows.nth(1).click()
    expect(timeline.found).to_have_text("3 found")
    for second in ("k1", "k19", "k1"):
        mean.press("Space")
        expect(rows.nth(2).locator("td").nth(1)).to_have_text(second)
    expect(rows).to_have_count(16)
    expect(timeline.page.locator("img")).to_have_count(0)


def test_twelve_ranks_fit_and_a_rank_unfolds_from_its_row(show):
    job = nbprof.merge([profile_from(read(each)) for each in rank_documents(12, steps=4)])
    timeline = show(job, viewport={"width": 600, "height": 900})
    lanes, names = timeline.node.locator(".lanes"), timeline.node.locator(".lane:visible")
    expect(names).to_have_text([f"Rank {rank}" for rank in range(12)])
    assert lanes.evaluate("lanes => lanes.scrollHeight === lanes.clientHeight")
    timeline.page.locator("td", has_text="Rank 11").click()
    expect(timeline.lit).to_contain_text("Highlighted: Rank 11")
    expect(names.filter(has_text="stream 7")).to_be_in_viewport()
    is_cut = "parts => parts.some((part) => part.scrollWidth > part.clientWidth)"
    assert not names.locator("*").evaluate_all(is_cut)
    assert timeline.page.evaluate("document.documentElement.scrollWidth") == 600


def test_lanes_collapse_and_tables_sort(show):
    timeline = show(small_profile())
    height = timeline.plot.bounding_box()["height"]
    timeline.node.get_by_role("button", name="Host").click()
    assert timeline.plot.bounding_box()["height"] < height
    timeline.page.get_by_text("Kernels", exact=True).click()
    table = timeline.page.locator('[data-nbprof-table="Kernels"]')
    for first in ("gemm", HOSTILE, "gemm"):
        table.get_by_text("mean").click()
        expect(table.locator("tr").nth(1)).to_contain_text(first)


def test_from_afar_idle_time_stays_empty_and_busy_time_is_shaded(show):
    timeline = show(large_profile())
    expect(timeline.status).to_be_empty()
    assert timeline.pixel(0.5, "kernel_0")[3] < 60  # At most a grid line.
    assert 215 < timeline.pixel(0.31, "kernel_0")[3] < 245  # Kernels fill 87% of the time.


def test_untraced_time_is_hatched(show):
    traced = Intervals.union([0, 800_000], [710_000, 1_000_000])
    timeline = show(profile_from(replace(small_trace(), traced=traced)))
    expect(timeline.node.locator(".legend")).to_contain_text("Not traced")
    untraced, idle = (
        [timeline.pixel(s + i / 800, "gemm")[3] for i in range(8)] for s in (0.73, 0.53)
    )
    assert any(untraced)
    assert not any(idle)


def test_it_follows_the_theme_the_size_and_the_screen(show):
    timeline = show(small_profile(), device_scale_factor=2)
    timeline.page.emulate_media(color_scheme="dark")
    expect(timeline.node.locator(".frame")).to_have_css("color-scheme", "dark")
    timeline.page.set_viewport_size({"width": 500, "height": 900})
    width = timeline.plot.bounding_box()["width"]
    assert width < 400
    expect(timeline.plot).to_have_attribute("width", str(round(2 * width)))


def test_the_view_opens_on_work_that_is_a_speck_of_the_trace(show):
    job = Job()
    with job.inside("aten::load"):
        job.python(8_000_000)
    for _ in range(10):
        job.run(1000)
    job.wait()
    start, end = show(job.profile()).shown_ns
    assert 8e9 - 2e6 < start < 8e9 < 8e9 + 10e6 < end < 8e9 + 12e6
