"""Inductor's C++ kernels, which leave no operator of their own in a trace."""

import pytest

from tests.support import compiled
from tests.support.compiled import COS, FORWARD, GATE, MEAN, SIN, STEP
from tests.support.kernel import lines_of

pytestmark = pytest.mark.engines


def test_each_call_has_its_line(new_kernel):
    kernel = new_kernel(**compiled.SHARED_CACHE)
    net = compiled.compile_net(kernel, "cpu")
    reply = kernel.run(STEP)
    calls = compiled.events(kernel, "name.str.contains('cpp_fused|addmm')")
    assert [each["line"] for each in calls if each["file"] == net] == FORWARD
    inside, calling = (lines_of(kernel.profile(), cell) for cell in (net, reply.cell))
    assert inside[GATE]["cpu_ns"] > 0
    assert inside[SIN]["backward_cpu_ns"] + inside[GATE]["backward_cpu_ns"] > 0
    assert inside[COS]["backward_cpu_ns"] + inside[MEAN]["backward_cpu_ns"] > 0
    own_ns = calling[2]["self_cpu_ns"] + sum(row["self_cpu_ns"] for row in inside.values())
    assert own_ns == calling[2]["cpu_ns"]
