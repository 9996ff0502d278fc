"""A profiled cell behaves as it would without the magic."""

import re

import pytest

from tests.support.kernel import by_name, lines_of


def test_last_expression_and_variables(kernel):
    reply = kernel.run("%%gpuprofile p\ntotal = (x @ x).sum().item()\ntotal + 1")
    assert reply.result == "513.0"
    assert kernel.value("total") == 512
    assert kernel.value(f"Out[{reply.count}]") == 513
    assert kernel.value("p is nbprof.last()")
    assert "The code ran on the CPU" in reply.text
    assert "total = (x @ x)" in reply.html
    assert reply.stdout == reply.stderr == ""


def test_a_trailing_semicolon_hides_the_value(kernel):
    assert kernel.run("%%gpuprofile --quiet\n1 + 1;").result is None


def test_a_hash_within_a_word_starts_no_comment(kernel, tmp_path):
    kernel.run(f"%%gpuprofile --quiet --save {tmp_path}/run#1.nbprof  # it's a comment\nx @ x;")
    assert [each.name for each in tmp_path.iterdir()] == ["run#1.nbprof"]


def test_quiet_shows_nothing(kernel):
    assert kernel.run("%%gpuprofile --quiet  # a comment\nx @ x;").displays == []
    assert "aten::mm" in by_name(kernel.profile()["operators"])


def test_braces_dollars_magics_and_shell_lines(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        text = "{x} $x"
        here = %pwd
        !echo from the shell
        """
    )
    assert kernel.value("text") == "{x} $x"
    assert kernel.value("here") == kernel.value("os.getcwd()")
    assert "from the shell" in reply.stdout
    assert lines_of(kernel.profile(), reply.cell)[4]["source"] == "!echo from the shell"


@pytest.mark.parametrize(
    "head", ["%%gpuprofile\n%%time", "%%time\n%%gpuprofile", "%%gpuprofile\n%%capture"]
)
def test_stacked_cell_magics(kernel, head):
    reply = kernel.run(f"{head}\nstacked = x.cos()")
    assert "aten::cos" in by_name(kernel.profile()["operators"])
    assert len(reply.displays) == 1


def test_a_nested_cell_does_not_end_the_profile(kernel):
    kernel.run(
        "%%gpuprofile\nget_ipython().run_cell('x.sin();')\nget_ipython().run_cell('')\nx.tan()"
    )
    assert {"aten::sin", "aten::tan"} <= by_name(kernel.profile()["operators"]).keys()


def test_top_level_await(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        await asyncio.sleep(0.05)
        y = (await asyncio.sleep(0, x)) @ x
        threading.current_thread() is threading.main_thread()
        """
    )
    assert reply.result == "True"
    lines = lines_of(kernel.profile(), reply.cell)
    assert lines[2]["cpu_ns"] >= 50e6
    assert kernel.value("nbprof.last().events.query('name == \"aten::mm\"').line.tolist()") == [3]


def test_an_error_is_raised_unchanged_after_the_work_so_far(kernel):
    reply = kernel.run(
        "%%gpuprofile p\nx @ x\n\nmine = KeyError('mine')\nraise mine\nx.sin()", expect_error=True
    )
    traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(reply.error["traceback"]))
    assert "----> 5 raise mine" in traceback
    assert "nbprof/" not in traceback
    assert kernel.value("sys.last_value is mine")
    assert "aten::mm" in reply.text
    assert set(lines_of(kernel.value("p.to_dict()"), reply.cell)) == {2, 4, 5}


def test_a_syntax_error_starts_nothing(kernel):
    reply = kernel.run("%%gpuprofile\nx = = 1", expect_error=True)
    assert reply.error["ename"] == "SyntaxError"
    assert reply.displays == []


def test_an_interrupt_keeps_the_work_so_far(kernel):
    code = "%%gpuprofile\nx @ x\nprint('ready', flush=True)\ntime.sleep(100)"
    reply = kernel.run(code, expect_error=True, interrupt_on="ready")
    assert reply.error["ename"] == "KeyboardInterrupt"
    assert "aten::mm" in reply.text


def test_an_interrupt_during_the_stop_loses_nothing(kernel):
    kernel.run(
        """
        import signal
        from torch.autograd import profiler
        disable = profiler._disable_profiler
        def interrupted_disable():
            profiler._disable_profiler = disable
            signal.raise_signal(signal.SIGINT)
            return disable()
        profiler._disable_profiler = interrupted_disable
        """
    )
    reply = kernel.run("%%gpuprofile p\nx.exp();", expect_error=True)
    assert "aten::exp" in reply.text
    assert "interrupted" in reply.stderr
    assert kernel.value("p is nbprof.last()")


@pytest.mark.parametrize(
    ("options", "slow_part"),
    [("", "Profiler._widget"), ("--save interrupted.nbprof", "save_or_rescue")],
)
def test_an_interrupt_stops_the_saving_or_the_report_and_keeps_the_profile(
    kernel, options, slow_part
):
    kernel.run(
        f"""
        import signal, unittest.mock
        def interrupted(*_):
            patch.stop()
            signal.raise_signal(signal.SIGINT)
            print("went on")
        patch = unittest.mock.patch("nbprof.api.profiler.{slow_part}", interrupted)
        patch.start();
        """
    )
    reply = kernel.run(f"%%gpuprofile {options}\nx.cos();", expect_error=True)
    assert (reply.stdout, reply.displays) == ("", [])
    assert "nbprof.last()" in reply.stderr
    assert "aten::cos" in kernel.value("nbprof.last().operators.name.tolist()")


def test_line_numbers_are_the_editors(kernel):
    code = "\n\n%%gpuprofile\n\n  !echo one \\\n  two\n  x @ x;\n"
    reply = kernel.run(code, dedent=False)
    assert lines_of(kernel.profile(), reply.cell)[7]["source"] == "  x @ x;"


def test_silent_execution_still_stores_the_profile(kernel):
    kernel.run("%%gpuprofile silently\nx.sqrt()", silent=True)
    assert "aten::sqrt" in kernel.value("silently.operators.name.tolist()")


def test_called_as_a_function(kernel):
    reply = kernel.run(
        "get_ipython().run_cell_magic('gpuprofile', 'p', 'y = x @ x\\nint(y.sum())')"
    )
    assert reply.result == "512"
    assert kernel.value("p.events.query('name == \"aten::mm\"').source.tolist()") == ["y = x @ x"]


def test_line_magic(kernel):
    reply = kernel.run("a = 1\nshape = %gpuprofile --shapes --limit 50 (x @ x).shape, '{a} $a'")
    assert kernel.value("shape") == [[8, 8], "{a} $a"]
    profile = kernel.profile()
    assert list(lines_of(profile, reply.cell)) == [2]
    assert (
        by_name(profile["operators_by_shape"])["aten::mm"]["shapes"] == "float[8, 8], float[8, 8]"
    )
    product = "__import__('nbprof').last().events.set_index('name').loc['aten::mm']"
    assert kernel.value(f"{product}.input_strides") == [[8, 1], [8, 1]]
    assert kernel.value(f"int({product}.process) == __import__('os').getpid()")


def test_line_magic_assigns_and_sees_locals(kernel):
    reply = kernel.run(
        """
        %gpuprofile --quiet assigned = 7
        def double(local):
            doubled = %gpuprofile --quiet local * 2
            return doubled
        double(assigned)
        """
    )
    assert reply.result == "14"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--bogus", "--bogus"),
        ("--steps 0", "steps must be"),
        ("--limit nan", "limit must be"),
        ("--skip two", "'two'"),
        ("1p", "'1p' cannot be the name"),
        ("'p", "quotation"),
    ],
)
def test_a_bad_option_stops_the_cell_before_it_runs(kernel, line, cause):
    reply = kernel.run(f"%%gpuprofile {line}\nprint('ran')", expect_error=True)
    assert cause in reply.stderr
    assert reply.stdout == ""


def test_help_lists_the_options(kernel):
    assert "--no-lines" in kernel.value("get_ipython().find_cell_magic('gpuprofile').__doc__")


def test_a_terminal_keeps_reading_the_body(kernel):
    assert kernel.value("get_ipython().check_complete('%%gpuprofile\\nx = 1')[0]") == "incomplete"


def test_a_cell_whose_end_was_skipped_is_finished_before_the_next(kernel):
    kernel.run(
        """
        %%gpuprofile skipped --quiet
        x @ x
        hooks = get_ipython().events.callbacks["post_run_cell"]
        get_ipython().events.callbacks["post_run_cell"] = []
        def restore():
            get_ipython().events.callbacks["post_run_cell"] = hooks
        get_ipython().events.callbacks["pre_execute"].insert(0, restore)
        """
    )
    assert "an interrupt left running" in kernel.run("x + x").stderr
    kernel.run("get_ipython().events.unregister('pre_execute', restore)")
    operators = kernel.value("skipped.operators.name.tolist()")
    assert "aten::mm" in operators
    assert "aten::add" not in operators


def test_an_interrupt_during_the_start_leaves_nothing_running(kernel):
    kernel.run(
        """
        import signal, unittest.mock
        def interrupt(*_): signal.raise_signal(signal.SIGINT)
        patch = unittest.mock.patch("nbprof.capture.backends.choice.Backends.open", interrupt)
        """
    )
    reply = kernel.run("with patch, nbprof.profile():\n    print('ran')", expect_error=True)
    assert reply.error["ename"] == "KeyboardInterrupt"
    assert reply.stdout == ""


def test_an_interrupt_just_after_the_start_leaves_no_file_open(kernel):
    kernel.run(
        """
        import psutil, signal, unittest.mock
        def interrupt(*_, **__): signal.raise_signal(signal.SIGINT)
        patch = unittest.mock.patch("nbprof.capture.keras.watch.KerasWatch.open", interrupt)
        """
    )
    before = kernel.value("psutil.Process().num_fds()")
    reply = kernel.run("with patch, nbprof.profile():\n    pass", expect_error=True)
    assert reply.error["ename"] == "KeyboardInterrupt"
    assert kernel.value("psutil.Process().num_fds()") == before
