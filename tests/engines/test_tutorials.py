import re

import nbformat
import pytest

from tests.support.tutorials import TUTORIALS, check_lessons, executed

# For a cell's id: what it must show, and what it must not.
LESSONS = {
    "1": {"cell-4": ("self.mix", ""), "cell-9": ("faster than before", "")},
    "2": {
        "cell-3": ("dataloader:", ""),
        "cell-6": ("python-bound:", "dataloader:"),
        "cell-8": ("unfused-attention:", "python-bound:"),
        "cell-10": ("Your code", "unfused-attention"),
        "cell-12": ("faster than before", ""),
    },
    "3": {"cell-4": ("Fork is safe: True and works: True", "")},
    "4": {
        "cell-3": ("memory-growth at", ""),
        "cell-6": ("Your code", "memory-growth"),
        "cell-9": ("Out of memory at", ""),
        "cell-12": ("freeing 192 MiB", ""),
    },
    "5": {"cell-3": ("recompile:", ""), "cell-10": ("faster than", "recompile:")},
    "6": {"cell-3": ("1. step-jitter", ""), "cell-9": ("checkpoint", "")},
    "7": {"cell-5": ("Rank 1 kept the others waiting", ""), "cell-9": ("2 ranks ran", "straggler")},
    "8": {"cell-3": ("recompile:", ""), "cell-5": ("faster than", "recompile:")},
}


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_what_a_tutorial_teaches_really_appears(path, tmp_path):
    check_lessons(executed(path, tmp_path), LESSONS[path.name[0]])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_its_stored_outputs_are_real_static_and_small(path):
    check_lessons(nbformat.read(path, 4), {"cell-1": ("Running on", "")} | LESSONS[path.name[0]])
    text = path.read_text(encoding="utf-8")
    assert len(text) < 250_000
    assert not re.search(r"<script|jupyter\.widget|(?i:simulated)|site-packages", text)
