"""`%%gputimeit` and `nbprof.timeit`, on the CPU."""

import pytest

BRIEF = "--seconds 0.02"


def timed(kernel, *candidates, options=""):
    """Return the reply, the rows and the warnings."""
    reply = kernel.run(f"%%gputimeit t {BRIEF} {options}\n" + "\n# vs\n".join(candidates))
    figures = kernel.value("t.to_dict()")
    return reply, figures["candidates"], " ".join(figures["notes"])


def test_candidates_are_ranked_and_judged_against_the_first(kernel):
    reply, (slow, quick), notes = timed(kernel, "time.sleep(0.06); x @ x", "torch.mm(x, x)")
    assert reply.text.startswith("`torch.mm(x, x)` is ")
    assert reply.text.rindex("torch.mm(x, x)") < reply.text.rindex("time.sleep")
    assert (slow["ratio"], slow["verdict"], quick["verdict"]) == (1, None, "faster")
    assert 60e6 <= slow["interval_ns"][0] <= slow["wall_ns"] <= slow["interval_ns"][1]
    assert slow["host_ns"] == slow["wall_ns"]
    assert (quick["gpu_ns"], quick["kernels"], quick["peak_bytes"]) == (None, None, 8 * 8 * 4)
    assert (quick["results_agree"], notes) == (True, "")


def test_the_first_call_is_set_aside_and_the_rest_alternate(kernel):
    kernel.run("order = []\ndef note(name): time.sleep(0.01 if order else 1.5); order.append(name)")
    _, rows, _ = timed(kernel, "note('a')", "note('b')")
    assert rows[0]["interval_ns"][1] < 1.5e9
    order = kernel.value("''.join(order)")
    assert min(order.count("ab"), order.count("ba")) >= 4


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("w @ w", "(w.bfloat16() @ w.bfloat16())", True),
        ("y = w @ w", "y = torch.einsum('ij,jk', w, w)", True),
        ("w @ w", "(w @ w).numpy()", True),
        ("{'a': w, 'b': (1.0, 'c')}", "{'b': (1.0, 'c'), 'a': w + 0}", True),
        ("torch.randn(4) + 1", "1 + torch.randn(4)", True),
        ("w / 0 * 0", "w * float('nan')", True),
        ("with torch.no_grad(): y = w + 1", "with torch.no_grad():\n    1 + w", True),
        ("y = w[0] * 0\nfor i in range(16): y[i] = w[i].sum()", "w.sum(1)", True),
        ("with torch.no_grad(): y = w + 1", "w + 2", False),
        ("w.where(w < 0.9, -1e9)", "(2 * w).where(w < 0.9, -1e9)", False),
        ("w @ w", "w @ w.T", False),
        ("w", "w * 1.001", False),
        ("w", "w.flatten()", False),
        ("w.argmax(0)", "w.argmax(1)", False),
        ("w > 0.5", "w > 0.6", False),
        ("torch.zeros(1)", "torch.tensor([time.time() % 1])", None),
        ("w.add_(1)", "w + 1", None),
        ("print(end='')", "w", None),
        ("nn.ReLU()", "nn.ReLU()", None),
    ],
)
def test_whether_the_results_agree(kernel, first, second, agree):
    kernel.run("w = torch.rand(16, 16, generator=torch.Generator().manual_seed(0))")
    reply, rows, _ = timed(kernel, first, second)
    assert [row["results_agree"] for row in rows] == [None, agree]
    assert ("differs from the first" in reply.text) == (agree is False)


def test_a_sweep_rebinds_nothing_and_draws_a_chart(kernel):
    kernel.run("n, y, z, kind = 'mine', 5, 0, 0\ndel z, kind")
    code = "y = y + 1\nz = torch.ones(n, dtype=kind)\n"
    options = "--over n=[4,64] --over kind=torch.int8, torch.int32"
    reply, rows, _ = timed(kernel, f"{code}z + y", f"{code}z * y", options=options)
    assert kernel.value("[n, y, 'z' in globals(), 'kind' in globals()]") == [
        "mine",
        5,
        False,
        False,
    ]
    assert [row["name"] for row in rows] == ["z + y", "z * y"] * 4
    assert [row["ratio"] for row in rows[::2]] == [1] * 4
    assert rows[-1]["parameters"] == {"n": 64, "kind": "torch.int32"}
    assert rows[-1]["peak_bytes"] >= 2 * 64 * 4
    lines = kernel.value("[[line.name, line.x] for line in t.plot().data]")
    assert lines[0] == ["z + y kind=torch.int8", [4, 64]]
    assert len(lines) == 4
    assert "Time for one call" in str(reply.displays[-1])


def test_the_line_magic_sees_local_variables_and_quoted_values(kernel):
    reply = kernel.run(
        f"""
        def inside(w):
            %gputimeit {BRIEF} --over=mode='mean','sum' nn.functional.l1_loss(w, x, reduction=mode)
        inside(x + 1)
        """
    )
    assert "at mode=mean, and" in reply.text


def test_a_candidate_that_fails_is_a_row_and_keeps_nothing(kernel):
    kernel.run(
        """
        import weakref
        made, calls = [], iter(range(3))
        def fail():
            made.append(weakref.ref(kept := x + 1))
            raise ValueError("<b>no</b>\\nmore")
        """
    )
    reply, rows, _ = timed(kernel, "fail()", "torch.empty(2**50)", "next(calls)", "x + 1", "x + 2")
    errors = ["ValueError: <b>no</b>", "out of memory", "StopIteration", None, None]
    assert [row["error"] for row in rows] == errors
    assert [row["wall_ns"] is None for row in rows] == [True] * 3 + [False] * 2
    assert rows[3]["ratio"] == 1
    assert "<b>no" not in reply.html
    assert kernel.value("made[0]() is None")
    kernel.run("import gc; gc.disable()")
    timed(kernel, "fail()", "x + 1")
    assert kernel.value("[made[-1]() is None, gc.enable()]") == [True, None]


@pytest.mark.parametrize(
    ("code", "warning"),
    [
        ("w.mul_(1)", "changes `w` in place"),
        ("w += 1", "changes `w` in place"),
        ("bump()", "changes `held` in place"),
        ("a[:] += 1", "changes `a` in place"),
        ("net.double()", "changes `net` in place"),
        ("net(x).sum().backward()", "adds to the gradients of `net`"),
        ("changing(w, next(numbers))", "more time"),
        ("torch.add(x, 1, out=w)", ""),
        ("y = w.clone(); y += 1", ""),
        ("net.zero_grad(); net(x).sum().backward()", ""),
        ("net.zero_grad(set_to_none=False); net(x).sum().backward()", ""),
        ("changing(w, '0')", ""),
    ],
)
def test_what_spoils_a_benchmark(kernel, code, warning):
    kernel.run(
        """
        w, held, a, net = x + 1, {"k": [x + 1]}, x.numpy().copy(), nn.Linear(8, 8)
        def bump(): held["k"][0].add_(1)
        numbers = map(str, range(10**9))
        """
    )
    if "changing" in code:
        kernel.run("changing = torch.compile(lambda w, text: w + int(text), backend='eager')")
    *_, notes = timed(kernel, code)
    assert warning in notes
    assert bool(notes) == bool(warning)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%%gputimeit --seconds 0", "seconds must be a positive number"),
        ("%%gputimeit --seconds soon", "invalid float value: 'soon'"),
        ("%%gputimeit --over n", "--over takes a name and its values"),
        ("%%gputimeit --over n=1,,2", "cannot read the values"),
        ("%%gputimeit --over n=small", "name 'small' is not defined"),
        ("%%gputimeit --over 2n=1", "it is not a name"),
        ("%%gputimeit --over m=1", "does not use m"),
        ("%%gputimeit --warm", "unrecognized arguments: --warm"),
        ("%%gputimeit -n 10", "--seconds sets how long"),
        ("%%gputimeit\nprint(1)\n# vs\n\nreturn 1", "line 5 is not valid Python"),
        ("%%gputimeit\nfrom math import *", "`import *` cannot be timed"),
        ("%%gputimeit 2t", "cannot be the name of a variable"),
        ("%%gputimeit\n# vs", 'on each side of "# vs"'),
        ("%%gpuprofile --quiet\n%%gputimeit", "while it is being profiled"),
    ],
)
def test_a_bad_option_is_one_line_before_anything_runs(kernel, cell, cause):
    reply = kernel.run(f"{cell}\nprint('ran', n)", expect_error=True)
    assert (reply.stdout, reply.stderr.count("\n")) == ("", 1)
    assert cause in reply.stderr


def test_stop_keeps_what_was_measured(kernel):
    kernel.run(
        """
        import itertools
        calls = itertools.count()
        def work():
            time.sleep(0.3)
            if next(calls) == 4: raise KeyboardInterrupt
        """
    )
    reply = kernel.run("%%gputimeit t --seconds 4\nwork()", expect_error=True)
    assert reply.error["ename"] == "KeyboardInterrupt"
    assert "Stopped after 2 rounds. A call takes" in reply.text
    (row,) = kernel.value("t.to_dict()['candidates']")
    assert (row["wall_ns"] >= 0.3e9, row["interval_ns"]) == (True, None)


def test_a_long_run_shows_progress_and_then_clears_it(kernel):
    reply = kernel.run("%gputimeit --quiet time.sleep(0.5)")
    shown = [update["text/plain"] for update in reply.updates]
    assert any(text.startswith("Timing") for text in shown)
    assert (shown[-1], reply.text) == ("", "")


def test_functions(kernel):
    kernel.run(
        """
        def ones(n): return torch.ones(n)
        t = nbprof.timeit(ones, lambda n: torch.zeros(n), over={"n": range(1, 3)}, seconds=0.02)
        """
    )
    rows = kernel.value("[[r.name, r.parameters, r.results_agree] for r in t.candidates]")
    assert rows[2:] == [["ones", {"n": 2}, None], ["lambda", {"n": 2}, False]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "at least one function"),
        ("x @ x", "not a Tensor"),
        ("lambda n: 0", "cannot call lambda()"),
        ("lambda: 0, over={'n': [1]}", "cannot call lambda(n=...)"),
        ("lambda n: 0, over={'n': 3}", "n needs a list of values"),
        ("lambda n: 0, over=[1]", "over must map"),
        ("lambda: (yield)", "runs none of its code"),
    ],
)
def test_bad_arguments(kernel, arguments, cause):
    error = kernel.run(f"nbprof.timeit({arguments})", expect_error=True).error
    assert error["ename"] == "OptionError"
    assert cause in error["evalue"]
