import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(NONE, 3)), max_size=40))
def test_outermost_agrees_with_walking_up(nodes):
    parent = [choice % (node + 1) - 1 for node, (choice, _) in enumerate(nodes)]
    group = [each for _, each in nodes]

    def groups_above(node):
        while (node := parent[node]) != NONE:
            yield group[node]

    found = Forest(np.array(parent, np.int64)).outermost(np.array(group, np.int32))
    assert found.tolist() == [each not in groups_above(node) for node, each in enumerate(group)]
