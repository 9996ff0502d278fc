"""Real Inductor and Triton: each kernel goes to its line and module inside the compiled code."""

import pytest

from tests.gpu.conftest import gpu_count
from tests.support import compiled
from tests.support.compiled import BREAK, COS, DOWN, FORWARD, GATE, MEAN, NET, NORM, SIN, STEP, UP
from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel, by_name, lines_of, notes_of

pytestmark = pytest.mark.gpu

KERNELS = "kind == 'kernel'"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    if not gpu_count():
        pytest.skip("needs a CUDA build of PyTorch and a GPU")
    folder = tmp_path_factory.mktemp("compiled")
    with Kernel(cwd=folder, SIMGPU_MACHINE="new", **compiled.SHARED_CACHE) as kernel:
        kernel.run(f"%load_ext nbprof\nimport nbprof{IGNORE_OTHER_TESTS}")
        kernel.net = compiled.compile_net(kernel, "cuda")
        yield kernel


def record(kernel):
    kernel.run("model.zero_grad()")
    return kernel.run(STEP)


def lines_in(kernel, cell):
    return [each["line"] for each in compiled.events(kernel, KERNELS) if each["file"] == cell]


def test_each_kernel_has_its_line_and_module_and_the_callers_keep_their_totals(kernel):
    counters = "[torch._dynamo.utils.counters[each] for each in ('stats', 'inductor')]"
    before, reply = kernel.value(counters), record(kernel)
    profile, kernels = kernel.profile(), compiled.events(kernel, KERNELS)
    assert kernel.value(counters) == before
    assert lines_in(kernel, kernel.net) == FORWARD
    products = [each["module"] for each in kernels if "gemm" in each["name"]]
    assert products[1:4:2] == [f"model.blocks.{n}.down (Linear)" for n in (0, 1)]

    inside, calling = lines_of(profile, kernel.net), lines_of(profile, reply.cell)
    forward_ns, backward_ns = (
        sum(each["end_ns"] - each["start_ns"] for each in part)
        for part in (kernels[: len(FORWARD)], kernels[len(FORWARD) :])
    )
    assert calling[2]["gpu_ns"] == sum(row["self_gpu_ns"] for row in inside.values()) == forward_ns
    assert calling[3]["gpu_ns"] == backward_ns
    generated = [e for e in kernels[len(FORWARD) :] if "triton" in e["name"] or "gemm" in e["name"]]
    placed_ns = sum(inside[n]["backward_gpu_ns"] for n in (NORM, UP, SIN, GATE, DOWN, COS, MEAN))
    assert placed_ns == sum(each["end_ns"] - each["start_ns"] for each in generated)
    assert min(inside[n]["backward_gpu_ns"] for n in (NORM, UP, DOWN)) > 0
    assert "could not be placed" not in notes_of(profile)

    # A product of the backward pass is never the norm's, even where its own module is in doubt.
    norms = [row for row in profile["modules"] if "LayerNorm" in row["name"]]
    assert sum(row["backward_gpu_ns"] for row in norms) <= inside[NORM]["backward_gpu_ns"]


def test_fused_lines_and_graph_breaks_are_marked_and_saved(kernel):
    reply = record(kernel)
    inside = lines_of(kernel.profile(), kernel.net)
    fused = {n: row["fused_into"] for n, row in inside.items() if row["fused_into"]}
    assert fused == {SIN: GATE, COS: MEAN}
    assert (inside[SIN]["gpu_ns"], inside[SIN]["fused_ns"]) == (0, inside[GATE]["gpu_ns"])
    breaks = {n: row["graph_break"] for n, row in inside.items() if row["graph_break"]}
    assert breaks == {BREAK: "it calls `print`, which cannot be traced"}
    assert (inside[BREAK]["hits"], inside[BREAK]["gpu_ns"]) == (1, 0)
    for shown in (reply.text, reply.html):
        assert f"fused into line {GATE}" in shown
        assert "graph break" in shown
    kernel.run("p.save('p.nbprof'); p.save('p.json.gz')")
    for file in ("p.nbprof", "p.json.gz"):
        assert kernel.value(f"nbprof.load({file!r}).to_dict() == p.to_dict()")


def test_eager_and_compiled_are_compared_line_by_line(kernel):
    kernel.run("%%gpuprofile eager\nloss = model(x)\nloss.backward()")
    record(kernel)
    rows = kernel.value("nbprof.compare(eager, p).to_dict()['lines']")
    by_line = {each["before_line"]: each for each in rows if each["before_file"] == kernel.net}
    assert by_line[GATE]["before_gpu_ns"] > by_line[GATE]["after_gpu_ns"] > 0
    assert {each["status"] for each in by_line.values()} == {"kept", "compiled"}


def test_two_functions_with_the_same_operators_keep_their_own_lines(kernel):
    defining = kernel.run(
        """
        @torch.compile
        def first(a):
            return (a * 3).tanh()
        @torch.compile
        def second(a):
            return (a * 3).tanh()
        a = torch.ones(64, device="cuda", requires_grad=True)
        (first(a) + second(a)).sum().backward()
        """
    )
    kernel.run("%%gpuprofile p\n(second(a) + first(a) + second(a)).sum().backward()")
    assert lines_in(kernel, defining.cell) == [6, 3, 6]
    lines = lines_of(kernel.profile(), defining.cell)
    assert lines[6]["backward_gpu_ns"] > lines[3]["backward_gpu_ns"] > 0


def test_a_compiled_model_has_tokens(kernel):
    kernel.run(
        """
        language = torch.compile(nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)).cuda())
        @torch.no_grad()
        def decode():
            tokens = torch.zeros(1, dtype=torch.long, device="cuda")
            for _ in range(12):
                tokens = torch.cat([tokens, language(tokens[-1:].clone()).argmax(-1)])
        decode()
        """
    )
    kernel.run("%%gpuprofile p\ndecode()")
    assert kernel.profile()["inference"]["tokens"] == 12


def test_the_users_own_kernel_says_where_it_is_defined(kernel):
    definition = """
        import triton, triton.language as tl
        @triton.jit
        def twice(pointer):
            tl.store(pointer, 2 * tl.load(pointer))
        twice[(1,)](x);
        """
    defining = kernel.run(definition)
    reply = kernel.run("%%gpuprofile p\ntwice[(1,)](x);")
    assert by_name(kernel.profile()["kernels"])["twice"]["defined_at"] == f"{defining.cell} line 2"
    assert f"defined at {defining.cell} line 2" in reply.text
    assert lines_in(kernel, reply.cell) == [2]

    kernel.run("earlier = twice")
    kernel.run(definition.replace("2 *", "3 *"))
    kernel.run("%%gpuprofile p\ntwice[(1,)](x);")
    assert by_name(kernel.profile()["kernels"])["twice"]["defined_at"] is None


def test_a_missing_private_name_costs_only_the_lines(kernel, faults):
    kernel.run("import sys; kept = sys.modules.pop('torch._inductor.output_code')")
    try:
        reply = record(kernel)
    finally:
        kernel.run("sys.modules['torch._inductor.output_code'] = kept")
    assert "torch._inductor.output_code" in faults.take()
    assert "lines inside compiled code" in notes_of(kernel.profile())
    assert lines_of(kernel.profile(), reply.cell)[2]["gpu_ns"] > 0


def test_code_from_the_disk_cache_has_todays_lines_and_is_not_kept(kernel, gpu_kernel):
    restarted = gpu_kernel(**compiled.SHARED_CACHE)
    edited = "#\n#\n#\n" + NET.replace("s = h.sin", "t = h.sin").replace("= s *", "= t *")
    net = compiled.compile_net(restarted, "cuda", edited)
    counts = restarted.value("torch._dynamo.utils.counters['inductor']")
    assert (counts["fxgraph_cache_hit"], counts.get("fxgraph_cache_miss", 0)) == (4, 0)
    restarted.run(STEP)
    assert lines_in(restarted, net) == [line + 3 for line in FORWARD]

    restarted.run("import gc; gc.freeze()")
    reply = restarted.run(STEP)
    profile = restarted.profile()
    assert "its graphs were not found" in notes_of(profile)
    assert lines_of(profile, reply.cell)[2]["gpu_ns"] > 0
    assert not {NORM + 3, UP + 3} & lines_of(profile, net).keys()

    graphs = "sum(type(each).__name__ == 'CompiledFxGraph' for each in gc.get_objects())"
    restarted.run("gc.unfreeze()")
    assert restarted.value(graphs) == 4
    restarted.run("del loss; torch.compiler.reset(); gc.collect(); gc.collect()")
    assert restarted.value(graphs) <= 2  # PyTorch itself holds on to the backward ones.


CHAIN = """
@torch.compile
def chain(x, w):
    h = x @ w
    h = h.relu()
    h = h @ w
    h = h.sigmoid()
    return h @ w
chain(x, square := torch.ones(64, 64, device="cuda"));
"""


def test_a_renamed_variable_does_not_shift_the_lines(kernel):
    for text in (CHAIN, CHAIN.replace("h = x @", "u = x @").replace("h.relu", "u.relu")):
        defining = kernel.run(text)
        kernel.run("%%gpuprofile p\nchain(x, square);")
        assert lines_in(kernel, defining.cell) == [3, 4, 5, 6, 7]


def test_swapped_lines_never_get_each_others_work(kernel):
    first, second = "h = h @ left", "h = h @ right"
    kernel.run("left, right = (torch.ones(64, 64, device='cuda') for _ in range(2))")
    for lines in ((first, second), (second, first)):
        body = "\n    ".join(["@torch.compile\ndef swapped(h):", *lines, "return h"])
        defining = kernel.run(f"{body}\nswapped(x);", dedent=False)
        kernel.run("%%gpuprofile p\nswapped(x);")
        is_declined = "100% could not be placed" in notes_of(kernel.profile())
        assert is_declined or lines_in(kernel, defining.cell) == [3, 4]


def test_kernels_around_a_users_kernel_a_join_and_a_checkpoint(kernel):
    defining = kernel.run(
        """
        import triton, triton.language as tl
        from torch.utils.checkpoint import checkpoint
        @triton.jit
        def copied(source, target):
            tl.store(target, tl.load(source))
        def inner(a):
            return a @ a.T
        @torch.compile
        def mixed(x):
            y = x.sin()
            o = torch.empty_like(y)
            copied[(1,)](y, o)
            u = torch.cat([o.cos(), x], -1)
            v = u.tanh()
            return checkpoint(inner, v, use_reentrant=False)
        mixed(x);
        """
    )
    kernel.run("%%gpuprofile p\nmixed(x);")
    sin, copied, joined, product = lines_in(kernel, defining.cell)
    assert (sin, copied, product) == (10, 12, 7)
    # Inductor rewrites a join, and PyTorch 2.11 then leaves no sure sign of its line.
    assert joined == 13 or (joined == 8 and "could not be placed" in notes_of(kernel.profile()))
