"""Skipping the functions that are known to save something, most of which write from C."""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import Any

from nbprof.experiments.trying.ending import Ending
from nbprof.experiments.trying.guard.callers import Callers
from nbprof.experiments.trying.state.hazards import LEAVE_OUT
from nbprof.patching import Wrapper, wrap_by_name

READS_A_SKIPPED_FILE = (
    "reads a file that it has written, and a trial writes none",
    "Run that part for real first, or leave it out while you try.",
)

_OPENERS = "builtins:open", "io:open", "IPython.core.interactiveshell:io_open"
_SAVERS = {
    "torch:save": (1, "f"),
    "torch.jit:ScriptModule.save": (1, "f"),
    "torch.jit:RecursiveScriptModule.save": (1, "f"),
    "safetensors.numpy:serialize_file": (1, "filename"),
    "safetensors.torch:serialize_file": (1, "filename"),
    "transformers.modeling_utils:PreTrainedModel.save_pretrained": (1, "save_directory"),
    "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained": (
        1,
        "save_directory",
    ),
    "peft.peft_model:PeftModel.save_pretrained": (1, "save_directory"),
    "lightning.pytorch.trainer.trainer:Trainer.save_checkpoint": (1, "filepath"),
    "pytorch_lightning.trainer.trainer:Trainer.save_checkpoint": (1, "filepath"),
    "pyarrow.parquet:write_table": (1, "where"),
    "cv2:imwrite": (0, "filename"),
}
"""For each, the position and the name of the argument that says where to write."""
_REFUSED = {
    "multiprocessing.process:BaseProcess.start": "would start a process",
    "httpx:Client.send": "would use the network",
    "torch.utils.tensorboard.writer:SummaryWriter.__init__": "would report to TensorBoard",
    "tensorboardX.writer:SummaryWriter.__init__": "would report to TensorBoard",
}


class Writers:
    def __init__(self, ending: Ending, callers: Callers) -> None:
        self._ending, self._callers = ending, callers
        self.skipped: dict[str, str] = {}
        """Each path that would have been written, in full and as it was given."""

    def install(self, undo: ExitStack) -> None:
        wrappers: dict[str, Wrapper] = {
            **dict.fromkeys(_OPENERS, self._open),
            **{name: partial(self._save, *where) for name, where in _SAVERS.items()},
            **{name: partial(self._refuse, action) for name, action in _REFUSED.items()},
            # This catches `torch.save` under a name that was imported earlier.
            "torch._C:PyTorchFileWriter": self._open_archive,
            "safetensors.torch:safe_open": self._read,
            "h5py._hl.files:File.__init__": self._open_hdf5,
        }
        wrap_by_name(undo, wrappers)

    def has_skipped(self, path: object) -> bool:
        if not isinstance(path, str | bytes | os.PathLike):
            return False
        whole = f"{os.path.abspath(os.fsdecode(path))}{os.sep}"
        return any(whole.startswith(f"{each}{os.sep}") for each in self.skipped)

    def check_read(self, path: object) -> None:
        if self.skipped and self.has_skipped(path):
            self._ending.refuse(*READS_A_SKIPPED_FILE)

    def _skips(self, target: object) -> bool:
        if not (isinstance(target, str | bytes | os.PathLike) and self._callers.is_the_cell()):
            return False
        if (path := os.fsdecode(target)) != os.devnull:
            self.skipped.setdefault(os.path.abspath(path), path)
        return True

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(mode, str) and "r" not in mode and self._skips(file):
            with tempfile.TemporaryFile() as nameless:  # Not the null device, as archives seek.
                file = os.dup(nameless.fileno())
        return original(file, mode, *args, **kwargs)

    def _save(self, position: int, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        target = args[position] if position < len(args) else kwargs.get(name)
        return None if self._skips(target) else original(*args, **kwargs)

    def _open_archive(self, original: Any, target: Any, *args: Any) -> Any:
        return original(os.devnull if self._skips(target) else target, *args)

    def _read(self, original: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_read(filename)
        return original(filename, *args, **kwargs)

    def _open_hdf5(
        self, original: Any, file: Any, name: Any, mode: str = "r", **kwargs: Any
    ) -> Any:
        if mode != "r":
            self._ending.refuse("would open an HDF5 file for writing", LEAVE_OUT)
        return original(file, name, mode, **kwargs)

    def _refuse(self, action: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._callers.is_the_cell():
            self._ending.refuse(action)
        return original(*args, **kwargs)
