"""A real Jupyter kernel, driven as a notebook would drive it."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

TIMEOUT_SECONDS = 240
IGNORE_OTHER_TESTS = """
from nbprof.capture.process import scheduler as _scheduler
_core_wait_ns, _scheduler.core_wait_ns = _scheduler.core_wait_ns, lambda: 0
"""
"""Tests that run at once take cores from one another, and `starved-host` would rightly say so."""


@dataclass
class Reply:
    status: str = ""
    count: int = 0
    stdout: str = ""
    stderr: str = ""
    result: str | None = None
    error: dict | None = None
    displays: list = field(default_factory=list)
    updates: list = field(default_factory=list)
    early: list = field(default_factory=list)
    """All that the outputs held that were later emptied, and so are not among `displays`."""

    @property
    def cell(self):
        return f"In[{self.count}]"

    @property
    def text(self):
        """The displayed text, with line wrapping undone."""
        return " ".join(" ".join(d.get("text/plain", "") for d in self.displays).split())

    @property
    def html(self):
        return "".join(display.get("text/html", "") for display in self.displays)


class _ThisPythonManager(KernelManager):
    @property
    def kernel_spec(self):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=[*argv, "--HistoryManager.hist_file=:memory:"], language="python")


class Kernel:
    def __init__(self, cwd=None, arguments=(), **environment):
        # Not TCP, where another test's client can reconnect to a port that has been reused.
        self._sockets = tempfile.TemporaryDirectory()
        local = {"transport": "ipc", "ip": os.path.join(self._sockets.name, "kernel")}
        self.manager = _ThisPythonManager(**local if os.name == "posix" else {})
        env = {**os.environ, **environment}
        env.pop("PYTEST_CURRENT_TEST", None)  # It makes ipykernel ignore what C code prints.
        self.manager.start_kernel(
            cwd=cwd, env=env, extra_arguments=list(arguments), stderr=subprocess.DEVNULL
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()

    def run(self, code, expect_error=False, interrupt_on=None, dedent=True, **settings):
        """Run a cell. With `interrupt_on`, interrupt it when it prints that text."""
        if dedent:
            code = textwrap.dedent(code).strip("\n")
        reply, shown = Reply(), {}

        def on_output(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(reply, content["name"], getattr(reply, content["name"]) + content["text"])
                if interrupt_on and interrupt_on in content["text"]:
                    self.manager.interrupt_kernel()
            elif kind == "display_data":
                reply.displays.append(content["data"])
                shown[content.get("transient", {}).get("display_id")] = [content["data"]]
            elif kind == "update_display_data":
                reply.updates.append(content["data"])
                shown.get(content["transient"]["display_id"], []).append(content["data"])
            elif kind == "execute_result":
                reply.result = content["data"]["text/plain"]
            elif kind == "error":
                reply.error = content

        content = self.client.execute_interactive(
            code, output_hook=on_output, timeout=TIMEOUT_SECONDS, stop_on_error=False, **settings
        )["content"]
        for first, *later in shown.values():
            if later[-1:] == [{"text/plain": ""}] != [first]:
                reply.displays[:] = [each for each in reply.displays if each is not first]
                reply.early += [first, *later[:-1]]
        reply.status, reply.count = content["status"], content.get("execution_count")
        traceback = "\n".join(content.get("traceback", []))
        assert (reply.status == "error") == expect_error, f"{reply.stderr}\n{traceback}"
        return reply

    def value(self, expression):
        code = f"print(__import__('json').dumps({expression}))"
        return json.loads(self.run(code, store_history=False).stdout)

    def profile(self):
        """The newest profile's figures."""
        return self.value("__import__('nbprof').last().to_dict()")

    def note_codes(self, profile="__import__('nbprof').last()"):
        return self.value(f"[note.code for note in {profile}._analysis.notes]")

    def state(self):
        return self.value("__import__('nbprof').state().to_dict()")


def lines_of(profile, file):
    return {row["line"]: row for row in profile["lines"] if row["file"] == file}


def by_name(rows):
    return {row["name"]: row for row in rows}


def state_note_codes(kernel):
    return kernel.value("[note.code for note in nbprof.state()._snapshot.notes]")


def notes_of(profile):
    return " ".join(profile["notes"])


def by_cuda_index(state, field):
    devices = sorted(state["devices"], key=lambda device: device["cuda_index"])
    return [device[field] for device in devices]
