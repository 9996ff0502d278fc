"""Traces that other people recorded on real GPUs, with reference figures for each."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["NBPROF_TRACES"]) if os.environ.get("NBPROF_TRACES") else None
REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def needs(name):
    """A mark that skips a test unless this recording has been fetched."""
    is_there = FOLDER is not None and (FOLDER / name).exists()
    return pytest.mark.skipif(not is_there, reason=f"{name} is not in NBPROF_TRACES")


def recordings(*formats):
    """Test parameters: the path and reference figures of each file in these formats."""
    return [
        pytest.param(FOLDER and FOLDER / name, reference, id=name, marks=needs(name))
        for name, reference in REFERENCE.items()
        if reference["format"] in formats
    ]


@pytest.fixture
def folder():
    if FOLDER is None:
        pytest.skip("NBPROF_TRACES is not set")
    return FOLDER
