"""Traces that other people recorded on real GPUs, with reference figures for each."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["NBPROF_TRACES"]) if os.environ.get("NBPROF_TRACES") else None


def recordings(*formats):
    """Test parameters: the path and reference figures of each file in these formats."""
    if FOLDER is None:
        return [pytest.param(None, None, marks=pytest.mark.skip("NBPROF_TRACES is not set"))]
    files = json.loads((FOLDER / "expected.json").read_text())["files"]
    return [
        pytest.param(FOLDER / name, entry["reference"], id=name)
        for name, entry in files.items()
        if entry["reference"]["format"] in formats
    ]


@pytest.fixture
def folder():
    if FOLDER is None:
        pytest.skip("NBPROF_TRACES is not set")
    return FOLDER
