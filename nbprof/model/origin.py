"""Places in the user's code. Capture needs these before it may import numpy."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SourceLine:
    file: str
    """A cell, as "In[3]", or a path that is never absolute."""
    line: int
    source: str
    function: str = field(default="", compare=False)
    """The qualified name of the function that holds it, if that is known."""

    @property
    def place(self) -> str:
        return f"{self.file} line {self.line}"


@dataclass(frozen=True)
class Origin:
    """The code that changed something."""

    cell: int | None
    """The execution count of the running cell. None outside a notebook."""
    source: str
    """The line if it is known, else the cell."""
    file: str | None = None
    line: int | None = None
    in_background: bool = False
    """Whether it happened after the cell had finished, on a thread that was left running."""
