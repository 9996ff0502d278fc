"""What a reader of a profile must know about how it was made."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    code: str
    """Which note it is, in a word or two. Programs match on this, and never on the text."""
    text: str
    warning: bool = False
    """Whether it changes how the figures should be read, and so belongs above them."""
