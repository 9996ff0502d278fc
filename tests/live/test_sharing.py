"""What is saved holds none of the user's code that no view shows."""

import base64
import io
import json
import pickle
from zipfile import ZipFile

import nbprof

SETUP = """
TOKEN = "secret at the top"
class Net:
    key = "secret in a class"
    def square(self, x, token=None):
        # secret in a comment
        if x is None:
            token = "secret in a branch"
        return x @ x
def login():
    return "secret in another function"
"""


def stored_text(path):
    data = path.read_bytes()
    if path.suffix == ".pickle":
        return data.decode("latin-1")
    if path.suffix == ".json":
        archive = base64.b64decode(json.loads(data)["nbprof"]["profile"])
        return data.decode() + ZipFile(io.BytesIO(archive)).read("trace.json").decode()
    return ZipFile(path).read("trace.json").decode()


def test_only_the_lines_that_ran_and_their_headers_are_saved(kernel, tmp_path):
    kernel.run(SETUP)
    kernel.run(
        """
        %%gpuprofile p --quiet --skip 1
        password = "secret in a skipped step"
        for _ in range(3):
            Net().square(x)
            nbprof.step()
        """
    )
    paths = [tmp_path / name for name in ("p.nbprof", "p.json", "p.pickle")]
    kernel.run(f"p.save({str(paths[0])!r}); p.save({str(paths[1])!r})")
    kernel.run(
        f"import pickle, pathlib\npathlib.Path({str(paths[2])!r}).write_bytes(pickle.dumps(p))"
    )
    shown = kernel.value("str(p)")
    assert "def square(self, x, token=None):" in shown
    for path in paths:
        assert "secret" not in stored_text(path), path.name
        is_pickle = path.suffix == ".pickle"
        saved = pickle.loads(path.read_bytes()) if is_pickle else nbprof.load(path)
        assert str(saved) == shown, path.name
        assert saved.to_dict() == kernel.value("p.to_dict()"), path.name


def test_a_saved_line_is_called_removed_only_if_it_certainly_was(kernel, tmp_path):
    def saved(name, definition, call):
        kernel.run(f'TOKEN = "secret"\ndef work(wait):\n{definition}    return x @ x')
        kernel.run(f"%%gpuprofile --quiet --save {tmp_path / name}.nbprof\n{call}")
        return nbprof.load(tmp_path / f"{name}.nbprof")

    def status_of_sleep(before, after):
        rows = nbprof.compare(before, after).to_dict()["lines"]
        return next(row["status"] for row in rows if "sleep" in (row["before_source"] or ""))

    sleeping = "    if wait:\n        time.sleep(0.001)\n"
    before = saved("before", sleeping, "work(True)")
    assert status_of_sleep(before, saved("removed", "", "work(True)")) == "removed"
    assert status_of_sleep(before, saved("skipped", sleeping, "work(False)")) == "did not run"


def test_a_saved_range_has_no_text_from_outside_it(kernel, tmp_path):
    kernel.run(
        """
        %%gpuprofile p --quiet
        nbprof.signpost("setup", "login", {"key": "secret"}); key = "secret before the range"
        def forward():
            return nn.Linear(8, 8)(x).sum()
        loss = forward()
        nbprof.signpost("loop", "start", {})
        loss.backward()
        """
    )
    path = tmp_path / "part.json"
    kernel.run(f"part = p.between(p.signposts.time_ns[1], 1e18); part.save({str(path)!r})")
    assert "secret" not in stored_text(path)
    saved = nbprof.load(path)
    assert "return nn.Linear(8, 8)(x).sum()" in str(saved)  # For its backward time.
    assert saved.to_dict() == kernel.value("part.to_dict()")
    assert str(saved) == kernel.value("str(part)")
