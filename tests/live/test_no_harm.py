"""A recording leaves the process as it found it, and shows only what the user's code did."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.kernel import by_name, lines_of, notes_of


def script(folder, source):
    (folder / "script.py").write_text(
        "import os, signal, sys, time, nbprof\n" + textwrap.dedent(source)
    )
    return [sys.executable, "script.py"]


def printed(folder, source):
    done = subprocess.run(script(folder, source), cwd=folder, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_the_process_is_left_as_it_was(tmp_path):
    source = """
        import faulthandler, json, tempfile, warnings, weakref, torch
        shown, log = [], tempfile.TemporaryFile()
        warnings.showwarning = lambda *_: shown.append(1)
        def warn(): warnings.warn("once")
        class Owner(torch.nn.Module):
            def run(self):
                big = torch.ones(9); alive = weakref.ref(big)
                self.part(torch.ones(1))
                del big
                return alive() is None
        def make():
            owner = Owner(); owner.part = torch.nn.ReLU()
            return owner
        faulthandler.register(signal.SIGINT, log, chain=False)
        warn()
        with nbprof.profile(quiet=True) as p:
            modules = set(sys.modules)
            freed = make().run()
            for i in range(600_000): pass
            imported = sorted(sys.modules.keys() - modules)
            warn()
        is_free = signal.getsignal(signal.SIGURG) == signal.SIG_DFL
        signal.raise_signal(signal.SIGINT)
        print(json.dumps({
            "a deleted tensor was freed": freed,
            "SIGURG is free": is_free,
            "modules imported": imported,
            "times that a warning was shown": len(shown),
            "faulthandler still has SIGINT": log.tell() > 0,
            "modules named": list(p.modules.name),
        }))
    """
    assert printed(tmp_path, source) == {
        "a deleted tensor was freed": True,
        "SIGURG is free": True,
        "modules imported": [],
        "times that a warning was shown": 1,
        "faulthandler still has SIGINT": True,
        "modules named": ["Owner.part (ReLU)"],
    }


def test_an_interrupt_never_leaves_a_lock_held(tmp_path):
    source = """
        import threading
        for number in (signal.SIGALRM, signal.SIGINT):  # A background job starts with it ignored.
            signal.signal(number, signal.default_int_handler)
        held = 0
        for attempt in range(150):
            lock = threading.Lock()
            with nbprof.profile(quiet=True):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt * 3e-5)
                    for _ in range(10**9):
                        with lock:
                            a = 1
                except KeyboardInterrupt:
                    held += lock.locked()
        print(held)
    """
    assert printed(tmp_path, source) == 0


def test_an_error_from_a_signal_handler_reaches_the_code(tmp_path):
    source = """
        import gc; gc.disable()  # Python drops an error that is raised in a finaliser.
        def expire(*_): raise TimeoutError
        def spin():
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(10**8):
                a = 1
        signal.signal(signal.SIGALRM, expire)
        caught = 0
        for _ in range(20):
            with nbprof.profile(quiet=True):
                try: spin()
                except TimeoutError: caught += 1
        print(caught)
    """
    assert printed(tmp_path, source) == 20


@pytest.mark.parametrize(
    "part",
    [
        "nbprof.gpu.driver.ctypes.CDLL",
        "nbprof.capture.backends.pytorch.module_names.ModuleNames._name_tree",
        "nbprof.capture.backends.pytorch.known_storages.KnownStorageLog._note_modules",
    ],
)
def test_an_error_from_a_signal_handler_is_not_taken_for_our_own(kernel, part):
    kernel.run(
        f"""
        import signal
        from unittest import mock
        def expire(*_): raise TimeoutError
        def ring(*_, **__):
            patch.stop(); signal.raise_signal(signal.SIGALRM)
        signal.signal(signal.SIGALRM, expire)
        patch, caught = mock.patch({part!r}, ring), False
        unloaded = mock.patch.multiple(
            "nbprof.gpu.driver", is_installed=lambda: True, _loaded=None, _LIBRARY="libabsent.so"
        )
        def work():
            patch.start()
            nn.Linear(8, 8)(x)
        with unloaded, nbprof.profile(quiet=True, memory=True):
            try: work()
            except TimeoutError: caught = True
        patch.stop(); signal.signal(signal.SIGALRM, signal.SIG_DFL)
        """
    )
    assert kernel.value("caught")


def test_an_interrupt_during_a_collection_reaches_the_code(tmp_path):
    source = """
        import gc, torch
        heap, caught = [[] for _ in range(500_000)], 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with nbprof.profile(quiet=True):
            for _ in range(3):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.003); gc.collect(); time.sleep(0.2)
                except KeyboardInterrupt: caught += 1
        print(caught)
    """
    assert printed(tmp_path, source) == 3


def test_freeing_a_recording_runs_no_code_that_could_drop_an_interrupt(tmp_path):
    source = """
        import gc, json, torch
        from nbprof.capture.lines.line_recorder import LineRecorder
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupted(self, frame, *arguments, line=LineRecorder.line):
            if frame.f_code.co_name == "wait":
                raise KeyboardInterrupt
            line(self, frame, *arguments)
        LineRecorder.line, sleep, ran = interrupted, time.sleep, []
        def wait():
            sleep(100)
        def record():
            with nbprof.profile(quiet=True, memory=True):
                torch.nn.ReLU()(torch.ones(1))
                try: wait()
                except KeyboardInterrupt: pass
        record(); gc.collect(); gc.disable()  # The first one's imports leave garbage too.
        record(); record()
        sys.setprofile(lambda frame, event, _: event == "call" and ran.append(str(frame.f_code)))
        gc.collect()
        sys.setprofile(None)
        print(json.dumps(ran))
    """
    assert printed(tmp_path, source) == []


def test_a_hostile_environment_costs_neither_the_program_nor_the_profile(tmp_path):
    source = """
        import json, resource, torch
        with nbprof.profile(): torch.ones(1)
        os.mkdir("gone"); os.chdir("gone"); os.rmdir("../gone")
        os.dup2(os.open("/dev/full", os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        files = []
        try:
            while True: files.append(os.open(os.devnull, os.O_RDONLY))
        except OSError: pass
        with nbprof.profile() as without: torch.ones(1)
        os.close(files.pop()); os.close(files.pop())
        with nbprof.profile() as p: torch.ones(1)
        print(json.dumps([str(without), str(p)]))
    """
    with_no_files, with_two = printed(tmp_path, source)
    assert "too many open files" in with_no_files
    assert "aten::ones" in with_two


def test_sigterm_saves_the_profile_and_then_ends_the_process(tmp_path):
    source = """
        with nbprof.profile(save="run/", quiet=True):
            if not (child := os.fork()):
                os._exit(signal.getsignal(signal.SIGTERM) != signal.SIG_DFL)
            assert os.waitpid(child, 0)[1] == 0, "the child kept the handler"
            print(flush=True); time.sleep(200)
    """
    with subprocess.Popen(script(tmp_path, source), cwd=tmp_path, stdout=subprocess.PIPE) as rank:
        rank.stdout.readline()
        rank.terminate()
        try:
            assert rank.wait(100) == -signal.SIGTERM
        finally:
            rank.kill()
    assert len(list(tmp_path.glob("run/*.nbprof"))) == 1


def test_an_interrupt_that_lands_in_the_hook_breaks_the_wait_that_follows(tmp_path):
    source = """
        from nbprof.capture.lines.line_recorder import LineRecorder
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupted(self, frame, *arguments):
            if frame.f_code.co_name == "wait":
                raise KeyboardInterrupt
        LineRecorder.line, sleep, start = interrupted, time.sleep, time.monotonic()
        def wait():
            sleep(100)
        with nbprof.profile(quiet=True):
            try: wait()
            except KeyboardInterrupt: print(time.monotonic() - start)
    """
    assert printed(tmp_path, source) < 100


def test_threads_that_are_busy_at_the_stop_come_to_no_harm(tmp_path):
    source = """
        import json, threading, torch
        errors, x, module = [], torch.ones(64, 64), torch.nn.Identity()
        threading.excepthook = errors.append
        def work(stop):
            while not stop: module(x @ x)
        for _ in range(40):
            stop = []
            threads = [threading.Thread(target=work, args=[stop]) for _ in range(3)]
            with nbprof.profile(quiet=True, threads=True) as p:
                for thread in threads: thread.start()
                time.sleep(0.005)
            stop.append(1)
            for thread in threads: thread.join()
            errors += [note for note in p._analysis.notes if note.code == "fault"]
        print(json.dumps(list(map(str, errors))))
    """
    assert printed(tmp_path, source) == []


def test_work_on_another_thread_is_reported_as_unseen(kernel):
    kernel.run(
        "def work():\n    until = time.thread_time() + 0.3\n"
        "    while time.thread_time() < until: x @ x"
    )
    kernel.run(
        "%%gpuprofile\nthread = threading.Thread(target=work); thread.start(); thread.join()"
    )
    assert "threads-untraced" in kernel.note_codes()
    kernel.run("%%gpuprofile\nwork()")
    assert "threads-untraced" not in kernel.note_codes()


@pytest.mark.parametrize("magic", ["#", "%%capture"])
def test_showing_the_last_value_is_not_the_users_work(kernel, magic):
    reply = kernel.run(f"%%gpuprofile\n{magic}\nx.cosh()")
    profile = kernel.profile()
    assert list(by_name(profile["operators"])) == ["aten::cosh"]
    assert lines_of(profile, reply.cell)[3]["hits"] == 1


@pytest.mark.parametrize("magic", ["%%time", "%%prun -q", "%%capture"])
@pytest.mark.parametrize("order", [1, -1])
def test_other_cell_magics_keep_the_lines(kernel, magic, order):
    head = "\n".join([magic, "%%gpuprofile --quiet"][::order])
    reply = kernel.run(f"{head}\ndef f():\n    return x.cosh()\ny = f()\ny.sinh();")
    lines = lines_of(kernel.profile(), reply.cell)
    assert [lines[n]["source"] for n in (4, 5, 6)] == [
        "    return x.cosh()",
        "y = f()",
        "y.sinh();",
    ]


def test_hits_count_executions(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        for _ in range(10):
            with torch.no_grad():
                y = torch.add(
                    x, 1)
            z = [i for i in range(5) if i]
            try:
                n = 3
            finally:
                while n:
                    n -= 1
        """
    )
    lines = lines_of(kernel.profile(), reply.cell)
    assert [lines[n]["hits"] for n in (2, 3, 4, 5, 6, 10, 11)] == [11, 10, 10, 10, 10, 40, 30]


def test_time_is_never_shown_against_text_that_did_not_run(kernel):
    text = "def f():\n    return 1\ndef g():\n    return 2\n"
    kernel.run(f"open('edited.py', 'w').write({text!r}); import edited")
    kernel.run(f"open('edited.py', 'w').write({text.replace('2', 'never_ran')!r});")
    kernel.run("%%gpuprofile\nedited.f(), edited.g()")
    profile = kernel.profile()
    assert [each["source"] for each in lines_of(profile, "edited.py").values()] == [
        "    return 1",
        "",
    ]
    assert "edited.py has changed" in notes_of(profile)


def test_a_branch_on_a_tensor_is_a_graph_break(kernel):
    kernel.run("def branch(m):\n    return m + 1 if m.sum() > 0 else m")
    kernel.run("%%gpuprofile\ntorch.compile(branch, backend='eager')(x);")
    (reason,) = kernel.profile()["compiles"][0]["graph_breaks"]
    assert "branch" in reason


def test_what_shapes_keep_under_torch_func_is_not_the_users_leak(kernel):
    kernel.run(
        """
        %%gpuprofile --memory --shapes
        for _ in range(6):
            a = torch.ones(256, 256); torch.func.jvp(torch.sin, (a,), (a,)); nbprof.step()
        """
    )
    profile = kernel.profile()
    assert "shapes-kept-tensors" in kernel.note_codes()
    assert not [f for f in profile["findings"] if "This line allocated" in f["message"]]


def test_a_timed_line_in_a_timed_cell_keeps_its_own_work(kernel):
    kernel.run("%%gpuprofile\n%%time\nx.sin()\n%time x.tanh()")
    lines = "nbprof.last().events.set_index('name').line[['aten::sin', 'aten::tanh']].tolist()"
    assert kernel.value(lines) == [3, 4]


def test_a_function_that_autoreload_replaced_is_shown_where_it_now_is(kernel):
    text = "def f():\n    return 1\n\ndef g():\n    return 2\n"
    kernel.run(f"open('reloaded.py', 'w').write({text!r}); import reloaded")
    # IPython 7's autoreload takes `reload` from `imp`, which Python 3.12 removed.
    kernel.run("import importlib; sys.modules.setdefault('imp', importlib)")
    kernel.run("%load_ext autoreload\n%autoreload 2")
    kernel.run(f"open('reloaded.py', 'w').write({text.replace('2', '333')!r});")
    kernel.run("os.utime('reloaded.py', (0, time.time() + 9))")
    kernel.run("%%gpuprofile\nreloaded.g()")
    kernel.run("%autoreload 0")
    lines = lines_of(kernel.profile(), "reloaded.py")
    assert {n: each["source"] for n, each in lines.items()} == {5: "    return 333"}
