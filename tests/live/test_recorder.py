"""A Recorder alone gives a Trace, and can start and stop inside a running loop."""

import pytest

from tests.support.kernel import by_name, lines_of

SETUP = """
from nbprof.capture.recorder import Recorder
from nbprof.model.recording import Recording
from nbprof.options import Options
model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
exec(compile('''
def fit(steps, callback=lambda: None):
    for _ in range(steps):
        model(x).sum().backward()
        optimizer.step()
        callback()

class Windows:
    "Records the third to the fifth of every five steps."
    def __init__(self):
        self.steps, self.traces = 0, []
    def __call__(self, *_):
        self.steps += 1
        if self.steps % 5 == 2:
            self.recorder = Recorder(Options())
            self.recorder.start(sys._getframe())
        elif self.steps % 5 == 0:
            self.traces.append(self.recorder.stop())
''', "/lib/site-packages/trainer.py", "exec"), library := {**globals(), "__name__": "trainer"})
fit, windows = library["fit"], library["Windows"]()
"""

# Each has the work on line 3 or in what that calls.
LOOPS = {
    "a library's callback": "def train():\n    pass\n    fit(15, windows)\ntrain()",
    "the user's callback": "def own():\n    windows()\nfit(15, own)",
    "the user's loop": "for _ in range(15):\n    pass\n    fit(1)\n    windows()",
    "an optimizer's hook": "optimizer.register_step_post_hook(windows)\npass\nfit(15)",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_windows_of_a_running_loop_have_its_steps_and_lines(kernel, loop):
    kernel.run(SETUP)
    kernel.run("%%gpuprofile earlier --quiet\npass")
    reply = kernel.run(LOOPS[loop])
    assert (reply.displays, reply.stdout, reply.stderr) == ([], "", "")
    assert kernel.value("nbprof.last() is earlier")

    kernel.run("profiles = [nbprof.Profile(Recording.of(trace)) for trace in windows.traces]")
    profiles = kernel.value("[profile.to_dict() for profile in profiles]")
    places = kernel.value(
        "[p.events.query('name == \"aten::addmm\"')[['file', 'line']].values.tolist() "
        "for p in profiles]"
    )
    assert places == [[[reply.cell, 3]] * 3] * 3
    for profile in profiles:
        assert len(profile["steps"]) == 3
        assert by_name(profile["modules"])["model (Linear)"]["count"] == 3
        if loop == "a library's callback":  # The line that called the function has all the time.
            lines = lines_of(profile, reply.cell)
            assert lines[4]["cpu_ns"] == lines[3]["cpu_ns"] == profile["wall_ns"]
