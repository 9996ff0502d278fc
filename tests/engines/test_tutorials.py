import re

import nbformat
import pytest

from tests.support.tutorials import CLAIMS, TUTORIALS, executed, false_claims, number

pytestmark = pytest.mark.tutorials

each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)


def test_there_are_at_most_ten_and_each_has_claims():
    assert [number(path) for path in TUTORIALS] == list(CLAIMS)
    assert len(TUTORIALS) <= 10


@each_tutorial
def test_the_text_is_true_of_a_first_and_a_second_run(path):
    notebook, repeated = executed(path)
    assert not (problems := false_claims(path, notebook.cells)), problems
    assert not (problems := false_claims(path, [*notebook.cells, *repeated])), problems


@each_tutorial
def test_the_text_is_true_of_the_stored_output(path):
    cells = nbformat.read(path, 4).cells
    text = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert [claim.words for claim in CLAIMS[number(path)] if claim.words not in text] == []
    assert not (problems := false_claims(path, cells, is_strict=True)), problems
    assert "The stored output is from a CPU" in text
    (setup,) = (cell for cell in cells if cell.id == "setup")
    assert setup.outputs[0].text.startswith("Running on the CPU")


@each_tutorial
def test_the_stored_output_is_real_static_and_small(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 400_000
    assert not re.search(
        r"<script|jupyter\.widget|(?i:simulated)|site-packages|/root/|/home/|/tmp/", text
    )


def test_output_that_tells_another_story_is_noticed():
    path = TUTORIALS[0]
    cells = {cell.id: cell for cell in nbformat.read(path, 4).cells}
    cells["before"].outputs, cells["after"].outputs = cells["after"].outputs, []
    problems = false_claims(path, cells.values())
    assert 'of `position_codes`", but cell before does not bear that out' in problems
    assert '"the loop is faster", but cell after lacks the figures' in problems
