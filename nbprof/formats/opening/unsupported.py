"""Saying what a file is, when it is not a trace that nbprof reads."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

_CAUSES = {
    rb"\s*\Z": "it is empty",
    rb"\0+\Z": "it holds only zero bytes, as if it was never written",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file itself; run: git lfs pull",
    rb"[./\w]*annex/objects/": "it is a git-annex pointer, not the file itself; run: git annex get",
    rb'\s*\{(?:\s*"cells"\s*:\s*\[|.{0,4000}?"nbformat"\s*:)': (
        "it is a Jupyter notebook, not a trace; save the profile with --save or Profile.save()"
    ),
    rb'\s*\{\s*"rocprofiler-sdk-tool"': (
        "it is the JSON output of rocprofv3, which nbprof does not read; on AMD GPUs, record with "
        "nbprof or torch.profiler"
    ),
    rb'(?=.*"cat"\s*:\s*"Op").*"name"\s*:\s*"/[^"]{1,200} Compute"': (
        "it is a TensorFlow 1 timeline, which nbprof does not read; record with tf.profiler"
    ),
    rb"(?i)\s*<(?:!doctype html|html)": (
        "it is a web page, not a trace; if it was downloaded, fetch the raw file"
    ),
    rb"\x80[\x02-\x05]": "it is a Python pickle, but not a PyTorch memory snapshot",
    rb".{0,64}brain\.Event": (
        "it is a TensorBoard event file, which holds no trace; load its log folder"
    ),
    rb"NVR\0": "it is a report from Nsight Compute, which has counters but no timeline",
    rb"PK\x03\x04|.{257}ustar|7z\xbc\xaf|Rar!": "it is an archive of other files; unpack it first",
    rb"\x28\xb5\x2f\xfd|BZh\d|\xfd7zXZ": "it is compressed, but not with gzip; decompress it first",
}
_NSIGHT_REPORT = b"NVIDIA Tegra Profiler Report"
_NSIGHT_SUFFIXES = (".nsys-rep", ".qdrep")


def known_cause(head: bytes) -> str | None:
    """Why a file that starts like this cannot be read, if it is of a well-known kind."""
    causes = (cause for start, cause in _CAUSES.items() if re.match(start, head, re.DOTALL))
    return next(causes, None)


def describe(head: bytes, path: Path) -> str:
    """Say why no reader takes this file, judging by its content and then by its name."""
    if head.startswith(_NSIGHT_REPORT):
        return _export_advice(path)
    if cause := known_cause(head):
        return cause
    if any(suffix in _NSIGHT_SUFFIXES for suffix in path.suffixes):
        return _export_advice(path)
    return "it is not JSON, an Nsight Systems SQLite export, an XPlane, a pickle or an .nbprof file"


def _export_advice(path: Path) -> str:
    command = f"nsys export --type sqlite {shlex.quote(str(path))}"
    return f"it is an Nsight Systems report; load the .sqlite file that this writes: {command}"
