import re
from html.parser import HTMLParser
from typing import get_args

import pytest

import nbprof
from nbprof.analysis.time.causes import Cause
from nbprof.source.kernel_names import short_kernel_name
from nbprof.source.mangling import demangled
from nbprof.units import duration, percent
from nbprof.views.render.html import render_html
from nbprof.views.render.text import render_text
from nbprof.views.report import blocks
from nbprof.views.report.glossary import COLUMNS, meaning_of
from nbprof.views.report.table import Table, TableRow
from nbprof.views.report.targets import Target
from tests.support.made_up import line_log
from tests.support.ranks import rank_documents
from tests.support.reports import source_rows, tables
from tests.support.traces import Job, kernel, launch, operator, profile_from, profile_of, read

HOSTILE = "<img src=x onerror=alert(1)></script>&\"'\x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text():
    profile = profile_of(
        operator(HOSTILE, 0, 10),
        launch(1, 2),
        kernel(HOSTILE, 1, 10, 10),
        deviceProperties=[{"id": 0, "name": HOSTILE}],
    )
    page = Page(profile._repr_html_())
    assert page.text.count(HOSTILE) >= 4
    assert "onerror" not in page.attributes
    assert "\x1b" not in str(profile)


def example(kind, text):
    """Make a block with the text wherever it can go."""
    row = TableRow(text, (text,), detail=text * 2, target=Target(text, text))
    return {
        blocks.Headline: blocks.Headline(text),
        blocks.Warnings: blocks.Warnings([text]),
        blocks.Sentences: blocks.Sentences([text, f"`{text}`"], "footnote"),
        blocks.Code: blocks.Code([text]),
        blocks.WholeRun: blocks.WholeRun(
            blocks.Overview(
                (blocks.Strip(text, text, "red", (1.0,) * 60),), (True,) * 60, text, text
            )
        ),
        Table: Table(text, (text,), (row,), "red", left_out=text),
        blocks.Grid: blocks.Grid([text], [[text]]),
        blocks.Group: blocks.Group([blocks.Code([text])]),
        blocks.Fold: blocks.Fold(text, text, [blocks.Code([text])]),
        blocks.FindingCard: blocks.FindingCard(*[text] * 8, row.target, text),
        blocks.TimeBar: blocks.TimeBar([blocks.BarPart(text, 1, text, "red", text, True)]),
        blocks.Overview: blocks.Overview(
            (blocks.Strip(text, text, "red", (1,) * 60),), (True,) * 60, text, text
        ),
    }[kind]


@pytest.mark.parametrize("kind", get_args(blocks.Block))
def test_both_renderers_draw_each_kind_of_block_and_keep_its_text_as_text(kind):
    report = blocks.Report([example(kind, HOSTILE)])
    page, text = Page(render_html(report)), render_text(report)
    assert HOSTILE in page.text
    assert "onerror" not in page.attributes
    assert "<img src=x" in text
    assert "\x1b" not in text


def test_empty_blocks_draw_nothing():
    empty = [
        blocks.Warnings([]),
        blocks.Sentences([""]),
        blocks.Code([]),
        blocks.Grid(["a"], []),
        Table("a", ("b",), (), "red"),
        blocks.TimeBar([]),
    ]
    report = blocks.Report([*empty, blocks.Fold("a", "b", [blocks.Group(empty)])])
    assert render_text(report) == ""
    assert render_html(report).count("<") == render_html(blocks.Report([])).count("<")


def test_the_headline_never_calls_lost_work_idle():
    lost = str(profile_of(operator("aten::mm", 0, 10), launch(1, 2)))
    assert lost.startswith("GPU activity was not captured: 1 launch in 10.0 µs left no record.")
    assert "busy" not in lost


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
        ("void a::(anonymous namespace)::softmax<float, 3>(float*)", "softmax"),
        (
            "void a::vectorized_elementwise_kernel<4, a::BinaryFunctor<a::MulFunctor<int> > >()",
            "vectorized_elementwise_kernel<MulFunctor>",
        ),
        ("_ZN2at6native11flash_attenILi4EEEvv", "flash_atten"),
        ("a name with spaces (too)", "a name with spaces (too)"),
        ("x" * 100, "x" * 63 + "…"),
    ],
)
def test_short_kernel_names(full, short):
    assert short_kernel_name(demangled(full)) == short


def test_units():
    times = [0, 999, 1000, 999_600, 12_345_678, 3_600 * 10**9]
    assert list(map(duration, times)) == [
        "0 ns",
        "999 ns",
        "1.00 µs",
        "1.00 ms",
        "12.3 ms",
        "3,600 s",
    ]
    assert [percent(n, 1000) for n in (0, 1, 500, 999, 1000)] == [
        "0%",
        "<1%",
        "50%",
        ">99%",
        "100%",
    ]


def test_the_first_screen_answers_in_order_and_the_rest_is_folded():
    html = render_html(sleepy_profile()._report)
    marks = ("The GPU was idle", "At In[", "Your code", "data-nbprof-timeline", "GPU idle:")
    places = [html.index(mark) for mark in marks]
    assert places == sorted(places)
    below = html[places[-2] :]
    assert below.index("<details") < below.index('data-nbprof-table="Kernels"')
    assert "<details open" not in html


def test_a_line_that_waits_has_the_longest_bar():
    _, work, wait = source_rows(sleepy_profile())
    assert (wait.share, wait.idle_share, wait.idle_cause) == (0, 1, "python")
    assert work.share == pytest.approx(4 / 46, abs=0.01)


def test_every_column_and_cause_explains_itself():
    job = nbprof.merge([profile_from(read(each)) for each in rank_documents(steps=4)])
    for profile in (sleepy_profile(), job):
        assert {column for table in tables(profile) for column in table.columns} <= set(COLUMNS)
    assert all(meaning_of(cause, True) for cause in Cause)


def test_prose_sets_code_apart_and_explains_a_term_once():
    sentence = "The host <b> and the host call `f(host, '<')` in my_host.py or host.py."
    html = render_html(blocks.Report([blocks.Sentences([sentence])]))
    assert html.count("<abbr") == 1
    assert (
        re.sub("<[^>]*>", "", html)
        .lstrip()
        .startswith("The host &lt;b&gt; and the host call f(host,")
    )
    assert re.search("<code[^>]*>f\\(host, &#39;&lt;&#39;\\)</code>", html)


def sleepy_profile():
    """Five times, a line launches 4 ms of work and the next sleeps for 50 ms."""
    job, runs = Job(), []
    for _ in range(5):
        start = int(job.now)
        job.run(4000)
        runs += [(0, start, int(job.now), 1), (1, int(job.now), int(job.now) + 50_000, 1)]
        job.python(50_000)
    job.run(10)
    runs = [(stack, start - 1000, end - 1000, hit) for stack, start, end, hit in runs]
    return job.profile(line_log=line_log(["work()", "time.sleep(0.05)"], [-1, -1], runs))


def test_a_window_with_too_few_steady_steps_counts_those_that_evaluated_too():
    job = Job()
    for index in job.steps(3):
        for _ in range(9 if index == 1 else 1):
            job.run(1000, "aten::mm")
        with job.inside("MmBackward0", **{"Sequence number": index, "Fwd thread id": 1}):
            job.run(1000, "aten::mm")
    profile = job.profile()
    assert profile.steps.extra_work.notna().tolist() == [False, True, False]
    assert "which hold 3 steps" in " ".join(str(profile).split())
