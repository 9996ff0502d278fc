"""A real Jupyter server with settings of its own, and a notebook in its browser page."""

import json
import os
import secrets
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.support.browser import Timeline

_START_SECONDS = 120
_PANEL = "jupyterapp.shell.currentWidget"
_NO_NEWS = {"fetchNews": "false", "checkForUpdates": False}


class Server:
    def __init__(self, folder, python=sys.executable, **environment):
        self._python = python
        self.folder, self.token = folder / "notebooks", secrets.token_hex()
        self.folder.mkdir()
        settings = folder / "settings/@jupyterlab/apputils-extension"
        settings.mkdir(parents=True)
        (settings / "notification.jupyterlab-settings").write_text(json.dumps(_NO_NEWS))
        self._runtime = folder / "runtime"
        self.environment = {
            **os.environ,
            **{f"JUPYTER_{name}_DIR": str(folder / name.lower()) for name in ("CONFIG", "DATA")},
            "JUPYTER_RUNTIME_DIR": str(self._runtime),
            "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
            "JUPYTER_TOKEN": self.token,
            "IPYTHONDIR": str(folder / "ipython"),
            "PYTHONPATH": str(Path(__file__).parents[2]),
            **environment,
        }
        self._log = folder / "server.log"

    def __enter__(self):
        options = (
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
            *("--expose-app-in-browser", "--JupyterNotebookApp.expose_app_in_browser=True"),
            "--LabApp.extension_manager=readonly",
        )
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [self._python, "-m", "jupyterlab", *options],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _START_SECONDS
        # The server writes this page last, after the file that has its address.
        while not any(self._runtime.glob("jpserver-*-open.html")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(self._log.read_text())
            time.sleep(0.1)
        self.url = json.loads(next(self._runtime.glob("jpserver-*.json")).read_text())["url"]
        return self

    def __exit__(self, *exception):
        self._process.terminate()
        self._process.wait()

    def write(self, name, *sources):
        cells = [nbformat.v4.new_code_cell(textwrap.dedent(s).strip("\n")) for s in sources]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / name)


class Notebook:
    def __init__(self, page, server, name, app="lab"):
        self.page, self.path = page, server.folder / name
        # A workspace for each notebook, so that no test finds another's tabs.
        route = f"lab/workspaces/{self.path.stem}/tree" if app == "lab" else "notebooks"
        page.goto(f"{server.url}{route}/{name}?token={server.token}")
        self.wait_until_ready()

    def wait_until_ready(self):
        self.page.wait_for_function(f"window.jupyterapp && {_PANEL}?.context?.isReady")
        self.page.evaluate("jupyterapp.restored")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{_PANEL}.sessionContext.kernelDisplayStatus === 'idle'")

    def cell(self, index):
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea")

    def prompt(self, index):
        return self.cell(index).locator(".jp-InputPrompt")

    def timeline(self, index, nth=None):
        """`nth` chooses among the outputs of a cell that has several."""
        outputs = self.output(index).locator(".jp-OutputArea-child")
        return Timeline(self.cell(index) if nth is None else outputs.nth(nth))

    def select(self, index):
        """Click beside the cell, so that keys are commands."""
        self.prompt(index).click()

    def edit(self, index):
        """Click in the cell, so that keys are text."""
        self.cell(index).locator(".cm-content").click()

    def activate(self, index):
        self.page.evaluate(f"{_PANEL}.content.activeCellIndex = {index}")

    def start(self, index):
        self.wait_for_kernel()
        self.activate(index)
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def run(self, *indices):
        for index in indices:
            self.wait_for_kernel()
            self.activate(index)
            self.command("notebook:run-cell")
            errors = self.output(index).locator('[data-mime-type$="jupyter.stderr"]')
            assert not errors.count(), errors.all_inner_texts()

    def command(self, name, **arguments):
        run = "async ([name, args]) => void await jupyterapp.commands.execute(name, args)"
        self.page.evaluate(run, [name, arguments])

    @property
    def sources(self):
        return self.page.evaluate(f"{_PANEL}.model.sharedModel.cells.map(c => c.getSource())")

    @property
    def selected(self):
        indices = "book => book.widgets.flatMap((c, i) => book.isSelectedOrActive(c) ? [i] : [])"
        return self.page.evaluate(f"({indices})({_PANEL}.content)")

    def save(self):
        self.page.evaluate(f"{_PANEL}.context.save()")

    def restart_kernel(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.restartKernel()")

    def shut_down_kernel(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.shutdown()")
