"""When a graph from the disk cache may keep its lines, after the code has been edited."""

import pytest

from nbprof.capture.backends.pytorch.inductor.edits import was_rearranged
from nbprof.capture.backends.pytorch.inductor.wrapper import Frame

HELPERS = {"one": 20, "two": 30}


def stacks(file, texts, first_line=1):
    """Each line is one call of the graph. A helper's line is the same in both helpers."""
    found = set()
    for number, text in enumerate(texts, first_line):
        inner = [
            Frame(file, n, name, "return x @ m") for name, n in HELPERS.items() if name in text
        ]
        found.add((Frame(file, number, "forward", text), *inner))
    return found


@pytest.mark.parametrize(
    ("before", "after", "is_rearranged"),
    [
        (["x = self.a(x)", "x = self.b(x)"], ["x = self.a(x)", "x = self.b(x)"], False),
        (["x = self.a(x)", "x = self.b(x)"], ["h = self.a(x)", "x = self.b(h)"], False),
        (["x = self.b(x)"], ["x = self.a(x)", "x = self.b(x)"], False),
        (["a = one(x, W)", "b = two(x, w)"], ["c = one(x, W)", "b = two(x, w)"], False),
        (["x = self.a(x)", "x = self.b(x)"], ["x = self.b(x)", "x = self.a(x)"], True),
        (["x = self.a(x)", "x = self.b(x)"], ["x = self.b(x)", "x = self.c(x)"], True),
        (["x = self.b(x)", "x = self.c(x)"], ["x = self.a(x)", "x = self.b(x)"], True),
        (["a = one(x, W)", "b = two(x, w)"], ["a = two(x, W)", "b = one(x, w)"], True),
        (["a = one(x, W)", "b = one(x, w)"], ["a = two(x, W)", "b = one(x, w)"], True),
    ],
)
def test_lines_that_may_have_changed_places(before, after, is_rearranged):
    assert was_rearranged(stacks("old", before), stacks("new", after, 4)) == is_rearranged
