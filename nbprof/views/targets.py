"""What a click on a part of the report shows on the timeline.

A template puts a target on any element with `{{ target.attributes | xmlattr }}`.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, TypeAlias

Subject: TypeAlias = Literal["line", "kernel", "operator", "module", "idle"]
CRITICAL_PATH_KEY = "critical-path"


@dataclass(frozen=True)
class Target:
    key: str = ""
    """A click highlights the slices whose label has this key, and the work that they caused."""
    range_ns: tuple[int, int] | None = None
    """A click zooms to this range."""

    @property
    def attributes(self) -> dict[str, str | None]:
        zoom = " ".join(map(str, self.range_ns)) if self.range_ns else None
        return {"data-nbprof-light": self.key or None, "data-nbprof-zoom": zoom}


def key_of(subject: Subject, name: str) -> str:
    """Make a short key by hashing, since a kernel's name can run to thousands of characters."""
    text = f"{subject}:{name}".encode(errors="replace")
    return hashlib.blake2b(text, digest_size=6).hexdigest()


def line_key(file: str, line: int) -> str:
    return key_of("line", f"{file}:{line}")
