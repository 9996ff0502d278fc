"""An output alone in a sandboxed frame, which is how Colab shows each one."""

import html

import pytest
from playwright.sync_api import expect

from nbprof.views.render.interactive import fitted_content, with_script
from nbprof.views.timeline.build import build_timeline
from tests.support.browser import Timeline
from tests.support.made_up import large_profile

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def reduced_content():
    profile = large_profile()
    return fitted_content(build_timeline(profile._analysis), profile._report)[0]


@pytest.mark.parametrize("link_id", ["", "1a2b"], ids=["made in Colab", "made in Jupyter"])
def test_it_draws_and_advises_only_what_works_there(open_page, reduced_content, link_id):
    output = html.escape(with_script(reduced_content, link_id))
    page = open_page()
    page.set_content(f'<iframe sandbox="allow-scripts" width=1000 height=700 srcdoc="{output}">')
    timeline = Timeline(page.frame_locator("iframe"))
    assert timeline.pixel(0.31, "kernel_0")[3] > 200
    expect(timeline.status).to_contain_text('.save("profile.html")')
    assert "again" not in timeline.status.inner_text()

    timeline.node.locator(".overview").click()
    page.keyboard.press("w")
    assert timeline.shown_ns[0] > 0
