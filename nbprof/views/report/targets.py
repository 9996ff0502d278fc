"""What a click on a part of the report shows on the timeline.

The HTML template puts a target on any element with `{{ target.attributes | xmlattr }}`.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, TypeAlias

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.tables.attribution import LineRow, line_identity
from nbprof.model.origin import SourceLine
from nbprof.units import elided

Subject: TypeAlias = Literal[
    "line",
    "kernel",
    "operator",
    "shapes",
    "module",
    "class",
    "collective",
    "idle",
    "finding",
    "function",
    "annotation",
    "rank",
]
CRITICAL_PATH_KEY, BATCH_KEY = "critical-path", "batch"
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Target:
    key: str = ""
    """A click highlights the slices whose label has this key, and the work that they caused."""
    name: str = ""
    """What the timeline then says is lit."""
    range_ns: tuple[int, int] | None = None
    """A click zooms to this range."""

    @classmethod
    def of(cls, subject: Subject, name: str, shown_name: str = "") -> Target:
        return cls(key_of(subject, name), shown_name or name)

    @property
    def attributes(self) -> dict[str, str | None]:
        return {
            "data-nbprof-light": self.key or None,
            "data-nbprof-name": elided(self.name, _LONGEST_NAME) or None,
            "data-nbprof-zoom": " ".join(map(str, self.range_ns)) if self.range_ns else None,
        }


def key_of(subject: Subject, name: str) -> str:
    """Make a short key by hashing, since a kernel's name can run to thousands of characters."""
    text = f"{subject}:{name}".encode(errors="replace")
    return hashlib.blake2b(text, digest_size=6).hexdigest()


def line_key(line: SourceLine | LineRow) -> str:
    return key_of("line", str(line_identity(line)))


def finding_key(problem: Problem) -> str:
    """A rule can fire twice: for the window, and for the time after it."""
    return key_of("finding", f"{problem.finding.rule} {problem.measured.cost.window_name}")
