"""Work lands on the line, module and thread that did it."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.kernel import by_name, lines_of


def places(kernel, operator):
    """The (file, line) of each call of an operator."""
    events = f"(lambda e: e[e.name == {operator!r}])(nbprof.last().events)"
    return {tuple(place) for place in kernel.value(f"{events}[['file', 'line']].values.tolist()")}


def test_functions_from_earlier_cells(kernel):
    earlier = kernel.run("def square(m):\n    time.sleep(0.01)\n    return m @ m")
    reply = kernel.run("%%gpuprofile\nfor _ in range(3):\n    y = square(x).abs()")
    assert places(kernel, "aten::mm") == {(earlier.cell, 3)}
    assert places(kernel, "aten::abs") == {(reply.cell, 3)}
    profile = kernel.profile()
    caller, callee = lines_of(profile, reply.cell)[3], lines_of(profile, earlier.cell)
    assert caller["hits"] == 3
    assert callee[2]["hits"] == 3
    assert caller["cpu_ns"] == caller["self_cpu_ns"] + callee[2]["cpu_ns"] + callee[3]["cpu_ns"]
    assert 30e6 <= sum(line["self_cpu_ns"] for line in profile["lines"]) <= profile["wall_ns"]


def test_the_users_modules_count_and_libraries_do_not(kernel):
    kernel.run(
        """
        from pathlib import Path
        Path("mine.py").write_text("def square(m):\\n    return m @ m\\n")
        import importlib; importlib.invalidate_caches()
        import mine
        """
    )
    reply = kernel.run("%%gpuprofile\nnn.functional.softmax(mine.square(x), 0);")
    assert places(kernel, "aten::mm") == {("mine.py", 2)}
    assert {line["file"] for line in kernel.profile()["lines"]} == {reply.cell, "mine.py"}


def test_generators_and_exceptions(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        def batches():
            while True:
                yield (yield x.sin()).cos()
        def fails():
            raise ValueError
        source = batches()
        next(source).exp(); source.send(x).tan(); source.close()
        try:
            fails()
        except ValueError:
            x.log()
        """
    )
    expected = {"sin": 4, "cos": 4, "exp": 8, "tan": 8, "log": 12}
    for name, line in expected.items():
        assert places(kernel, f"aten::{name}") == {(reply.cell, line)}


def test_recursion_is_counted_once_and_stays_small(kernel):
    earlier = kernel.run(
        """
        def fib(n):
            if n < 2: return n
            a = fib(n - 1)
            return a + fib(n - 2)
        """
    )
    reply = kernel.run("%%gpuprofile\nfib(14)")
    profile = kernel.profile()
    assert lines_of(profile, earlier.cell)[2]["hits"] == 1219
    assert (
        lines_of(profile, earlier.cell)[3]["cpu_ns"] <= lines_of(profile, reply.cell)[2]["cpu_ns"]
    )
    assert kernel.value("len(nbprof.last()._recording.processes[0].trace.line_log.stacks)") < 20


def test_backward_is_shown_on_the_forward_line(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        w = torch.ones(8, 8, requires_grad=True)
        y = w @ x
        unused = w.sin()
        y.sum().backward()
        """
    )
    lines = lines_of(kernel.profile(), reply.cell)
    assert {number for number, line in lines.items() if line["backward_cpu_ns"]} == {3, 5}


def test_modules_are_named_after_the_users_variables(kernel):
    kernel.run("net = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Tanh())); first = net[0]")
    kernel.run(
        "%%gpuprofile --no-lines\nfor _ in range(3):\n    nn.MSELoss()(net(x), x).backward()"
    )
    profile = kernel.profile()
    modules = by_name(profile["modules"])
    assert {name: module["count"] for name, module in modules.items()} == {
        "net (Sequential)": 3,
        "net.0 (Linear)": 3,
        "net.1 (Sequential)": 3,
        "net.1.0 (Tanh)": 3,
        "MSELoss": 3,
    }
    parts = [modules["net.0 (Linear)"], modules["net.1.0 (Tanh)"]]
    assert all(part["backward_cpu_ns"] for part in parts)
    assert modules["net (Sequential)"]["backward_cpu_ns"] == sum(
        p["backward_cpu_ns"] for p in parts
    )
    assert profile["lines"] == []


def test_fast_paths_are_still_taken(kernel):
    kernel.run("layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()")
    kernel.run("%%gpuprofile\nwith torch.no_grad():\n    layer(x[None])")
    assert "aten::_transformer_encoder_layer_fwd" in by_name(kernel.profile()["operators"])


def test_the_same_graphs_are_compiled(kernel):
    kernel.run(
        """
        from torch._dynamo.utils import counters
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(8, 8)
            def forward(self, m):
                with nbprof.annotate("inside"):
                    return self.linear(m).relu()
        def with_a_break(m):
            m = m.sin()
            torch._dynamo.graph_break()
            return m.cos()
        def compile_all():
            torch._dynamo.reset(); counters.clear()
            graphs = []
            def backend(graph, inputs):
                graphs.append(graph.code)
                return graph.forward
            torch.compile(Net(), backend=backend, fullgraph=True)(x)
            torch.compile(with_a_break, backend=backend)(x)
            return graphs, dict(counters["frames"])
        plain = compile_all()
        """
    )
    kernel.run("%%gpuprofile --quiet\nprofiled = compile_all()")
    plain, profiled = kernel.value("[plain, profiled]")
    assert len(plain[0]) == 3
    assert profiled == plain


def test_nothing_of_the_users_is_kept_alive(kernel):
    reply = kernel.run(
        """
        %%gpuprofile --quiet
        import weakref
        def make():
            layer, tensor = nn.Linear(8, 8), torch.ones(8)
            layer(tensor)
            alive = weakref.ref(layer), weakref.ref(tensor)
            del layer, tensor
            return [ref() for ref in alive]
        make()
        """
    )
    assert reply.result == "[None, None]"


def test_threads(kernel):
    code = """
        def work():
            x.sinh()
        worker = threading.Thread(target=work); worker.start(); worker.join()
        """
    kernel.run("        %%gpuprofile" + code)
    assert places(kernel, "aten::sinh") == set()
    reply = kernel.run("        %%gpuprofile --threads" + code)
    assert places(kernel, "aten::sinh") == {(reply.cell, 3)}


def test_stack_records_library_calls(kernel):
    kernel.run("%%gpuprofile --stack\nnn.Tanh()(nn.functional.softmax(x, 0));")
    calls = kernel.value("nbprof.last().events.query('kind == \"python\"').name.tolist()")
    assert any(name.endswith(": softmax") for name in calls)
    assert [module["name"] for module in kernel.profile()["modules"]] == ["Tanh"]


def test_stack_leaves_out_the_calls_before_and_after_the_code(kernel):
    kernel.run("%%gpuprofile --stack\nx.relu()\n1 / 0", expect_error=True)
    calls = "nbprof.last().events.query('kind == \"python\"')"
    assert kernel.value(f"int(({calls}.duration_ns == 0).sum())") < 5
    assert not any("ultratb" in name for name in kernel.value(f"{calls}.name.tolist()"))


def test_annotations_keep_any_name(kernel):
    name = 'quote " slash \\ tab \t é'
    kernel.run(
        f"""
        %%gpuprofile
        @nbprof.annotate("again")
        def again(n):
            return n and again(n - 1)
        with nbprof.annotate({name!r}), torch.profiler.record_function('their "quote"'):
            again(2)
        """
    )
    names = kernel.value("nbprof.last().events.query('kind == \"annotation\"').name.tolist()")
    names = [name for name in names if name != "Python GC"]
    assert [name for name in names if "their" not in name] == [name, "again", "again", "again"]
    assert len(names) == 5


def test_a_debuggers_hook_is_left_alone(kernel):
    kernel.run("def theirs(*_): return None\nsys.settrace(theirs)")
    kernel.run("%%gpuprofile\nnn.Tanh()(x);")
    assert kernel.value("sys.gettrace() is theirs")
    kernel.run("sys.settrace(None)")
    profile = kernel.profile()
    assert "Tanh" in by_name(profile["modules"])
    shares_the_hook = sys.version_info < (3, 12)
    assert ("hook-taken" in kernel.note_codes()) == shares_the_hook
    assert (profile["lines"] == []) == shares_the_hook


def test_a_debugger_that_starts_in_the_cell_takes_over(kernel):
    kernel.run("def theirs(*_): return None")
    reply = kernel.run("%%gpuprofile\nsys.settrace(theirs)\ntime.sleep(0.2)")
    assert kernel.value("sys.gettrace() is theirs")
    kernel.run("sys.settrace(None)")
    profile = kernel.profile()
    assert lines_of(profile, reply.cell)[2]["cpu_ns"] <= profile["wall_ns"] - 200e6
    assert ("hook-lost" in kernel.note_codes()) == (sys.version_info < (3, 12))


def test_a_loop_inside_a_library_is_explained_by_phase_and_module(kernel):
    kernel.run(
        """
        library = {"torch": torch, "nn": nn}
        exec(compile('''
        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.Linear(700, 700)
            def training_step(self):
                self.encoder(torch.ones(700, 700)).sum().backward()
        def fit():
            task = Task()
            optimizer = torch.optim.SGD(task.parameters(), lr=0.1)
            for _ in range(20):
                optimizer.step(task.training_step)
        ''', "/site-packages/trainer.py", "exec"), library)
        library["fit"]()
        """
    )
    reply = kernel.run("%%gpuprofile\nlibrary['fit']()")
    assert list(by_name(kernel.profile()["modules"])) == ["Task.encoder (Linear)"]
    assert re.search(r"was (forward \d+%, backward|backward \d+%, forward) \d+%", reply.text)


def test_statements_that_share_a_line_run_it_once(kernel):
    reply = kernel.run("%%gpuprofile\na = 1; b = 2; (a + b)\nc = max(1,\n2); d = 3")
    assert [line["hits"] for line in lines_of(kernel.profile(), reply.cell).values()] == [1, 1, 1]
    for cell in ("%gputrace start", "a = 1; b = 2", "a = 1; b = 2", "%gputrace stop"):
        kernel.run(cell)
    assert sum(line["hits"] for line in kernel.profile()["lines"]) == 2


def test_our_own_magics_are_not_the_users_lines_or_time(kernel):
    kernel.run("%gputrace start\nx.sin();")
    kernel.run("a = 1\n%gpumemory --cpu\nb = 2")
    kernel.run("%gputrace status\nx.cos()\n%gputrace stop")
    profile = kernel.profile()
    sources = [line["source"] for line in profile["lines"]]
    assert len(sources) == 4
    assert "%" not in "".join(sources)
    # Three cells, two of which have a magic before their end.
    assert kernel.value("len(nbprof.last()._analysis.traced)") == 5


GENERATOR = """
import importlib.util, tempfile
def load(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
def written(file):
    with file:
        file.write("def work(x):\\n    return x.sin()\\n")
    return file.name
scratch = lambda: written(tempfile.NamedTemporaryFile("w", suffix=".py", delete=False))
"""


@pytest.mark.parametrize(
    ("path", "module", "is_users"),
    [
        ("scratch()", "'Conv_propagate'", False),
        ("written(open('in_a_cache.py', 'w'))", "'torch.generated'", False),
        ("scratch()", "'__main__'", True),
        ("scratch()", "os.path.basename(path)[:-3]", True),
        ("written(open(f'{tempfile.gettempdir()}/my_model_{os.getpid()}.py', 'w'))", "'m'", True),
    ],
)
def test_a_file_that_a_library_made_is_not_the_users(kernel, path, module, is_users):
    kernel.run(f"{GENERATOR}\npath = {path}\nmade = load({module}, path)")
    reply = kernel.run("%%gpuprofile\nmade.work(x);")
    kernel.run("os.remove(path)")
    assert (places(kernel, "aten::sin") != {(reply.cell, 2)}) == is_users


def test_finding_a_modules_owner_searches_no_heap_and_keeps_nothing_alive(kernel):
    kernel.run(
        """
        import gc, weakref
        from unittest import mock
        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(8, 8)
            def training_step(self):
                temporary = x + 1
                watch = weakref.ref(temporary)
                nn.ReLU()(self.head(x))
                del temporary
                return watch() is None
            def with_its_locals(self):
                seen = locals()
                nn.ReLU()(x)
                return list(seen)
        with mock.patch.multiple(gc, get_referrers=None, get_objects=None):
            with nbprof.profile(quiet=True):
                results = [Task().training_step(), Task().with_its_locals()]
        """
    )
    was_freed, local_names = kernel.value("results")
    assert was_freed
    assert local_names == ["self"]
    assert {"Task.head (Linear)", "ReLU"} <= by_name(kernel.profile()["modules"]).keys()


@pytest.mark.parametrize(
    "piece", ["y = abs({n})\n", "def f{n}():\n    return {n}\nf{n}()\n", "(lambda: 0)()\n"]
)
def test_the_work_of_a_stop_grows_with_the_source_and_no_faster(kernel, piece):
    kernel.run(
        f"""
        from unittest import mock
        from nbprof.capture import assemble
        def lines_run_to_build_the_log(count, build=assemble.build_line_log):
            events = []
            def trace(*event):
                events.append(None)
                return trace
            def counted(*arguments):
                sys.settrace(trace)
                try: return build(*arguments)
                finally: sys.settrace(None)
            text = "".join({piece!r}.format(n=n) for n in range(count))
            with open(name := os.path.abspath(f"long_{{time.time_ns()}}.py"), "w") as file:
                file.write(text)
            with mock.patch.object(assemble, "build_line_log", counted), nbprof.profile(quiet=True):
                exec(compile(text, name, "exec"), {{}})
            return len(events)
        """
    )
    few, many = kernel.value("[lines_run_to_build_the_log(count) for count in (100, 400)]")
    assert few < many < 4.5 * few


def test_numba_and_cupy_kernels_say_where_they_are_defined(kernel):
    """Neither library runs without a GPU, so these stand-ins have only their names."""
    defining = kernel.run(
        """
        class CUDADispatcher:
            def __init__(self, function):
                self.py_func = function
        @CUDADispatcher
        def doubled(a): ...
        def never_run():
            return cupy.ElementwiseKernel("float32 a", "float32 b", "b = 3 * a", "tripled")
        """
    )
    kernel.run(
        f"""
        sys.path.append({str(Path(__file__).parents[2])!r})
        from unittest import mock
        from nbprof.capture.own_kernels import with_definitions
        from nbprof.source.sources import Sources
        from tests.support.traces import trace_of
        from tests.unit.test_h200 import FOLDER
        import dataclasses
        trace = trace_of(nbprof.load(FOLDER / "triton.json.gz"))
        def defined_at(name):
            strings = tuple(name if each == "twice" else each for each in trace.strings)
            with mock.patch.dict(sys.modules, cupy=sys):
                found = with_definitions(dataclasses.replace(trace, strings=strings), Sources())
            return found.compiled.definitions.get(name)
        """
    )
    names = ["__main__::doubled[abi:v1](Array<float, 1>)", "tripled__float32_float32", "other"]
    places = kernel.value(f"list(map(defined_at, {names}))")
    assert places == [f"{defining.cell} line 4", f"{defining.cell} line 7", None]
