"""A table of patterns, of which the first to be found in a name gives its label."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Generic, TypeVar

Label = TypeVar("Label")


class Patterns(Generic[Label]):
    def __init__(self, patterns: Mapping[Label, str]) -> None:
        self.patterns = {label: re.compile(text) for label, text in patterns.items()}

    def label(self, name: str) -> Label | None:
        for label, pattern in self.patterns.items():
            if pattern.search(name):
                return label
        return None
