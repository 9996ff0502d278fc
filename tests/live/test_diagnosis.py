"""Findings, compiles, signposts and comparisons, live on the CPU."""

import pytest

from tests.support.kernel import by_name

SLOW_DATA = """
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        time.sleep(0.05)
        return x
"""


def test_a_slow_loader_is_blamed_on_the_loop_not_inside_the_dataset(kernel):
    kernel.run(SLOW_DATA)
    reply = kernel.run(
        "%%gpuprofile\nfor batch in torch.utils.data.DataLoader(Slow()):\n    batch.sum()"
    )
    profile = kernel.profile()
    finding = profile["findings"][0]
    assert (finding["rule"], finding["file"], finding["line"]) == ("dataloader", reply.cell, 2)
    assert 0.8 * 400e6 <= finding["at_stake_ns"] <= profile["wall_ns"]
    assert f"waiting for the DataLoader (at {reply.cell} line 2)." in reply.text
    assert "num_workers" in finding["advice"]
    assert len(profile["steps"]) == 8


def test_a_hot_python_loop_is_found_even_once_its_log_is_folded(kernel):
    kernel.run("%%gpuprofile\nx @ x\ntotal = sum([i for i in range(1_500_000)])\nx @ x;")
    assert kernel.value("[(f.rule, f.line) for f in nbprof.last().findings]") == [
        ["python-bound", 3]
    ]


def test_compute_on_the_cpu_is_healthy(kernel):
    reply = kernel.run("%%gpuprofile\nbig = torch.ones(900, 900)\nfor _ in range(20): big @ big")
    assert f"The costliest line was {reply.cell} line 3" in reply.text
    assert kernel.profile()["findings"] == []


def test_garbage_collections_are_timed(kernel):
    kernel.run("import gc")
    reply = kernel.run("%%gpuprofile\nx @ x\ngc.collect();")
    assert [reply.cell, 3] in kernel.value(
        "nbprof.last().events.query('name == \"Python GC\"')[['file', 'line']]"
        ".dropna().values.tolist()"  # One can also come between two statements.
    )


def test_compiles_graph_breaks_and_recompiles(kernel):
    kernel.run(
        """
        import logging
        torch._dynamo.reset()
        @torch.compile(backend="eager", dynamic=False)
        def broken(m):
            m = m.sin()
            torch._dynamo.graph_break()
            return m
        broken(torch.ones(9))
        torch._dynamo.reset()
        """
    )
    reply = kernel.run("%%gpuprofile\nfor size in range(2, 7):\n    broken(torch.ones(size))")
    profile = kernel.profile()
    compiles = [each for each in profile["compiles"] if each["function"] == "broken"]
    assert [each["recompile"] for each in compiles] == [False, True, True, True, True]
    assert "size mismatch" in compiles[1]["reason"]
    assert "graph_break" in compiles[0]["graph_breaks"][0]
    finding = profile["findings"][0]
    assert (finding["rule"], finding["line"]) == ("recompile", 3)
    assert finding["at_stake_ns"] == sum(
        c["duration_ns"] for c in profile["compiles"] if c["recompile"]
    )
    assert "_convert_frame_assert._compile" in by_name(profile["signposts"])
    assert reply.stderr == ""
    assert kernel.value(
        "(lambda l: [l.level, l.filters])(logging.getLogger('torch._utils_internal'))"
    ) == [0, []]


def test_signposts_reach_the_profile_and_the_logger(kernel):
    kernel.run(
        """
        import logging
        heard, handler = [], logging.Handler()
        handler.emit = lambda record: heard.append(record.args[:2])
        logging.getLogger("nbprof.signpost").addHandler(handler)
        logging.getLogger("nbprof.signpost").setLevel("INFO")
        nbprof.signpost("mine", "outside", {})
        """
    )
    kernel.run(
        "%%gpuprofile\nnbprof.signpost('mine', 'epoch', {'n': 1, 'loss': x, 'odd': (1e999,)})"
    )
    (signpost,) = kernel.profile()["signposts"]
    assert signpost["parameters"] == {"n": 1, "loss": "<Tensor>", "odd": ["inf"]}
    assert kernel.value("heard") == [["mine", "outside"], ["mine", "epoch"]]
    kernel.run("logging.getLogger('nbprof.signpost').removeHandler(handler)")


LOOP = "for _ in range(8):\n    x @ x\n    time.sleep({})\n    nbprof.step()"
SLOW = 0.15
"""The loop then takes over a second, for which the noise that a verdict allows has a ceiling."""


def test_against_aligns_lines_across_an_edit(kernel):
    kernel.run(f"%%gpuprofile old\n{LOOP.format(SLOW)}")
    reply = kernel.run(f"%%gpuprofile new --against old\nadded = 1\n{LOOP.format(0.005)}")
    assert "faster than before" in reply.text
    lines = kernel.value("nbprof.compare(old, new).to_dict()['lines']")
    # A collection can run a finaliser that another test left in this kernel.
    lines = [line for line in lines if line["file"] == reply.cell]
    assert [(line["before_line"], line["line"]) for line in lines] == [
        (None, 2),
        (2, 3),
        (3, 4),
        (4, 5),
        (5, 6),
    ]


def test_quiet_still_shows_the_comparison(kernel):
    kernel.run(f"%%gpuprofile old --quiet\n{LOOP.format(0.001)}")
    reply = kernel.run(f"%%gpuprofile --quiet --against old\n{LOOP.format(0.001)}")
    (shown,) = reply.displays
    assert "went from" in shown["text/plain"]


def test_the_line_that_saved_the_time_leads_and_not_the_one_that_warmed_up(kernel):
    cell = (
        "%%gpuprofile {} --quiet\n"
        "for batch in torch.utils.data.DataLoader(range(64), {}):\n"
        "    time.sleep({} * (0 in batch))\n"
        "    time.sleep(0.03); x @ x"
    )
    kernel.run(cell.format("old", 2, 2))
    kernel.run(cell.format("new", 16, 0))
    report = kernel.value("str(nbprof.compare(old, new))")
    header, first, *_ = report.split("\n\n")[1].splitlines()
    assert header.endswith("host a sample")
    assert "time.sleep(0.03)" in first


@pytest.mark.parametrize("name", ["x", "no_such_variable"])
def test_against_must_name_a_profile(kernel, name):
    reply = kernel.run(f"%%gpuprofile --against {name}\nprint('ran')", expect_error=True)
    assert repr(name) in reply.stderr
    assert reply.stdout == ""


def test_running_a_cell_again_adds_a_line_when_the_change_is_clear(kernel):
    cell = f"%%gpuprofile\n{LOOP.format('pause')}"
    kernel.run("pause = 0.005")
    assert "last run" not in kernel.run(cell).text
    kernel.run(f"pause = {SLOW}")
    assert "slower than this cell's last run" in kernel.run(cell).text


def test_a_run_with_against_counts_as_the_cells_last_run(kernel):
    def run(options, pause):
        cell = f"%%gpuprofile {options}\n{LOOP.format(pause)}"
        return kernel.run(f"get_ipython().run_cell({cell!r}, cell_id='edited');").text

    run("first", 0.005)
    assert "last run" not in run("--against first", SLOW)
    assert "faster than this cell's last run" in run("", 0.005)
