"""Allocations by line, and the holders of memory, with host tensors."""

import pytest

from tests.support.kernel import Kernel, by_name, lines_of
from tests.support.memory import HOLDERS, LEAK, MIB, plant_holders


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    """Unlike the package's kernel, it holds no tensors of other files' tests."""
    with Kernel(cwd=tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run("%load_ext nbprof\nimport gc, nbprof, torch, weakref\ndevice = 'cpu'")
        kernel.run("import torch._dynamo\ngc.collect(); gc.freeze()  # Keeps each search short.")
        kernel.run("from nbprof.tensors import census\ncensus._SEARCH_SECONDS = 600")
        kernel.run("at_first = {*globals(), 'at_first'}")
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    yield shared_kernel
    shared_kernel.run("for name in {*globals()} - at_first: globals().pop(name)")
    shared_kernel.run("gc.enable()\n%gpumemory --cpu --release")
    assert holders(shared_kernel) == {}, "the test left tensors behind"
    shared_kernel.run("gc.freeze()  # Whatever the test imported.")


def holders(kernel):
    return by_name(kernel.value("nbprof.memory(cpu=True).to_dict()['holders']"))


def test_lines_have_what_they_allocated_and_what_was_live_at_the_peak(kernel):
    kernel.run("older = torch.ones(1000)")
    reply = kernel.run(
        """
        %%gpuprofile --memory
        del older
        torch.empty(1 << 18)
        kept = torch.empty(2 << 18)
        torch.empty(3 << 18);
        """
    )
    profile = kernel.profile()
    rows = [lines_of(profile, reply.cell)[line] for line in (3, 4, 5)]
    assert [row["allocated_bytes"] / MIB for row in rows] == [1, 2, 3]
    assert [row["live_at_peak_bytes"] / MIB for row in rows] == [0, 2, 3]
    assert [row["peak_allocated_bytes"] for row in profile["memory"]] == [5 * MIB]
    assert reply.stderr == ""
    kernel.run("figure = nbprof.last().plot.memory()")
    assert kernel.value("float(sum(layer.y for layer in figure.data).max())") == 5
    assert "kept = " in kernel.value("figure.data[1].name")


def test_a_leak_is_found_on_its_line_and_its_fixed_twin_is_clear(kernel):
    kernel.run(LEAK.format("output"))
    found = {finding["rule"]: finding for finding in kernel.profile()["findings"]}
    assert "output = " in found["memory-growth"]["source"]
    kernel.run(LEAK.format("output.sum().item()"))
    assert "memory-growth" not in [finding["rule"] for finding in kernel.profile()["findings"]]


def test_each_holder_is_named_to_the_byte_and_release_spares_variables(kernel):
    output = plant_holders(kernel)
    expected = {**HOLDERS, output: ("output", 4 * MIB)}
    found = holders(kernel)
    assert {name: (row["kind"], row["bytes"]) for name, row in found.items()} == expected
    assert found["weight"]["storages"][0]["also_held_by"] == ["optimizer"]

    assert "freeing 9.00 MiB" in kernel.run("%gpumemory --cpu --release").text
    assert set(holders(kernel)) == {"plain", "views", "weight", "optimizer"}


def test_a_variable_named_underscore_is_not_taken_for_an_output(kernel):
    kernel.run("_ = torch.ones(256)")
    assert holders(kernel)["_"]["kind"] == "variable"
    assert kernel.value("nbprof.memory(cpu=True).to_dict()['releasable_bytes']") == 0
    kernel.run("del _")


def test_the_search_runs_no_user_code_and_keeps_nothing(kernel):
    kernel.run(
        """
        calls = []
        class Loud(list):
            def __getattribute__(self, name): calls.append(name); raise AttributeError(name)
            def __iter__(self): calls.append("iter"); return iter(())
            def __repr__(self): calls.append("repr"); return ""
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *_args, **_kwargs): calls.append("torch")
        box = Loud([torch.empty(256).as_subclass(Watched)])
        alive = weakref.ref(box[0])
        torch.held_by_a_library = torch.ones(1)  # So that garbage is searched too.
        gc.disable(); calls.clear()
        """
    )
    kernel.run("found = nbprof.memory(cpu=True)\n%gpumemory --cpu")
    assert kernel.value("found.holders[0].storages[0].path") == "box[0]"
    assert kernel.value("calls") == []
    kernel.run("del box, torch.held_by_a_library")
    assert kernel.value("alive() is None")


def test_a_profile_keeps_no_tensor_of_a_failed_cell(kernel):
    defined = kernel.run(
        """
        def fail():
            global alive
            local = torch.ones(256)
            alive = weakref.ref(local)
            torch.empty(1 << 60, dtype=torch.uint8)
        """
    )
    reply = kernel.run("%%gpuprofile p\nfail()", expect_error=True)
    assert reply.error["ename"] == "RuntimeError"
    assert f"Out of memory at {defined.cell} line 5" in reply.text
    assert "in fail(): local" in reply.text
    kernel.run("%gpumemory --release --cpu")
    assert kernel.value("alive() is None")


def test_one_tensor_among_much_plain_data_is_found(kernel):
    kernel.run("rows = [{'cells': [index]} for index in range(5000)]")
    kernel.run("rows[3210]['cells'].append(torch.ones(256))")
    assert holders(kernel)["rows"]["storages"][0]["path"] == "rows[3210]['cells'][1]"


def test_a_profile_that_only_frees_has_a_report(kernel):
    kernel.run("%%gpuprofile --memory\nfreed_later = torch.ones(1000)")
    assert "peaked at 0 B" in kernel.run("%%gpuprofile --memory\ndel freed_later").text


def test_the_search_leaves_the_dict_of_locals_as_it_was(kernel):
    kernel.run(
        """
        runs = []
        def train(rate):
            runs.append(locals())
            rate, later = 0, torch.ones(256)
            raise ValueError
        try: train(0.1)
        except ValueError as error: kept = error
        """
    )
    assert holders(kernel)["kept"]["storages"][0]["path"] == "kept, in train(): later"
    assert kernel.value("runs") == [{"rate": 0.1}]


def test_listing_the_heap_does_not_break_a_thread_that_is_building_a_tuple(kernel):
    kernel.run(
        """
        import sys, threading
        from nbprof.tensors.storages import instances_of
        def begin_tuple():
            begun, resume = threading.Event(), threading.Event()
            def items():
                begun.set(); resume.wait()
                yield from range(100)
            thread = threading.Thread(target=lambda: built.append(len(tuple(items()))))
            thread.start(); begun.wait()
            return lambda: (resume.set(), thread.join())
        def before_each_line(frame, event, _):
            if frame.f_code is instances_of.__code__:
                finishers[-1]()
                finishers.append(begin_tuple())
                return before_each_line
        built = []
        finishers = [begin_tuple()]
        sys.settrace(before_each_line); instances_of(torch.Tensor); sys.settrace(None)
        finishers[-1]();
        """
    )
    assert kernel.value("len(finishers)") > 3
    assert kernel.value("built") == [100] * kernel.value("len(finishers)")


def test_the_search_runs_no_finalizer_of_garbage(kernel):
    kernel.run(
        """
        gc.disable()
        finalized, cycle = [], [torch.ones(256)]
        cycle.append(cycle)
        alive = weakref.ref(cycle[0], finalized.append)
        del cycle
        """
    )
    assert holders(kernel)["garbage awaiting collection"]["bytes"] == 1024
    assert kernel.value("len(finalized)") == 0
    assert kernel.value("alive() is not None")


def test_graphs_are_skipped_only_while_a_thread_is_in_a_backward_pass(kernel):
    kernel.run(
        """
        import threading
        start, inside, leave = (threading.Event() for _ in range(3))
        weight = torch.ones(1 << 18, requires_grad=True)
        kept, loss = (weight + 1).sin().sum(), weight.sum()
        loss.register_hook(lambda _: (inside.set(), leave.wait(), None)[-1])
        thread = threading.Thread(target=lambda: (start.wait(), loss.backward()))
        thread.start()
        """
    )
    assert holders(kernel)["kept"]["graph_bytes"] == MIB
    kernel.run("start.set(); inside.wait();")
    memory = kernel.value("nbprof.memory(cpu=True).to_dict()")
    assert by_name(memory["holders"])["kept"]["graph_bytes"] == 0
    assert memory["truncated"]
    assert memory["cleanup"] is None
    assert "A thread was in a backward pass" in kernel.run("%gpumemory --cpu").text
    kernel.run("leave.set(); thread.join()")
    assert holders(kernel)["kept"]["graph_bytes"] == MIB


def test_gradients_are_skipped_while_a_thread_is_freeing_one(kernel):
    kernel.run(
        """
        import queue, threading
        inside, leave = queue.SimpleQueue(), queue.SimpleQueue()
        weight, other = (torch.ones(256, requires_grad=True) for _ in range(2))
        weight.grad, other.grad = torch.ones(256), torch.ones(256)
        dying = weakref.ref(other.grad, leave.get)  # Holds the thread inside the assignment.
        signal = weakref.ref(other.grad, inside.put)  # The newer callback is called first.
        def zero_grad():
            other.grad = None
        thread = threading.Thread(target=zero_grad)
        thread.start(); inside.get();
        """
    )
    memory = kernel.value("nbprof.memory(cpu=True).to_dict()")
    assert by_name(memory["holders"])["weight"]["bytes"] == 1024
    assert memory["truncated"]
    kernel.run("leave.put(1); thread.join()")
    assert holders(kernel)["weight"]["bytes"] == 2048


def test_a_backward_pass_that_starts_between_the_check_and_the_read_is_seen(kernel):
    kernel.run(
        """
        import threading
        from nbprof.tensors import backward_guard as guard
        inside, leave, reads = threading.Event(), threading.Event(), []
        loss = torch.ones(1, requires_grad=True).sum()
        loss.register_hook(lambda _: (inside.set(), leave.wait(), None)[-1])
        original, thread = guard._is_in_backward, threading.Thread(target=loss.backward)
        def late(frame):
            if not inside.is_set():
                thread.start(); inside.wait()
            return original(frame)
        guard._is_in_backward = late
        """
    )
    reply = kernel.run("guard.read_safely(torch, map(reads.append, [1]))", expect_error=True)
    kernel.run("guard._is_in_backward = original\nleave.set(); thread.join()")
    assert reply.error["ename"] == "BackwardIsRunning"
    assert kernel.value("reads") == []


def test_deep_graphs_are_read_as_far_as_is_safe_left_unchanged_and_can_be_freed(kernel):
    frees_recursively = kernel.value("torch.__version__ >= (2, 12)")
    kernel.run(
        """
        def chain(x, length): return [x := x + 1 for _ in range(length)]
        weight = torch.ones(256, requires_grad=True)
        x = (weight + 1).sin()
        oldest = weakref.ref(x.grad_fn._saved_self.untyped_storage())
        def seen():
            kinds = [type(x.grad_fn)]
            return [each for each in gc.get_objects() if type(each) in kinds]
        """
    )
    for _ in range(4):  # Each search meets a new stretch of the same graph.
        kernel.run("x = chain(x, 20_000)[-1]\nshallow = (weight + 2).sin().sum()")
        assert holders(kernel)["shallow"]["graph_bytes"] == 1024
    assert kernel.value("len(seen())") <= 24_000
    assert kernel.value("[each.metadata for each in seen() if each.metadata]") == []
    assert ("too deep to read safely" in kernel.run("%gpumemory --cpu").text) == frees_recursively
    kernel.run("del x")
    assert kernel.value("oldest() is None")

    kernel.run("x = chain((weight + 1).sin(), 5000)[-1]")
    assert holders(kernel)["x"]["graph_bytes"] == 1024


@pytest.mark.parametrize("keep", ["states", "torch.stack(states, -1)"])
def test_a_deep_graph_with_a_way_into_each_node_can_be_freed(kernel, keep):
    kernel.run(
        f"""
        x = torch.ones(0, requires_grad=True)  # Only the nodes matter, and storages take time.
        states = [x := x + 1 for _ in range(70_000)]
        kept = {keep}
        del states
        """
    )
    is_cut = "too deep to read safely" in kernel.run("%gpumemory --cpu").text
    assert is_cut == kernel.value("torch.__version__ >= (2, 12)")
    kernel.run("del kept\ndel x")


def test_graphs_are_read_without_unpacking_or_keeping_anything(kernel):
    kernel.run(
        """
        from torch.utils.checkpoint import checkpoint
        weight, calls = torch.ones(1 << 18, requires_grad=True), []
        def block(x):
            calls.append("forward")
            return x.sin().sin().sum()
        def pack(x): return [x.detach().clone()]
        def unpack(packed): calls.append("unpack")
        losses = [(weight + 1).sin().sum() for _ in range(4)]
        loss = losses[-1]
        recomputed = checkpoint(block, weight + 1, use_reentrant=False)
        reentrant = checkpoint(block, weight + 1, use_reentrant=True)
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            offloaded = (weight + 1).sin().sum()
        spent = (weight + 1).sin().sum()
        spent.backward()
        alive = weakref.ref(losses[0].grad_fn.next_functions[0][0]._saved_self.untyped_storage())
        gc.collect(); gc.disable(); calls.clear()
        """
    )
    found = holders(kernel)
    in_graphs = {name: round(row["graph_bytes"] / MIB) for name, row in found.items()}
    expected = {"losses": 4, "recomputed": 1, "reentrant": 1, "offloaded": 1}
    assert {name: size for name, size in in_graphs.items() if size} == expected
    assert "losses[0], saved by SinBackward0" in [s["path"] for s in found["losses"]["storages"]]
    assert kernel.value("calls") == []
    cleanup = kernel.value("nbprof.memory(cpu=True).to_dict()['cleanup']")
    assert {"losses.clear()", "loss = loss.detach()"} <= set(cleanup["code"])
    kernel.run("del losses")
    assert kernel.value("alive() is None")


def test_classes_modules_closures_errors_and_garbage_are_named(kernel, tmp_path):
    (tmp_path / "helpers.py").write_text("import torch\nCACHE = {'a': torch.ones(256)}\n")
    kernel.run(
        f"""
        import sys; sys.path.append({str(tmp_path)!r})
        import helpers as h
        gc.collect(); gc.disable()
        class Bank:
            store = [torch.ones(512)]
        def make(table): return lambda: table
        lookup = make(torch.ones(768))
        def inner(tensor): raise ValueError
        def outer():
            try: inner(torch.ones(1024))
            except ValueError as error: raise KeyError from error
        def litter():
            cycle = [torch.ones(1280)]
            cycle.append(cycle)
        litter()
        """
    )
    kernel.run("inner(torch.ones(1536))", expect_error=True)
    kernel.run("outer()", expect_error=True)
    found = holders(kernel).values()
    assert {each["bytes"] // 1024: each["path"] for row in found for each in row["storages"]} == {
        1: "h.CACHE['a']",
        2: "Bank.store[0]",
        3: "lookup, in its closure: table",
        4: "the last traceback, in inner(): tensor",
        5: "garbage awaiting collection",
        6: "garbage awaiting collection",
    }
    assert kernel.value("nbprof.memory(cpu=True).to_dict()['releasable_bytes']") == 15 << 10
    assert kernel.value("[gc.get_debug(), len(gc.garbage)]") == [0, 0], "the collector was changed"
    assert "freeing 15.0 KiB" in kernel.run("%gpumemory --release --cpu").text
    kernel.run("h.CACHE.clear()")
