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


def test_a_compiled_step_with_a_break_keeps_its_lines_apart(new_kernel):
    kernel = new_kernel(**compiled.SHARED_CACHE)
    defining = kernel.run(
        """
        import nbprof, torch
        w = torch.ones(64, 64, requires_grad=True)
        def step():
            loss = (w @ w).sum()
            loss.backward()
            w.grad.tolist()
        fast = torch.compile(step)
        fast(), fast();
        """
    )
    kernel.run("%%gpuprofile eager\nstep()")
    kernel.run("%%gpuprofile p\nfast()")
    product, backward = (lines_of(kernel.profile(), defining.cell)[n] for n in (4, 5))
    assert (backward["hits"], backward["cpu_ns"]) == (1, backward["self_cpu_ns"])
    assert 0 < backward["graph_break_ns"] <= backward["cpu_ns"] - product["backward_cpu_ns"]
    changes = kernel.value("nbprof.compare(eager, p).to_dict()['lines']")
    assert [each["status"] for each in changes if 6 in (each["line"], each["before_line"])] == [
        "kept"
    ]
