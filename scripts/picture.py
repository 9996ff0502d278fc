"""Photograph an H200's report in JupyterLab, for the README: python -m scripts.picture PNG"""

import shutil
import sys
import tempfile
from pathlib import Path

from scripts.demo import RECORDING
from tests.support.browser import chromium, new_page
from tests.support.lab import Notebook, Server

LOADING = f"import nbprof\nnbprof.load({RECORDING.name!r})"


def main(picture):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        chromium() as browser,
    ):
        shutil.copy(RECORDING, server.folder)
        server.write("picture.ipynb", LOADING, "")
        page = new_page(browser, [], viewport={"width": 1400, "height": 1700})
        notebook = Notebook(page, server, "picture.ipynb")
        notebook.run(0)
        notebook.timeline(0).wait_for_paint()
        notebook.activate(1)
        notebook.cell(0).screenshot(path=picture)


if __name__ == "__main__":
    main(sys.argv[1])
