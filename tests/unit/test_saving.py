"""Writing files: the Perfetto export, paths, failures and privacy."""

import dataclasses
import errno
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nbprof
from nbprof.api import files
from nbprof.cli import main
from nbprof.model.samples import Samples
from tests.support.files import load_bytes, reloaded
from tests.support.traces import (
    changed,
    document,
    kernel,
    launch,
    note_codes,
    operator,
    profile_from,
    profile_of,
    trace_of,
)

SAMPLE = Path(__file__).parents[1] / "data/version-1.nbprof"


def exported(profile, folder):
    profile.save(folder / "p.json")
    return json.loads((folder / "p.json").read_text())


def test_the_export_has_lines_flows_and_counters(tmp_path):
    columns = {field.name: np.full(2, np.nan) for field in dataclasses.fields(Samples)}
    columns |= dict.fromkeys(("time_ns", "device", "throttle_mask"), np.zeros(2, np.int64))
    samples = Samples(**columns | {"power_watts": np.array([70.5, np.nan])})
    trace = changed(trace_of(nbprof.load(SAMPLE)), samples=samples, allocations=None)
    events = exported(profile_from(trace), tmp_path)["traceEvents"]
    phases = Counter(event["ph"] for event in events)
    assert (phases["s"], phases["f"]) == (3, 3)
    assert [event["args"] for event in events if event["ph"] == "C"] == [{"watts": 70.5}]
    lines = [event["name"] for event in events if event.get("cat") == "source_line"]
    assert any(line.endswith("loss.backward()") for line in lines)


def test_crossing_kernels_get_tracks_of_their_own(tmp_path):
    profile = profile_of(kernel("a", 1, 1, 10), kernel("b", 2, 5, 10), kernel("c", 3, 20, 1))
    tid = {e["name"]: e["tid"] for e in exported(profile, tmp_path)["traceEvents"]}
    assert tid["a"] == tid["c"] != tid["b"]


def test_an_edited_export_is_read_from_its_events(tmp_path):
    profile = nbprof.load(SAMPLE)
    document = exported(profile, tmp_path)
    assert load_bytes(json.dumps(document, sort_keys=True).encode()).to_dict() == profile.to_dict()
    document["traceEvents"].pop()
    loaded = load_bytes(json.dumps(document).encode())
    assert "embedding-unread" in note_codes(loaded)
    assert loaded.kernels.equals(profile.kernels)


def test_saved_files_hold_nothing_private(tmp_path):
    profile = load_bytes(
        document([operator("/home/ann/x", 1, 1)], traceName="ann", host_name="ann")
    )
    assert trace_of(reloaded(profile, tmp_path / "p.nbprof")).strings == ("~/x",)
    assert "ann" not in json.dumps(exported(profile, tmp_path) | {"nbprof": None})


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(profile, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(files.WRITERS, ".nbprof", fill_the_disk)
    (path := tmp_path / "p.nbprof").write_bytes(b"old")
    with pytest.raises(nbprof.Error, match="No space left"):
        profile_of(launch(1, 1)).save(path)
    assert os.listdir(tmp_path) == ["p.nbprof"]
    assert path.read_bytes() == b"old"


def test_convert(tmp_path, capsys):
    out = str(tmp_path / "out.json.gz")
    assert main(["convert", str(SAMPLE), out]) == 0
    assert nbprof.load(out).to_dict() == nbprof.load(SAMPLE).to_dict()
    for target, cause in ((out, "onto itself"), ("x.txt", "must end in"), ("no/x.json", "folder")):
        assert main(["convert", out, target]) == 2
        assert cause in capsys.readouterr().err


def test_save_in_a_kernel(new_kernel, tmp_path):
    kernel = new_kernel()
    for code in ("%%gpuprofile --save no/p.nbprof\nprint(1)", "%gpuprofile --save p.x print(1)"):
        reply = kernel.run(code, expect_error=True)
        assert reply.stdout == ""
        assert "cannot save" in reply.stderr

    cell = "import os, sys\nprint('numpy' in sys.modules)\nos.mkdir('sub'); os.chdir('sub')"
    assert kernel.run(f"%%gpuprofile --save 'my p.nbprof'\n{cell}").stdout == "False\n"
    assert nbprof.load(tmp_path / "my p.nbprof").to_dict() == kernel.profile()

    reply = kernel.run("%gpuprofile --save 'a b.json' os.chdir('..'); os.rmdir('sub')")
    rescued = Path(re.search("saved as (.*) instead", reply.stderr)[1])
    assert nbprof.load(rescued).to_dict() == kernel.profile()
    shutil.rmtree(rescued.parent)
    assert os.listdir(tmp_path) == ["my p.nbprof"]


def test_a_long_load_shows_progress_and_leaves_no_text_or_thread(new_kernel):
    reply = new_kernel().run(f"""
        import threading, nbprof.api.files
        nbprof.api.files._PATIENCE_SECONDS = 0
        threads = threading.active_count()
        nbprof.load({str(SAMPLE)!r})
        threading.active_count() - threads
    """)
    assert (reply.stderr, reply.result) == ("", "0")
    assert any("Reading the trace" in update["text/plain"] for update in reply.updates)
    assert reply.displays == reply.updates[-1:] == [{"text/plain": ""}]


def test_a_load_that_ends_before_the_delay_shows_nothing(new_kernel):
    reply = new_kernel().run(f"""
        import nbprof.api.files
        nbprof.api.files._PATIENCE_SECONDS = 600
        nbprof.load({str(SAMPLE)!r});
    """)
    assert not reply.displays
    assert not reply.stderr


def test_a_pages_title_tells_it_from_others(tmp_path):
    titles = []
    for name, us in (("before.html", 2000), ("after.html", 1000)):
        profile_of(launch(1, 0), kernel("<b>", 1, 0, us)).save(tmp_path / name)
        titles += re.findall("<title>(.*?)</title>", (tmp_path / name).read_text())
    assert [title.split(" · ")[0] for title in titles] == ["2.00 ms", "1.00 ms"]
    assert "<b>" not in "".join(titles)
