"""Loading bytes as a user's file, and comparing what comes back."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import nbprof
from tests.support.traces import trace_of


def load_bytes(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        path.write_bytes(data)
        return nbprof.load(path)


def reloaded(profile, path):
    profile.save(path)
    return nbprof.load(path)


def contents(value):
    """Any part of the model, in a form that `==` can compare."""
    if isinstance(value, nbprof.Profile):
        return contents(trace_of(value))
    if dataclasses.is_dataclass(value):
        return {f.name: contents(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: contents(each) for key, each in value.items()}
    return (value.dtype.name, value.tobytes()) if isinstance(value, np.ndarray) else value


def note_text(profile, code):
    """For a note whose figures matter."""
    (text,) = (note.text for note in profile._analysis.notes if note.code == code)
    return text


def notes(profile):
    return " ".join(profile.to_dict()["notes"])
