"""nbprof as a stranger gets it: outside the checkout, with no Node and no framework."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.traces import document, kernel, launch

pytestmark = pytest.mark.package

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The bin folder of a new environment. With it as the whole PATH, there is git but no Node."""
    folder = tmp_path_factory.mktemp("stranger")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "jupyterlab"], check=True)
    (folder / "bin/git").symlink_to(shutil.which("git"))
    return folder / "bin"


def test_only_the_product_is_shipped(built):
    with zipfile.ZipFile(built["wheel"]) as wheel, tarfile.open(built["sdist"]) as sdist:
        assert "nbprof/py.typed" in wheel.namelist()
        paths = map(Path, [*wheel.namelist(), *sdist.getnames()])
    unwanted = {"test", "tests", "node_modules", ".nbprof", ".gz", ".ipynb"}
    assert [path for path in paths if unwanted & {*path.parts, path.suffix}] == []


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_cli_the_magic_the_timeline_and_the_panel_work(built, programs, source, tmp_path):
    from playwright.sync_api import expect

    from tests.support.browser import chromium, new_page
    from tests.support.lab import Notebook, Server

    alone = {"PATH": str(programs), "PYTHONPATH": ""}

    def run(program, *arguments):
        command, environment = [programs / program, *arguments], os.environ | alone
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("pip", "uninstall", "--quiet", "--yes", "nbprof")
    run("pip", "install", "--quiet", built[source])
    assert not {"torch", "jax"} & set(run("pip", "list").split())
    trace = tmp_path / "trace.json"
    trace.write_bytes(document([launch(1, 0), kernel("gemm", 1, 5, 5)]))
    assert json.loads(run("nbprof", "summary", trace, "--json"))["kernels"][0]["name"] == "gemm"

    with Server(tmp_path, programs / "python", **alone) as server, chromium() as browser:
        cells = "%load_ext nbprof", "%%gpuprofile\nimport time\ntime.sleep(0.1)"
        server.write("a.ipynb", *cells, f"import nbprof\nnbprof.load('{trace}')")
        notebook = Notebook(new_page(browser, problems := []), server, "a.ipynb")
        notebook.run(0, 1, 2)
        expect(notebook.output(1)).to_contain_text("neither PyTorch nor JAX")
        notebook.timeline(2).click("gemm")
        expect(notebook.timeline(2).details).to_contain_text("cudaLaunchKernel")
        notebook.page.locator('.lm-TabBar-tab[title="GPUs"]').click()
        expect(notebook.page.locator("#nbprof-gpus h2")).to_contain_text("GPUs on")
        assert problems == []
