"""Fetch the recordings of the traces tier, with git: python -m scripts.fetch_traces FOLDER

They belong to their authors. tests/traces/sources.json has each one's origin and licence, and the
checksum of its uncompressed content.
"""

import gzip
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "tests/traces/sources.json"


def download(source):
    """One file of one commit, without the rest of its repository."""
    with tempfile.TemporaryDirectory() as clone:

        def git(*arguments):
            return subprocess.check_output(["git", "-C", clone, *arguments])

        git("init", "--quiet")
        git("remote", "add", "origin", source["repository"])
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", source["commit"])
        return git("cat-file", "blob", f"{source['commit']}:{source['path']}")


def fetch(source, destination):
    data = download(source)
    content = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    if hashlib.sha256(content).hexdigest() != source["sha256"]:
        raise ValueError("its checksum is wrong")
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_suffix(".part")
    draft.write_bytes(gzip.compress(content))
    draft.replace(destination)


def fetch_all(sources, folder):
    """Fetch those that are not there yet, and return the number that failed."""
    failures = 0
    for name, source in sources.items():
        if (folder / name).exists():
            continue
        if "derived" in source:
            print(f"{name} is left out: it is not in {source['repository']}, but derived from it.")
            continue
        try:
            fetch(source, folder / name)
        except (subprocess.CalledProcessError, ValueError) as error:
            print(f"{name} could not be fetched: {error}", file=sys.stderr)
            failures += 1
    return failures


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(fetch_all(json.loads(SOURCES.read_text()), Path(sys.argv[1])) > 0)
