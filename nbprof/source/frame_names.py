"""Reading the names that profilers give to Python frames."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from nbprof.paths import is_generated, short_path

_KINETO_FRAME = re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<function>.*)", re.DOTALL)
_XLA_FRAME = re.compile(r"\$(?P<file>.+):(?P<line>\d{1,9}) (?P<function>.*)", re.DOTALL)
LONGEST_NAME = 2000
# Written unescaped, "torch\nn\functional.py" is valid JSON for a newline and a form feed.
_WINDOWS_SEPARATORS = str.maketrans(
    {"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"}
)
_FRAMEWORKS = {"torch", "functorch", "triton", "jax", "jaxlib", "tensorflow", "numpy", "nbprof"}
_FRAMEWORK_FOLDER = re.compile(f"/(?:{'|'.join(_FRAMEWORKS)})(?=/)")
_NOTEBOOK = {"IPython", "ipykernel", "ipykernel_launcher", "traitlets", "tornado", "zmq", "debugpy"}
_HELPERS = {"einops", "opt_einsum", "packaging", "psutil", "tqdm", "typing_extensions", "wrapt"}
"""A file's paths do not tell these from the user's code. Libraries that hold models do count."""
_NOT_THE_USERS = {*_FRAMEWORKS, *_NOTEBOOK, *_HELPERS, *sys.stdlib_module_names}
_CELL_FOLDER = re.compile(r"(.*/)?ipykernel_\d+/")
_AROUND_A_CELL = {*_NOTEBOOK, "nbprof", "asyncio", "runpy"}
_PASSED_THROUGH = {"torch", "jax", "triton", "contextlib", "functools"}
# XLA records only the last part of a path, so JAX's own files have to be known by name.
_JAX_FILES = re.compile(
    r"\$(?:api|api_util|array|array_methods|compiler|config|core|dispatch|dtypes|lax|lax_numpy"
    r"|linear_util|mesh|mlir|named_sharding|partial_eval|pjit|profiler|pxla|sharding|sharding_impls"
    r"|source_info_util|traceback_util|tree_util|util|xla|xla_bridge|xla_client)\.py:"
)


@dataclass(frozen=True, order=True)
class Frame:
    file: str
    """Never absolute."""
    line: int
    function: str

    @classmethod
    def at(cls, path: str, line: int, function: str) -> Frame:
        return cls(_short_path(path), line, function)

    @property
    def package(self) -> str:
        return self.file.partition("/")[0].removesuffix(".py")

    @property
    def is_the_users(self) -> bool:
        """Whether this may be the user's code: neither generated nor in a known library."""
        has_no_file = self.file.startswith("<") and not self.file.startswith("<ipython-input")
        return not (has_no_file or is_generated(self.file) or self.package in _NOT_THE_USERS)

    @property
    def runs_the_cell(self) -> bool:
        """Whether this is the notebook's code or nbprof's, which lies around all of the user's."""
        folders = [self.package, *self.file.split("/")[:-1]]
        return not _AROUND_A_CELL.isdisjoint(folders) or self.file.startswith("<frozen runpy")

    @property
    def is_in_a_cell(self) -> bool:
        return _CELL_FOLDER.match(self.file) is not None

    @property
    def is_the_frameworks(self) -> bool:
        """Whether this is the framework's, or a wrapper or generated code on the way into it."""
        return self.package in _PASSED_THROUGH or self.file.startswith("<")


def users_frames(names: Iterable[str]) -> tuple[Frame, ...]:
    frames = (parse_frame(name) for name in names if not _JAX_FILES.match(name))
    return tuple(frame for frame in frames if frame and frame.is_the_users)


def parse_frame(name: str) -> Frame | None:
    """Parse a frame's name. Return None if it names no file, as for a built-in."""
    found = len(name) <= LONGEST_NAME and (
        _XLA_FRAME.fullmatch(name) or _KINETO_FRAME.fullmatch(name)
    )
    return Frame.at(found["file"], int(found["line"]), found["function"]) if found else None


def with_whole_path(name: str) -> Frame | None:
    """Parse a frame's name, unless it is XLA's, which says too little of whose the frame is."""
    return None if name.startswith("$") else parse_frame(name)


def shortened(name: str) -> str:
    """A frame's name, with nothing in its path that identifies a person or a machine."""
    frame = parse_frame(name)
    return f"{frame.file}({frame.line}): {frame.function}" if frame else name


def _short_path(path: str) -> str:
    path = path.translate(_WINDOWS_SEPARATORS)
    # A framework that was built from source lives outside site-packages.
    roots = [path[: found.start()] for found in _FRAMEWORK_FOLDER.finditer(path)]
    return short_path(path, reversed(roots))
