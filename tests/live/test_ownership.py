"""One owner of the profiler: every conflict ends in a message and a living kernel."""

import pytest

from tests.support.kernel import by_name, lines_of, notes_of

THEIR_OPERATORS = (
    "sorted({e.name for e in theirs.events()} & {'aten::sin', 'aten::cos', 'aten::tan'})"
)


def operators(kernel):
    return by_name(kernel.profile()["operators"]).keys()


def test_a_trace_across_cells_leaves_out_the_pauses(kernel):
    kernel.run("%gputrace start\nx.sin();")
    middle = kernel.run("x.cos();")
    assert "Operators are being traced" in kernel.run("%gputrace status").stdout
    reply = kernel.run("%gputrace stop p")
    profile = kernel.value("p.to_dict()")
    assert {"aten::sin", "aten::cos"} <= by_name(profile["operators"]).keys()
    assert lines_of(profile, middle.cell)[1]["hits"] == 1
    # One stretch for each cell, and one more because the status is left out of its cell.
    assert kernel.value("len(p._recording.processes[0].trace.traced)") == 5
    assert profile["traced_ns"] < profile["wall_ns"]
    assert "aten::cos" in reply.text


@pytest.mark.parametrize(
    ("line", "message"),
    [("stop", "no trace is running"), ("", "start [options]"), ("start --x", "--x")],
)
def test_gputrace_misuse(kernel, line, message):
    assert message in kernel.run(f"%gputrace {line}", expect_error=True).stderr


def test_a_second_start_leaves_the_first_running(kernel):
    kernel.run("%gputrace start")
    assert "already running" in kernel.run("%gputrace start", expect_error=True).stderr
    nested = kernel.run("%%gpuprofile\nx.sin().numel()")
    assert nested.result == "64"
    assert "already running" in nested.stderr
    kernel.run("%gputrace stop")
    assert "aten::sin" in operators(kernel)


def test_a_start_that_fails_halfway_leaves_the_profiler_free(kernel, faults):
    kernel.run(
        "import unittest.mock\n"
        "budget = 'nbprof.capture.backends.pytorch.session.KinetoBudget'\n"
        "with unittest.mock.patch(budget, side_effect=OSError('no budget')):\n"
        "    with nbprof.profile() as failed:\n"
        "        x.sin()"
    )
    assert "no budget" in notes_of(kernel.value("failed.to_dict()"))
    assert "no budget" in faults.take()
    assert not kernel.value("torch.autograd._profiler_enabled()")
    kernel.run("%%gpuprofile\nx.cos();")
    assert "aten::cos" in operators(kernel)


def test_a_nested_block_runs_inside_the_outer_profile(kernel):
    reply = kernel.run("%%gpuprofile\nwith nbprof.profile() as inner:\n    x.sin()\nx.cos();")
    assert "already running" in reply.stderr
    assert {"aten::sin", "aten::cos"} <= operators(kernel)
    assert kernel.note_codes("inner") == ["untraced"]


def test_their_profiler_was_started_before(kernel):
    kernel.run("theirs = torch.profiler.profile(); theirs.start(); x.sin();")
    reply = kernel.run("%%gpuprofile\nx.cos();")
    kernel.run("theirs.stop()")
    assert "another PyTorch profiler was running" in reply.text
    assert lines_of(kernel.profile(), reply.cell)[2]["hits"] == 1
    assert kernel.value(THEIR_OPERATORS) == ["aten::cos", "aten::sin"]


def test_their_profiler_is_warming_up(kernel):
    kernel.run(
        """
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
        theirs = torch.profiler.profile(schedule=schedule); theirs.start()
        """
    )
    assert "another PyTorch profiler" in kernel.run("%%gpuprofile\nx.cos();").text
    kernel.run("theirs.step(); x.sin(); theirs.stop()")
    assert kernel.value(THEIR_OPERATORS) == ["aten::sin"]


@pytest.mark.parametrize(
    "call", ["work()", "worker = threading.Thread(target=work); worker.start(); worker.join()"]
)
def test_their_profiler_starts_inside_the_cell(kernel, call):
    reply = kernel.run(
        f"""
        %%gpuprofile
        def work():
            global theirs
            __import__("time").sleep(0.05)  # Long enough for the main thread to block.
            with torch.profiler.profile() as theirs:
                x.cos()
        theirs = None
        x.sin()
        {call}
        x.tan();
        """
    )
    assert "started its own PyTorch profiler" in reply.text
    assert "aten::sin" in operators(kernel)
    assert kernel.profile()["truncated"]
    assert kernel.value(THEIR_OPERATORS) == ["aten::cos"]


def test_their_stop_with_no_start_ends_our_trace_safely(kernel):
    reply = kernel.run("%%gpuprofile\nx.sin()\ntorch.autograd._disable_profiler();")
    assert "had already stopped" in reply.text


def test_a_stop_from_another_thread_is_refused_and_the_trace_survives(kernel):
    kernel.run("%gputrace start\nx.sin();")
    reply = kernel.run(
        """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            print(pool.submit(get_ipython().run_line_magic, "gputrace", "stop").exception())
        """
    )
    assert "only that thread can stop it" in reply.stdout
    kernel.run("%gputrace stop")
    assert "aten::sin" in operators(kernel)


@pytest.mark.parametrize("options", ["", "stack=True"])
def test_a_recording_whose_thread_has_ended_can_be_cleared(new_kernel, options):
    kernel = new_kernel()
    reply = kernel.run(
        f"""
        import threading, torch
        block = nbprof.profile({options})
        starter = threading.Thread(target=block.__enter__); starter.start(); starter.join()
        block.__exit__(None, None, None)
        """
    )
    assert "ended without stopping it" in reply.text
    assert "aten::ones" in kernel.run("%%gpuprofile\ntorch.ones(1);").text


def test_a_fork_leaves_the_trace_with_the_parent(kernel):
    reply = kernel.run(
        """
        with nbprof.profile():
            x.sin()
            child = os.fork()
            x.cos()
        if child == 0:
            os._exit(7 if sys.gettrace() is None else 1)
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        """
    )
    assert reply.result == "7"
    assert "forked" in kernel.note_codes()
    assert by_name(kernel.profile()["operators"])["aten::cos"]["count"] == 1


def test_dataloader_workers(kernel):
    settings = "num_workers=2, multiprocessing_context='fork'"
    kernel.run(f"loader = torch.utils.data.DataLoader(range(9), 3, {settings})")
    assert kernel.run("%%gpuprofile\nsum(int(batch.sum()) for batch in loader)").result == "36"
    loader = kernel.profile()["loader"]
    assert (loader["workers"], loader["is_estimate"]) == (2, False)
    assert loader["batch_ns"] > 0


@pytest.mark.parametrize("head", ["%gputrace start", "%%gpuprofile"])
def test_reloading_mid_trace_keeps_the_result(kernel, head):
    reply = kernel.run(f"{head}\nx.sin()\n%reload_ext nbprof\nx.cos();")
    assert "stopping the running trace" in reply.stderr
    assert operators(kernel) == {"aten::sin"}
    assert len(kernel.run("%%gpuprofile\nx.tan();").displays) == 1


def test_unloading_removes_everything(kernel):
    hooks = """[
        sum(map(len, get_ipython().events.callbacks.values())),
        len(get_ipython().input_transformers_cleanup),
    ]"""
    kernel.run("%unload_ext nbprof")
    before = kernel.value(hooks)
    kernel.run("%load_ext nbprof\n%gputrace start")
    kernel.run("%unload_ext nbprof")
    assert kernel.value(hooks) == before
    assert "not found" in kernel.run("%%gpuprofile\n1", expect_error=True).stderr
    kernel.run("%load_ext nbprof")


def test_a_fault_of_ours_is_a_warning(kernel):
    reply = kernel.run(
        """
        import tempfile
        with nbprof.profile():
            tempfile.tempdir = "/no/such/folder"
        tempfile.tempdir = None
        "the cell ran on"
        """
    )
    assert reply.result == "'the cell ran on'"
    assert "untraced" in kernel.note_codes()
