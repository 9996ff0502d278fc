"""JupyterLab, Notebook and saved pages in Chromium. Any console error or remote request fails."""

import re
from importlib.util import find_spec

import pytest

from nbprof.views.render.page import render_page
from tests.support.fake_driver import FakeDriver

# Notebook 7 logs the first two as it starts, and ipywidgets the others where a kernel is gone.
JUPYTERS_OWN = re.compile(
    r"reading 'schema'.*\n.*/notebook_core\."
    r"|^Failed to restore the file browser"
    r"|reading 'kernel'.*\n.*/@jupyter-widgets/jupyterlab-manager/"
    r"|^Error: widget model not found"
)
HAS_PLAYWRIGHT = find_spec("playwright") is not None
collect_ignore_glob = [] if HAS_PLAYWRIGHT else ["test_*.py"]

if HAS_PLAYWRIGHT:
    from tests.support.browser import Timeline, chromium, find_chromium, new_page
    from tests.support.lab import Notebook, Server


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        pytest.skip("Chromium is not on the PATH, and NBPROF_CHROMIUM does not name it")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def driver(fake_libraries, tmp_path_factory):
    return FakeDriver(fake_libraries, tmp_path_factory.mktemp("faults") / "faults")


@pytest.fixture(scope="package")
def server(tmp_path_factory, driver):
    with Server(tmp_path_factory.mktemp("lab"), OMP_NUM_THREADS="1", **driver.environment) as lab:
        yield lab


@pytest.fixture
def open_page(browser):
    pages, problems = [], []

    def open_one(**settings):
        pages.append(new_page(browser, problems, **settings))
        return pages[-1]

    yield open_one
    seen = [problem for problem in problems if not JUPYTERS_OWN.search(problem)]
    for page in pages:
        page.context.close()
    assert seen == []


@pytest.fixture
def show(open_page, tmp_path):
    def open_profile(profile, **settings):
        path = tmp_path / "profile.html"
        path.write_text(render_page(profile._analysis), encoding="utf-8")
        page = open_page(**settings)
        page.goto(path.as_uri())
        return Timeline(page)

    return open_profile


@pytest.fixture
def new_notebook(open_page, server, request):
    def create(*cells, app="lab", page=None):
        name = "".join(filter(str.isalnum, request.node.name)) + ".ipynb"
        server.write(name, *cells)
        return Notebook(page or open_page(), server, name, app)

    return create
