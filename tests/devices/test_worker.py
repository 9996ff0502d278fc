"""The life of the NVML worker process."""

import os
import signal
import time
from pathlib import Path

import pytest

WORKER = "__import__('nbprof.gpu.monitor').gpu.monitor.shared_monitor()._worker.pid"


def wait_until_ended(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


def test_it_starts_on_first_use_without_forking_and_ignores_interrupts(kernel):
    kernel.run("import os, time; forks = []; os.register_at_fork(before=lambda: forks.append(1))")
    assert kernel.value("open(f'/proc/self/task/{os.getpid()}/children').read()") == ""
    kernel.state()
    worker = kernel.value(WORKER)
    kernel.run(
        "print('ready', flush=True); time.sleep(60)", expect_error=True, interrupt_on="ready"
    )
    os.kill(worker, signal.SIGINT)
    assert len(kernel.state()["devices"]) == 2
    assert kernel.value(WORKER) == worker
    assert kernel.value("forks") == []


@pytest.mark.parametrize("ending", ["kill", "unload"])
def test_it_ends_with_the_kernel(kernel, ending):
    kernel.state()
    worker = kernel.value(WORKER)
    if ending == "kill":
        # A surviving child holds the worker's pipe open.
        kernel.run("import os, time\nif not os.fork(): time.sleep(40); os._exit(0)")
        os.kill(kernel.value("os.getpid()"), signal.SIGKILL)
    else:
        kernel.run("%unload_ext nbprof")
    assert wait_until_ended(worker)


def test_a_forked_child_gets_its_own(kernel):
    kernel.state()
    reply = kernel.run(
        f"""
        import os
        parents = {WORKER}
        if not (child := os.fork()):
            os._exit(len(nbprof.state().devices) if nbprof.state() and {WORKER} != parents else 0)
        os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), {WORKER} == parents
        """
    )
    assert reply.result == "(2, True)"


def test_an_exception_comes_back_with_its_traceback_and_is_logged(
    new_kernel, fake_driver, tmp_path
):
    kernel = new_kernel(**fake_driver.environment, NBPROF_LOG=str(tmp_path / "logs"), RANK="3")
    fake_driver.set_faults("broken")
    assert "Reading NVML failed" in kernel.run("%gpustate").text
    reply = kernel.run("nbprof.gpu.monitor.shared_monitor().read()", expect_error=True)
    assert "in find_devices" in "\n".join(reply.error["traceback"])
    assert "in find_devices" in (tmp_path / "logs/nvml-rank3.log").read_text()
