import gzip
import hashlib
import subprocess

from scripts.fetch_traces import fetch_all


def test_files_come_from_their_commit_and_are_checked(tmp_path, capsys):
    def git(*arguments):
        identity = ["-c", "user.name=nbprof", "-c", "user.email=nbprof@localhost"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=origin, text=True)

    (origin := tmp_path / "origin").mkdir()
    git("init", "--quiet")
    (origin / "plain").write_bytes(b"[]")
    (origin / "packed").write_bytes(gzip.compress(b"[]"))
    git("add", ".")
    git("commit", "--quiet", "--message=Add traces")
    source = {
        "repository": origin.as_uri(),
        "commit": git("rev-parse", "HEAD").strip(),
        "sha256": hashlib.sha256(b"[]").hexdigest(),
    }
    (origin / "plain").write_bytes(b"later")
    git("commit", "--quiet", "--all", "--message=Change one")

    sources = {f"job/{path}.gz": source | {"path": path} for path in ("plain", "packed", "absent")}
    sources["job/altered.gz"] = source | {"path": "plain", "sha256": "0"}
    assert fetch_all(sources, tmp_path) == 2
    fetched = {p.name: gzip.decompress(p.read_bytes()) for p in (tmp_path / "job").iterdir()}
    assert fetched == {"plain.gz": b"[]", "packed.gz": b"[]"}
    assert "altered.gz could not be fetched: its checksum is wrong" in capsys.readouterr().err
