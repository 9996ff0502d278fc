"""What a reader of a profile must know about how it was made."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False
    """Whether it changes how the figures should be read, and so belongs above them."""
