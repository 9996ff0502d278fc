"""Home folders stay out of saved output, and all other text stays as it is."""

from dataclasses import replace

import pytest

import nbprof
from nbprof import paths
from nbprof.model.markers import Signpost
from nbprof.model.origin import Origin
from nbprof.model.recording import Process, Recording
from nbprof.model.state import DeviceState, Snapshot
from tests.support.files import contents, reloaded
from tests.support.made_up import line_log, small_trace
from tests.support.traces import changed, profile_from, trace_of


@pytest.fixture(autouse=True)
def home(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/people/bo")
    paths._own_home.cache_clear()
    yield
    paths._own_home.cache_clear()


@pytest.mark.parametrize(
    "text",
    [
        "/data/users/train.csv",
        "/home/shared/x",
        "/nfs/people/bob/x",
        "/mnt/nfs/people/bo/x",
        "GET /api/v1/items",
    ],
)
def test_saving_changes_only_the_users_own_home(tmp_path, text):
    log = line_log(
        [f"open({text!r})", "open('/nfs/people/bo/a')"], [-1, -1], [(0, 0, 9, 1), (1, 9, 20, 1)]
    )
    profile = profile_from(changed(small_trace(), line_log=log, options=()))
    sources = reloaded(profile, tmp_path / "p.nbprof").lines.source.tolist()
    assert sources == [f"open({text!r})", "open('~/a')"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("load /home/ann/data/a.bin twice", "load ~/data/a.bin twice"),
        ("in /home/ann", "in ~"),
        (r"C:\Users\Ann Lee\x.py", r"~\x.py"),
        ("/root/x", "~/x"),
        ("model/home/x", "model/home/x"),
        ("jit(f)/root/conv/add", "jit(f)/root/conv/add"),
        ("https://example.org/home/ann", "https://example.org/home/ann"),
    ],
)
def test_another_authors_home_is_known_by_its_usual_place(text, expected):
    assert paths.without_any_home(text) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/ann/x/train.py", "x/train.py"),
        ("/home/ann/train.py", "train.py"),
        ("/data/users/ann/train.py", "train.py"),
        ("/nfs/people/bo/train.py", "train.py"),
        ("/nfs/people/bo/project/models/a.py", "models/a.py"),
        ("/opt/ann/lib/python3.11/site-packages/torch/nn/a.py", "torch/nn/a.py"),
        (r"C:\Users\Ann Lee\train.py", "train.py"),
        ("a/b/c.py", "a/b/c.py"),
    ],
)
def test_a_short_path_names_nobody_even_under_a_root_above_home(path, expected):
    assert paths.short_path(path, ["/nfs", "/nfs/people/bo/project"]) == expected


def test_no_page_or_text_shows_the_home_folder(tmp_path):
    log = line_log(['open("file:///nfs/people/bo/a")'], [-1], [(0, 0, 900, 1)])
    profile = profile_from(changed(small_trace(), line_log=log, options=()))
    profile.save(tmp_path / "p.html")
    for output in (str(profile), (tmp_path / "p.html").read_text()):
        assert "file://~/a" in output
        assert "people/bo" not in output


def test_a_view_that_does_not_scrub_cannot_leak():
    trace = small_trace()
    signpost = Signpost(5, "data", "loaded", {"files": ["/nfs/people/bo/a"], "/nfs/people/bo": 1})
    strings = tuple(f"{text} /nfs/people/bo/a" for text in trace.strings)
    profile = profile_from(changed(trace, strings=strings, signposts=(signpost,), options=()))
    assert profile.to_dict()["signposts"][0]["parameters"] == {"files": ["~/a"], "~": 1}
    assert profile.events.name.str.endswith(" ~/a").all()


def test_an_older_file_loses_its_unshown_code_when_saved_again(tmp_path):
    cell = ('KEY = "secret"', "y = model(x)", "z = y.relu().cpu()")
    first = Origin(1, 'KEY = "secret"\nmodel.cuda()')
    device = DeviceState(context_created_by=Origin(1, cell[1], "In[1]", 2))
    state = Snapshot(driver="initialised", fork_safe=False, initialised_by=first, devices=(device,))
    trace = small_trace()
    log = replace(trace.line_log, cells={"In[1]": cell})
    as_loaded = nbprof.Profile(
        Recording((Process(changed(trace, line_log=log, state_after=state)),))
    )
    again = reloaded(as_loaded, tmp_path / "again.nbprof")
    assert "secret" not in repr(contents(again))
    assert str(again) == str(as_loaded)
    assert (
        trace_of(again).devices.state_after.devices[0].context_created_by.source == "y = model(x)"
    )


def test_a_name_that_is_not_utf8_can_still_be_sent_to_a_notebook():
    trace = small_trace()
    profile = profile_from(replace(trace, strings=tuple(f"é\udcff{s}" for s in trace.strings)))
    assert "é?gemm".encode() in profile._repr_html_().encode()
