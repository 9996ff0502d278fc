"""A step is an iteration of the loop, to --skip and --steps as to the report."""

import itertools
import random
from dataclasses import replace

import pytest

from nbprof import clock
from nbprof.capture import step_log
from nbprof.capture.step_log import StepLog
from nbprof.model.markers import StepMark, StepSigns
from nbprof.steps import Sign, StepCounter
from tests.support.traces import document, operator, profile_from, read, span

SIGNS = {".": Sign.FETCH, "|": Sign.TRACING_BEGINS}


def counter_after(signs):
    """A "." is a batch, "|" the start of tracing and a letter an update, at the times 1, 2, 3."""
    times = itertools.accumulate(sign not in SIGNS for sign in signs)
    return StepCounter(
        (time, SIGNS.get(sign, Sign.UPDATE), 0 if sign in SIGNS else ord(sign))
        for time, sign in zip(times, signs, strict=True)
    )


def ends_of(counter):
    return [end for _, end in counter.bounds_ns()]


@pytest.mark.parametrize(
    ("signs", "ends"),
    [
        ("aaaa", [1, 2, 3, 4]),
        ("..a..a..a", [1, 2, 3]),
        (".dg.dg.dg", [2, 4, 6]),
        (".aa.aa.aa.", [2, 4, 6]),
        (".d.d.dg.d.", [1, 2, 4, 5]),
        ("dddgdddg", [4, 8]),
        ("gdgdgd", [2, 4, 6]),
        ("aaabbb", [1, 2, 3, 4, 5, 6]),
        (".aaaa.", [1, 2, 3, 4]),
        ("aaa....aaa....", [1, 2, 3, 4, 5, 6]),
        ("abcdefghijk", list(range(1, 12))),
        ("dd|dgdddgdddg", [8, 12]),  # The rest of a step that had begun joins the next.
    ],
)
def test_updates_are_grouped_into_iterations(signs, ends):
    counter = counter_after(signs)
    assert ends_of(counter) == ends
    assert counter.count == len(ends)


def test_a_step_that_is_under_way_does_not_count():
    assert [counter_after(signs).count for signs in ("dgdgd", "dgdgdg", ".dg.dg.d")] == [2, 3, 2]


def test_the_model_is_the_costliest_module_that_is_called_again():
    calls = [(0, 90, 7), (100, 101, 1), (102, 110, 2), (120, 121, 1), (122, 130, 2)]
    counter = StepCounter(
        sign
        for start, end, module in calls
        for sign in [(start, Sign.CALL, module), (end, Sign.RETURN, module)]
    )
    assert counter.bounds_ns() == [(102, 122), (122, 142)]


def test_a_long_wait_for_tracing_keeps_a_bounded_log_and_the_count(monkeypatch):
    monkeypatch.setattr(step_log, "_MOST_UNTRACED_SIGNS", 10)
    log = StepLog()
    for _ in range(95):
        log.add(Sign.UPDATE)
    assert len(log.signs) == 5
    assert log.count == 95


# One iteration of each kind of loop: "." fetches a batch, "m" calls the model and "w" works with no
# module, "b" is a backward pass and "B" one whose gradients an optimizer keeps, "!" is a mark, and
# "D" and "G" are updates.
ITERATIONS = {
    "one optimizer": ".mBD",
    "no loader": "mBD",
    "hand-written update": ".wbw",
    "accumulation": ".mB.mB.mBD",
    "several optimizers": ".mBDG",
    "GAN": ".mBDmBG",
    "GAN with a critic and no loader": "mBDmBDmBDmBG",
    "inference": ".m",
    "inference with no loader": "mw",
    "zip of loaders": "..m",
    "zip of loaders in training": "..mBD",
    "marks": "w!",
    "marks after updates": ".mBD!",
}


class Loop:
    """Runs actions on a fake clock, and traces them as the controller would."""

    def __init__(self, rng, skip, steps):
        self.rng, self.skip, self.steps = rng, skip, steps
        self.log, self.now_us, self.state = StepLog(), 1000, "waiting"
        self.events, self.marks_us, self.has_worked = [], [], False
        self.start_us = self.stop_us = 0

    def decide(self):
        if self.state == "waiting" and self.log.count >= self.skip:
            self.state, self.start_us = "tracing", self.now_us
            self.log.begin_tracing(self.skip)
        elif self.state == "tracing" and self.steps and self.log.count >= self.steps:
            self.state = "over"
            self.log.end_tracing()

    def spend(self, *spans):
        """Let time pass, in an operator inside these spans."""
        length_us = self.rng.randint(10, 50)
        if self.state == "tracing":
            self.events += [span(*each, self.now_us + 1, length_us) for each in spans]
            self.events.append(operator("aten::mm", self.now_us + 2, length_us - 2))
            self.stop_us = self.now_us + length_us + 2
        self.now_us += length_us + 2

    def act(self, action):
        add = self.log.add
        if action == ".":
            if self.has_worked:
                add(Sign.BATCH_USED)
            add(Sign.FETCH)
            self.decide()
            self.spend(("user_annotation", "enumerate(DataLoader)#_SingleProcess.__next__"))
            add(Sign.BATCH)
        elif action == "m":
            add(Sign.CALL)
            self.decide()
            self.spend(("python_function", "nn.Module: Net_0"))
            add(Sign.RETURN)
        elif action in "DG":
            self.spend(("user_annotation", f"Optimizer.step#{action}.step"))
            add(Sign.UPDATE, ord(action))
        elif action == "!":
            self.marks_us += [self.now_us] * (self.state == "tracing")
            add(Sign.MARK)
        else:
            self.spend()
            if action != "w":
                add(Sign.BACKWARD if action == "b" else Sign.ACCUMULATION)
        self.has_worked = action != "."
        self.decide()

    def trace(self, is_live):
        """Give the trace that nbprof would make, or else that another profiler would."""
        edges = [operator("aten::empty", us, 0) for us in (self.start_us, self.stop_us)]
        trace = read(document([*self.events, *edges]))
        if not is_live:
            return trace
        signs = StepSigns(*map(tuple, zip(*self.log.signs, strict=True)))
        marks = tuple(StepMark((us - self.start_us) * 1000) for us in self.marks_us)
        signs = signs.shifted(-self.start_us * 1000).clipped(0, trace.wall_ns)
        return replace(trace, step_signs=signs, step_marks=marks)


def step_starts_ns(trace):
    return [step.start_ns for step in profile_from(trace)._analysis.steps]


@pytest.mark.parametrize("kind", ITERATIONS)
def test_the_options_and_the_report_agree_on_generated_loops(kind, monkeypatch):
    rng, iteration = random.Random(kind), ITERATIONS[kind]
    loop = None
    monkeypatch.setattr(clock, "now_ns", lambda: loop.now_us * 1000 if loop else 0)
    for _ in range(6):
        # Several optimizers are known only once each has updated, which takes up to four updates.
        skip, steps = rng.choice([0, rng.randint(5, 8)]), rng.choice([None, rng.randint(5, 8)])
        iterations = rng.randint(17, 20)
        loop = Loop(rng, skip, steps)
        loop.decide()
        for action in iteration * iterations:
            loop.act(action)
        case = f"--skip {skip} --steps {steps}"
        starts_ns = step_starts_ns(loop.trace(is_live=True))
        assert len(starts_ns) == (steps or iterations - skip), case
        if "!" not in iteration:  # Another profiler sees no marks.
            from_events_ns = step_starts_ns(loop.trace(is_live=False))
            assert from_events_ns == pytest.approx(starts_ns, abs=1001), case
