"""Which code is hot, from a made-up log on a fake clock."""

from types import SimpleNamespace

import pytest

from nbprof import clock
from nbprof.capture.lines.hot_code import WINDOW, HotCodeFinder
from nbprof.capture.lines.line_recorder import (
    CALL_BEGINS,
    CARRIES_ON,
    KINDS,
    LINE_BEGINS,
    NO_LINE,
    LineRecorder,
    Stack,
)

SPEED_NS = 10
PLAIN_NS, CALL_NS, TINY_OPERATOR_NS, LAUNCH_NS = 500, 1600, 1800, 5000


def outer():
    yield 1
    yield 2
    yield 3


def inner():
    yield 1
    yield 2


def offset_of(function, line):
    code = function.__code__
    return next(at for at, _, number in code.co_lines() if number == code.co_firstlineno + line)


PLACES = [(outer, 1), (outer, 2), (outer, 3), (inner, 1), (inner, 2)]
HEADER, BODY, RARE, INNER_HEADER, INNER_BODY = range(len(PLACES))
OUTER, INNER = (SimpleNamespace(f_code=each.__code__) for each in (outer, inner))


class Program:
    def __init__(self, has_counter=True, on_gpu=False):
        self.recorder = LineRecorder(0)
        self.recorder.stacks = [Stack(NO_LINE, f.__code__, offset_of(f, n), 0) for f, n in PLACES]
        self.finder = HotCodeFinder(self.recorder)
        self.now_ns = self.operators = 0
        count = (lambda: self.operators // 512 * 512) if has_counter else None
        self.finder.begin_tracing(count, on_gpu)
        self.review_at = WINDOW

    def log(self, stack, length_ns=PLAIN_NS, operators=0, kind=LINE_BEGINS):
        """Log one run, and say whether that ended a hot window."""
        log = self.recorder.log
        log.extend([self.now_ns, KINDS * stack + kind])
        self.now_ns += length_ns
        self.operators += operators
        if len(log) < self.review_at:
            return False
        self.review_at = len(log) + WINDOW
        return self.finder.is_hot()

    def turns_until_hot(self, *runs):
        for turn in range(1, 5000):
            if sum(self.log(*run) for run in runs):
                return turn
        return None


@pytest.fixture(autouse=True)
def _steady_speed(monkeypatch):
    monkeypatch.setattr(clock, "speed_ns", lambda repeats=9: SPEED_NS)


@pytest.mark.parametrize("has_counter", [True, False])
def test_a_plain_loop_is_hot_at_the_first_window_after_1500_turns(has_counter):
    program = Program(has_counter)
    assert program.turns_until_hot([HEADER], [BODY]) == 1504
    hot, header = program.finder.choose([OUTER])
    assert hot.offsets == {offset_of(outer, 1), offset_of(outer, 2)}
    assert header == HEADER


@pytest.mark.parametrize("has_counter", [True, False])
def test_a_loop_with_a_tiny_operator_is_never_hot(has_counter):
    assert Program(has_counter).turns_until_hot([HEADER], [BODY, TINY_OPERATOR_NS, 1]) is None


def test_a_speed_from_a_slow_spell_is_measured_again(monkeypatch):
    speeds = iter([3 * SPEED_NS] * 2)
    monkeypatch.setattr(clock, "speed_ns", lambda repeats=9: next(speeds, SPEED_NS))
    program = Program(has_counter=False)
    assert program.turns_until_hot([HEADER], [BODY, TINY_OPERATOR_NS, 1]) is None


@pytest.mark.parametrize("plain_turns", [0, 2])
def test_the_counter_overrules_a_clock_by_which_an_operator_is_quick(plain_turns):
    loop = [[INNER_HEADER], [INNER_BODY]] * plain_turns
    assert Program().turns_until_hot([HEADER], *loop, [BODY, PLAIN_NS, 1]) is None


def test_a_line_whose_operators_ran_while_muted_is_not_muted_again():
    program = Program()
    turn = [*[[HEADER], [BODY]] * 20, [RARE, PLAIN_NS, 1]]
    assert program.turns_until_hot(*turn) < 100  # Before the counter first moves.
    program.operators += 1000
    program.finder.after_muting(10**7, was_cut_short=True)
    assert program.turns_until_hot(*turn) is None


def test_a_plain_loop_is_hot_again_at_once_after_a_call_of_many_operators():
    program = Program()
    program.turns_until_hot([HEADER], [BODY])
    program.log(RARE, 10**7, operators=2000)
    assert program.turns_until_hot([HEADER], [BODY]) == 64


@pytest.mark.parametrize(("has_counter", "turns"), [(True, 1504), (False, None)])
def test_only_the_counter_can_clear_a_line_as_slow_as_an_operator(has_counter, turns):
    assert Program(has_counter).turns_until_hot([HEADER], [BODY, 3500]) == turns


@pytest.mark.parametrize(("on_gpu", "turns"), [(False, 1504), (True, None)])
def test_on_a_gpu_a_line_as_slow_as_a_launch_is_never_hot(on_gpu, turns):
    assert Program(on_gpu=on_gpu).turns_until_hot([HEADER], [BODY, LAUNCH_NS]) == turns


def test_a_rare_call_in_a_hot_loop_leaves_it_hot():
    program = Program()
    program.turns_until_hot([HEADER], [BODY])
    program.log(INNER_BODY, CALL_NS, kind=CALL_BEGINS)
    assert program.turns_until_hot([HEADER], [BODY]) == 32


def test_a_rare_tiny_operator_is_not_muted_with_the_hot_loop_around_it():
    program = Program()
    program.turns_until_hot([HEADER], [BODY])
    program.log(RARE, TINY_OPERATOR_NS, operators=1)
    assert program.turns_until_hot([HEADER], [BODY]) == 64
    assert offset_of(outer, 3) not in program.finder.choose([OUTER])[0].offsets


def test_a_preemption_costs_only_its_own_window():
    program = Program()
    program.turns_until_hot([HEADER], [BODY])
    assert program.turns_until_hot([HEADER, 10**7], *[[BODY], [HEADER]] * 63, [BODY]) == 1


def test_a_function_that_ends_in_a_short_loop_is_muted_whole():
    program = Program()
    program.turns_until_hot([INNER_HEADER], [INNER_BODY])
    for _ in range(2):
        # The loop was muted, and its function's return ends the silence.
        program.log(INNER_HEADER, kind=CARRIES_ON)
        program.finder.after_muting(1000, was_cut_short=False)
        program.review_at = len(program.recorder.log) + WINDOW
        program.log(BODY, kind=CARRIES_ON)
        program.log(INNER_HEADER, kind=CALL_BEGINS)
        assert program.turns_until_hot([INNER_BODY], [INNER_HEADER]) == 31
    hot, _ = program.finder.choose([OUTER, INNER])
    assert hot.owner is OUTER
    assert inner.__code__ in hot.functions
