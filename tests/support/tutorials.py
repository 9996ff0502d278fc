"""Running the tutorial notebooks."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.kernel import TIMEOUT_SECONDS

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def executed(path, folder):
    notebook = nbformat.read(path, 4)
    NotebookClient(
        notebook,
        timeout=TIMEOUT_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    ).execute(cwd=str(folder))
    return notebook


def check_lessons(notebook, lessons):
    """`lessons` has, for a cell's id, a text that it must show and one that it must not."""
    cells = {cell.id: cell for cell in notebook.cells}
    for id, (shown, not_shown) in lessons.items():
        texts = (
            o.get("text") or o.get("data", {}).get("text/plain", "") for o in cells[id].outputs
        )
        text = " ".join(" ".join(texts).split())
        assert shown in text, f"{id}: {text}"
        assert not not_shown or not_shown not in text, f"{id}: {text}"
