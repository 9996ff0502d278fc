"""Allocations by line, and the holders of memory, with host tensors."""

import pytest

from tests.support.kernel import by_name, lines_of
from tests.support.memory import HOLDERS, LEAK, MIB, plant_holders


@pytest.fixture
def fresh(new_kernel):
    kernel = new_kernel()
    kernel.run("import gc, torch, weakref\ndevice = 'cpu'")
    return kernel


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
    kernel.run("device = 'cpu'")
    kernel.run(LEAK.format("output"))
    found = {finding["rule"]: finding for finding in kernel.profile()["findings"]}
    assert "output = " in found["memory-growth"]["source"]
    kernel.run(LEAK.format("output.sum().item()"))
    assert "memory-growth" not in [finding["rule"] for finding in kernel.profile()["findings"]]


def test_each_holder_is_named_to_the_byte_and_release_spares_variables(fresh):
    output = plant_holders(fresh)
    expected = {**HOLDERS, output: ("output", 4 * MIB)}
    found = holders(fresh)
    assert {name: (row["kind"], row["bytes"]) for name, row in found.items()} == expected
    assert found["weight"]["storages"][0]["also_held_by"] == ["optimizer"]

    assert "freeing 9.00 MiB" in fresh.run("%gpumemory --cpu --release").text
    assert set(holders(fresh)) == {"plain", "views", "weight", "optimizer"}


def test_the_search_runs_no_user_code_and_keeps_nothing(fresh):
    fresh.run(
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
        torch.held_by_a_library = torch.ones(1)  # So that the whole heap is searched for garbage.
        gc.disable(); calls.clear()
        """
    )
    fresh.run("found = nbprof.memory(cpu=True)\n%gpumemory --cpu")
    assert fresh.value("[found.holders[0].storages[0].path, calls]") == ["box[0]", []]
    fresh.run("del box")
    assert fresh.value("alive() is None")


def test_a_profile_keeps_no_tensor_of_a_failed_cell(fresh):
    fresh.run(
        """
        def fail():
            global alive
            local = torch.ones(256)
            alive = weakref.ref(local)
            torch.empty(1 << 60, dtype=torch.uint8)
        """
    )
    reply = fresh.run("%%gpuprofile p\nfail()", expect_error=True)
    assert reply.error["ename"] == "RuntimeError"
    assert "Out of memory at In[3] line 5" in reply.text
    assert "in fail(): local" in reply.text
    fresh.run("%gpumemory --release --cpu")
    assert fresh.value("alive() is None")


def test_one_tensor_among_much_plain_data_is_found(fresh):
    fresh.run("rows = [{'cells': [index]} for index in range(5000)]")
    fresh.run("rows[3210]['cells'].append(torch.ones(256))")
    assert holders(fresh)["rows"]["storages"][0]["path"] == "rows[3210]['cells'][1]"


def test_a_profile_that_only_frees_has_a_report(kernel):
    kernel.run("%%gpuprofile --memory\nfreed_later = torch.ones(1000)")
    assert "peaked at 0 B" in kernel.run("%%gpuprofile --memory\ndel freed_later").text


def test_the_search_leaves_the_dict_of_locals_as_it_was(fresh):
    fresh.run(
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
    assert holders(fresh)["kept"]["storages"][0]["path"] == "kept, in train(): later"
    assert fresh.value("runs") == [{"rate": 0.1}]


def test_the_search_does_not_break_a_thread_that_is_building_a_tuple(fresh):
    fresh.run(
        """
        import threading
        from nbprof.tensors import garbage
        begun, resume, built = threading.Event(), threading.Event(), []
        def items():
            begun.set(); resume.wait()
            yield from range(100)
        thread = threading.Thread(target=lambda: built.append(tuple(items())))
        thread.start(); begun.wait()
        def midway(objects, deadline, original=garbage._unreachable):
            resume.set(); thread.join()
            return original(objects, deadline)
        garbage._unreachable = midway
        torch.held_by_a_library = torch.ones(256)
        """
    )
    holders(fresh)
    assert fresh.value("built") == [list(range(100))]


def test_graphs_are_skipped_only_while_a_thread_is_in_a_backward_pass(fresh):
    fresh.run(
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
    assert holders(fresh)["kept"]["graph_bytes"] == MIB
    fresh.run("start.set(); inside.wait();")
    memory = fresh.value("nbprof.memory(cpu=True).to_dict()")
    assert by_name(memory["holders"])["kept"]["graph_bytes"] == 0
    assert (memory["truncated"], memory["cleanup"]) == (True, None)
    assert "A thread was in a backward pass" in fresh.run("%gpumemory --cpu").text
    fresh.run("leave.set(); thread.join()")
    assert holders(fresh)["kept"]["graph_bytes"] == MIB


def test_gradients_are_skipped_while_a_thread_is_freeing_one(fresh):
    fresh.run(
        """
        import queue, threading
        inside, leave = threading.Event(), queue.SimpleQueue()
        weight, other = (torch.ones(256, requires_grad=True) for _ in range(2))
        weight.grad, other.grad = torch.ones(256), torch.ones(256)
        dying = weakref.ref(other.grad, leave.get)  # Holds the thread inside the assignment.
        def zero_grad():
            inside.set()
            other.grad = None
        thread = threading.Thread(target=zero_grad)
        thread.start(); inside.wait();
        """
    )
    memory = fresh.value("nbprof.memory(cpu=True).to_dict()")
    assert (by_name(memory["holders"])["weight"]["bytes"], memory["truncated"]) == (1024, True)
    fresh.run("leave.put(1); thread.join()")
    assert holders(fresh)["weight"]["bytes"] == 2048


def test_a_backward_pass_that_starts_between_the_check_and_the_read_is_seen(fresh):
    fresh.run(
        """
        import threading
        from nbprof.tensors import backward_guard as guard
        inside, leave, reads = threading.Event(), threading.Event(), []
        loss = torch.ones(1, requires_grad=True).sum()
        loss.register_hook(lambda _: (inside.set(), leave.wait(), None)[-1])
        def late(frame, original=guard._is_in_backward):
            if not inside.is_set():
                threading.Thread(target=loss.backward).start(); inside.wait()
            return original(frame)
        guard._is_in_backward = late
        """
    )
    reply = fresh.run("guard.read_safely(torch, map(reads.append, [1]))", expect_error=True)
    assert reply.error["ename"] == "BackwardIsRunning"
    assert fresh.value("[reads, leave.set()]") == [[], None]


def test_deep_graphs_are_read_in_part_left_unchanged_and_can_be_freed(fresh):
    if not fresh.value("torch.__version__ >= (2, 12)"):
        pytest.skip("this PyTorch can free any graph that Python has seen")
    fresh.run(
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
        fresh.run("x = chain(x, 20_000)[-1]\nshallow = (weight + 2).sin().sum()")
        assert holders(fresh)["shallow"]["graph_bytes"] == 1024
    assert fresh.value("len(seen())") <= 24_000
    assert fresh.value("[each.metadata for each in seen() if each.metadata]") == []
    assert "too deep to read safely" in fresh.run("%gpumemory --cpu").text
    fresh.run("del x")
    assert fresh.value("oldest() is None")

    fresh.run("x = chain((weight + 1).sin(), 5000)[-1]")
    assert holders(fresh)["x"]["graph_bytes"] == 1024


@pytest.mark.parametrize("keep", ["states", "torch.stack(states, -1)"])
def test_a_deep_graph_with_a_way_into_each_node_can_be_freed(fresh, keep):
    fresh.run(
        f"""
        x = torch.ones(1, requires_grad=True)
        states = [x := x + 1 for _ in range(70_000)]
        kept = {keep}
        del states
        """
    )
    holders(fresh)
    fresh.run("del kept\ndel x")


def test_graphs_are_read_without_unpacking_or_keeping_anything(fresh):
    fresh.run(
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
    found = holders(fresh)
    in_graphs = {name: round(row["graph_bytes"] / MIB) for name, row in found.items()}
    expected = {"losses": 4, "recomputed": 1, "reentrant": 1, "offloaded": 1}
    assert {name: size for name, size in in_graphs.items() if size} == expected
    assert "losses[0], saved by SinBackward0" in [s["path"] for s in found["losses"]["storages"]]
    assert fresh.value("calls") == []
    cleanup = fresh.value("nbprof.memory(cpu=True).to_dict()['cleanup']")
    assert {"losses.clear()", "loss = loss.detach()"} <= set(cleanup["code"])
    fresh.run("del losses")
    assert fresh.value("alive() is None")


def test_classes_modules_closures_errors_and_garbage_are_named(fresh, tmp_path):
    (tmp_path / "helpers.py").write_text("import torch\nCACHE = {'a': torch.ones(256)}\n")
    fresh.run(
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
    fresh.run("inner(torch.ones(1536))", expect_error=True)
    fresh.run("outer()", expect_error=True)
    found = holders(fresh).values()
    assert {each["bytes"] // 1024: each["path"] for row in found for each in row["storages"]} == {
        1: "h.CACHE['a']",
        2: "Bank.store[0]",
        3: "lookup, in its closure: table",
        4: "the last traceback, in inner(): tensor",
        5: "garbage awaiting collection",
        6: "garbage awaiting collection",
    }
    assert fresh.value("nbprof.memory(cpu=True).to_dict()['releasable_bytes']") == 15 << 10
    assert "freeing 15.0 KiB" in fresh.run("%gpumemory --release --cpu").text
