"""The objects that could not be put back, or that write where no guard can see."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

from nbprof.capture.backends.pytorch import private
from nbprof.experiments.trying.ending import Refusal
from nbprof.experiments.trying.state.reach import Found, is_from

TRACKERS = (
    "aim",
    "clearml",
    "comet_ml",
    "dvclive",
    "mlflow",
    "neptune",
    "swanlab",
    "trackio",
    "wandb",
)
LEAVE_OUT = "Leave out the lines that use it while you try."

_ALWAYS = {
    "a tracker": (*TRACKERS, "tensorboardX", "torch.utils.tensorboard"),
    "a connection": ("_socket.socket", "sqlite3.Connection", "sqlite3.Cursor"),
    "a pool or a process": (
        "concurrent.futures._base.Executor",
        "multiprocessing.managers",
        "multiprocessing.pool",
        "subprocess.Popen",
    ),
    "a writer": ("_csv.writer", "pyarrow.parquet.core.ParquetWriter", "cv2.VideoWriter"),
}
_OTHER_FRAMEWORKS = ("cupy", "jax", "jaxlib", "tensorflow")
_TRAINERS = (
    "torch.optim",
    "transformers.trainer",
    "lightning.pytorch.trainer",
    "pytorch_lightning.trainer",
)

_Check: TypeAlias = Callable[[Found], str | None]
"""Says what the object is and what to do, if it is a hazard."""


class Hazards:
    """`check` is shown each object that the cell can use, and `check_all` comes last."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._check_for: Callable[[type], _Check | None] = cache(self._choose_check)
        self._has_a_trainer = False
        self._quantised: str | None = None

    def check(self, found: Found) -> None:
        if (check := self._check_for(type(found.value))) and (words := check(found)):
            raise Refusal(f"`{found.variable}` is or holds {words}")

    def check_all(self, names: set[str]) -> None:
        """`names` are those that the user's code mentions."""
        if trackers := names.intersection(TRACKERS):
            raise Refusal(
                f"The cell uses `{min(trackers)}`, which would get the trials. {LEAVE_OUT}"
            )
        if self._quantised and (self._has_a_trainer or "backward" in names):
            raise Refusal(
                f"`{self._quantised}` is or holds a quantised or offloaded model, whose training "
                "could not be undone. Compare two profiles instead, with --against."
            )
        distributed = self._torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            raise Refusal("This process is a rank of a job. Try the cell in a process of its own.")

    def _choose_check(self, kind: type) -> _Check | None:
        self._has_a_trainer |= is_from(kind, _TRAINERS)
        if noun := next((each for each, places in _ALWAYS.items() if is_from(kind, places)), None):
            return lambda _: f"{noun}, whose work could not be undone. {LEAVE_OUT}"
        if is_from(kind, _OTHER_FRAMEWORKS):
            package = kind.__module__.partition(".")[0]
            return lambda _: f"an object of {package}, and only PyTorch can be tried."
        if issubclass(kind, self._torch.nn.Module):
            return self._note_if_quantised
        if issubclass(kind, io.IOBase) or is_from(kind, ("numpy.memmap", "h5py._hl.base.HLObject")):
            return _if_writable
        return _if_the_users_iterator if _is_opaque_iterator(kind) else None

    def _note_if_quantised(self, found: Found) -> None:
        if private.is_quantised_or_offloaded(found.value):
            self._quantised = found.variable


def _if_writable(found: Found) -> str | None:
    file = found.value
    if isinstance(file, io.StringIO | io.BytesIO) or is_a_standard_stream(file):
        return None
    if isinstance(file, io.IOBase):
        is_writable = not file.closed and file.writable()
    elif hasattr(file, "flags"):
        is_writable = file.mode in ("r+", "w+")
    else:  # HDF5's objects are false once their file is closed.
        is_writable = bool(file) and file.file.mode != "r"
    return f"a file that is open for writing. {LEAVE_OUT}" if is_writable else None


def is_a_standard_stream(file: object) -> bool:
    return any(file is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


def _is_opaque_iterator(kind: type) -> bool:
    """One that is written in Python keeps its place in attributes, which are put back."""
    is_native = not hasattr(getattr(kind, "__next__", None), "__code__")
    return issubclass(kind, Iterator) and (is_native or is_from(kind, ("torch.utils.data",)))


def _if_the_users_iterator(found: Found) -> str | None:
    """A library's is usually left over from an earlier run, and is not used again."""
    return (
        "an iterator, which could not be rewound. Make it in this cell." if found.is_users else None
    )
