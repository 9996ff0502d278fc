"""Run the tutorials and store their outputs: python -m scripts.tutorials [NOTEBOOK ...]

GitHub runs no scripts, so a report keeps its static part and a chart becomes a picture. A notebook
whose run does not bear out its text, or had to wait for a CPU core, is left as it was.
"""

import base64
import os
import re
import shlex
import sys
from importlib.util import find_spec

import nbformat
from nbclient.exceptions import CellExecutionError
from plotly.offline import get_plotlyjs

from tests.support.browser import chromium, new_page
from tests.support.tutorials import TUTORIALS, Shown, executed, false_claims

PLOTLY = "application/vnd.plotly.v1+json"
LIVE_REPORT = re.compile(r"<nbprof-output-[^>]*>(.*)<div hidden data-nbprof-data=.*", re.DOTALL)
LIBRARY_FOLDER = re.compile(r"[~/][^\s\x1b]*/site-packages/")


def picture(browser, figure):
    page = new_page(browser, [], viewport={"width": 900, "height": 900})
    page.set_content('<div id="plot"></div>')
    page.add_script_tag(content=get_plotlyjs())
    page.evaluate("async f => void await Plotly.newPlot('plot', f.data, f.layout)", figure)
    return base64.b64encode(page.locator(".svg-container").screenshot()).decode()


def make_static(browser, output):
    data = output.get("data", {})
    if PLOTLY in data:
        output.data = {"image/png": picture(browser, data[PLOTLY]), "text/plain": "<Figure>"}
    elif report := LIVE_REPORT.match(data.get("text/html", "")):
        data["text/html"] = report[1]
    data.pop("application/vnd.jupyter.widget-view+json", None)
    if "traceback" in output:
        output.traceback = [LIBRARY_FOLDER.sub("", line) for line in output.traceback]


def store(path):
    """Run a tutorial and store its outputs, or return what was wrong with them."""
    try:
        notebook, _ = executed(path, again=False)
    except CellExecutionError as error:
        return str(error)
    if problems := false_claims(path, notebook.cells, is_strict=True):
        return problems
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code_cells:
        if (shown := Shown(cell, is_strict=True)).profile and shown.finds("starved-host"):
            return f"In {path}, cell {cell.id} had to wait for a CPU core."
    with chromium() as browser:
        for cell in code_cells:
            cell.outputs = [o for o in cell.outputs if o.get("name") != "stderr"]
            for output in cell.outputs:
                make_static(browser, output)
    nbformat.write(notebook, path)
    return None


def main():
    if find_spec("simgpu"):
        sys.exit("A simulated GPU's timings must not be published.")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The text says that the output is from a CPU.
    failed = []
    for path in sys.argv[1:] or TUTORIALS:
        if problems := store(path):
            failed.append(str(path))
        print(problems or f"Stored {path}", flush=True)
    if failed:
        sys.exit(
            "Nothing was stored for these, for the reasons above. If the machine was busy, run "
            f"them again:\n    python -m scripts.tutorials {shlex.join(failed)}"
        )


if __name__ == "__main__":
    main()
