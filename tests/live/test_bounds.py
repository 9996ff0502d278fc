"""Limits bound the tracing, never the cell."""

import pytest

from tests.support.kernel import by_name, lines_of, notes_of

TRAINING = """
model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
# A library's loop, in which there is no line of the user's.
exec(compile('''
def fit(steps):
    for step in range(steps):
        model(x).sum().backward()
        optimizer.step()
    return steps
def await_the_end():
    "Wait for the watchdog, which a busy machine can hold up for any length of time."
    deadline = time.monotonic() + 60
    while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
        time.sleep(0.01)
def spin():
    for _ in range(2000):
        x.t()  # Three operators.
    await_the_end()
def call_c():
    "Go slowly, so that a watchdog that is a second late lets few calls past."
    for _ in range(1000):
        for _ in range(500):
            len("")
        time.sleep(0.01)
        if not torch.autograd._profiler_enabled():
            break
''', "/lib/site-packages/trainer.py", "exec"))
"""


@pytest.mark.parametrize("options", ["", "--no-lines", "--stack"])
@pytest.mark.parametrize("work", ["fit(300)", "len([x @ x for _ in range(3000)]) // 10"])
def test_the_limit_ends_the_trace_and_the_cell_runs_on(kernel, options, work):
    kernel.run(TRAINING)
    reply = kernel.run(f"%%gpuprofile --limit 2 {options}\n{work}")
    profile = kernel.profile()
    assert reply.result == "300"
    assert profile["truncated"]
    assert 0 < profile["traced_ns"] < profile["wall_ns"]
    assert 0 < sum(operator["count"] for operator in profile["operators"]) < 2400
    assert "was traced, and the code ran on" in reply.text


def test_large_tensors_and_slow_lines_do_not_use_up_the_limit(kernel):
    kernel.run("%%gpuprofile --limit 2\nbig = torch.ones(10_000_000)\ntime.sleep(0.1)\ndel big")
    assert not kernel.profile()["truncated"]


def test_a_worker_thread_is_limited_while_the_cell_waits(kernel):
    kernel.run(TRAINING)
    kernel.run(
        """
        def wait_for_the_stop():
            deadline = time.monotonic() + 60
            while torch.autograd.profiler._enable_profiler is not enable:  # nbprof patches it.
                assert time.monotonic() < deadline
                time.sleep(0.01)
        enable = torch.autograd.profiler._enable_profiler
        """
    )
    kernel.run(
        """
        %%gpuprofile --limit 2 --threads
        worker = threading.Thread(target=lambda: (fit(100), wait_for_the_stop(), fit(1)))
        worker.start(); worker.join()
        """
    )
    assert 0 < by_name(kernel.profile()["operators"])["aten::addmm"]["count"] <= 100


def test_the_trace_does_not_end_inside_backward(kernel):
    kernel.run(
        """
        %%gpuprofile --limit 1
        def busy(gradient):
            for _ in range(2000):
                x @ x
        w = torch.ones(1, requires_grad=True)
        w.register_hook(busy)
        w.sum().backward()
        still_on = torch.autograd._profiler_enabled() and time.sleep(0.01)
        still_on = torch.autograd._profiler_enabled()
        """
    )
    assert by_name(kernel.profile()["operators"])["aten::mm"]["count"] == 2000
    assert kernel.value("still_on") is False


def test_a_window_of_optimizer_steps(kernel):
    kernel.run(TRAINING)
    assert kernel.run("%%gpuprofile --skip 2 --steps 3\nfit(10)").result == "10"
    profile = kernel.profile()
    assert by_name(profile["operators"])["aten::addmm"]["count"] == 3
    assert by_name(profile["modules"])["model (Linear)"]["count"] == 3
    assert profile["truncated"]
    assert "after --skip 2" in notes_of(profile)


def test_marked_steps_replace_optimizer_steps(kernel):
    kernel.run(TRAINING)
    reply = kernel.run(
        "%%gpuprofile --skip 2 --steps 4\nfor i in range(9):\n    nbprof.step()\n    fit(2)"
    )
    profile = kernel.profile()
    assert by_name(profile["operators"])["aten::addmm"]["count"] == 8
    assert lines_of(profile, reply.cell)[4]["hits"] == 4


def test_a_skip_that_is_never_reached_says_so(kernel):
    kernel.run(TRAINING)
    reply = kernel.run("%%gpuprofile --skip 5\nfit(2)")
    assert "--skip 5 was not reached: the code took 2" in reply.text
    assert kernel.profile()["traced_ns"] == 0


@pytest.mark.parametrize(
    "prelude",
    [
        "pass",
        "deepen()",
        "debugger.set_trace()",
    ],
    ids=["plain", "after a RecursionError", "after a debugger"],
)
def test_the_limit_holds_inside_one_library_call(kernel, prelude):
    kernel.run(TRAINING)
    kernel.run(
        """
        import io, pdb
        debugger = pdb.Pdb(stdin=io.StringIO("c"), stdout=io.StringIO(), nosigint=True)
        def deepen():
            try: deepen()
            except RecursionError: pass
        """
    )
    kernel.run(f"%%gpuprofile --limit 6\n{prelude}\nspin()")
    assert 3000 < kernel.value("int(nbprof.last().operators['count'].sum())") <= 6000
    assert kernel.value("str(nbprof.last())").split("\n\n")[1].startswith("! Only the time up to")


def test_long_tensor_lists_count_against_the_limit(kernel):
    kernel.run(TRAINING + "many = [torch.ones(2, 3, 4, 5) for _ in range(1000)]")
    kernel.run(
        "%%gpuprofile --shapes --limit 15\nfor _ in range(100): torch.cat(many)\nawait_the_end()"
    )
    profile = kernel.profile()
    assert profile["truncated"]
    assert by_name(profile["operators"])["aten::cat"]["count"] > 22  # 0.3 MB each.


def test_only_the_newest_profile_is_kept(kernel):
    kernel.run("%%gpuprofile\nx @ x;")
    kernel.run("import gc, weakref; older = weakref.ref(nbprof.last())")
    kernel.run("%%gpuprofile\nx @ x;")
    assert kernel.value("[gc.collect(), older()][1]") is None


@pytest.mark.parametrize(
    ("options", "steps"), [("", 12), ("--skip 4 --steps 2", 2), ("--steps 5", 5)]
)
def test_the_options_and_the_report_count_the_same_steps(kernel, options, steps):
    kernel.run(TRAINING + "second = torch.optim.SGD(model.parameters(), lr=0.1)")
    kernel.run(
        f"""
        %%gpuprofile {options}
        for batch in torch.utils.data.DataLoader(torch.ones(12, 8)):
            model(batch).sum().backward()
            optimizer.step()
            second.step()
        """
    )
    profile = kernel.profile()
    assert len(profile["steps"]) == by_name(profile["operators"])["aten::addmm"]["count"] == steps


def test_a_skipped_step_is_not_shown_when_its_mark_follows_its_update(kernel):
    kernel.run(TRAINING)
    kernel.run("%%gpuprofile --skip 1 --steps 2\nfor _ in range(9):\n    fit(1); nbprof.step()")
    assert len(kernel.profile()["steps"]) == 2


def test_stacks_count_against_the_limit_inside_a_library(kernel):
    kernel.run(TRAINING + "import copy; nested = [[i, {'a': i}] for i in range(450)]")
    kernel.run("%%gpuprofile --stack --limit 12\ncopy.deepcopy(nested); await_the_end()")
    assert kernel.profile()["truncated"]
    assert 3000 < kernel.value("len(nbprof.last().events)") < 27_000  # 1.6 kB each.


def test_the_limit_holds_in_a_library_loop_that_calls_only_c(kernel):
    kernel.run(TRAINING)
    kernel.run("%%gpuprofile p --stack --limit 50\ncall_c()")
    assert kernel.profile()["truncated"]
    assert 10_000 < kernel.value("p.events.shape[0]") < 150_000  # Of 500,000, at 1.7 kB each.
