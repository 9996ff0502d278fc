"""A place in the user's code. It stands alone so that `%load_ext` imports little."""

from dataclasses import dataclass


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
