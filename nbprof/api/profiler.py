"""Recording a block of code: the one path behind `profile()`, the magics and `nbprof run`."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TextIO, TypeVar, cast

from nbprof import clock
from nbprof.api.comparison import as_profile, compare
from nbprof.api.files import check_destination, save_or_rescue
from nbprof.api.holders import Memory, memory_at_failure, with_holder_of_leak
from nbprof.api.live import LiveRun
from nbprof.api.result import Profile
from nbprof.capture.process.signals import TerminationHandler, interrupts_held
from nbprof.capture.recorder import Recorder
from nbprof.capture.stopping import Stopped
from nbprof.errors import OptionError, RecordingError, fault_warned, logged, warn, write
from nbprof.options import DEFAULT_LIMIT_MB, Options
from nbprof.shell import can_display

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_newest: Profile | None = None


def last() -> Profile:
    """The newest recorded Profile. It is the only one that nbprof keeps."""
    if _newest is None:
        raise RecordingError("nothing has been profiled yet")
    return _newest


class Profiler:
    """Runs a Recorder for a user, and keeps, saves and shows the Profile.

    A fault of ours becomes a warning.
    """

    def __init__(self, options: Options, terminal: TextIO | None = None) -> None:
        """Outside IPython the report goes to `terminal`, which by default is stderr."""
        self._destination = None if options.save is None else check_destination(options.save)
        self.profile = Profile()
        self.recorder: Recorder | None = None
        self._options = options
        self._baseline = None if options.against is None else as_profile(options.against)
        self._terminal = terminal
        self._start_ns = clock.now_ns()
        self._refusal = "an interrupt came first"
        self._termination = TerminationHandler(self.finish)
        self._sigterm_held = ExitStack()
        self._awaits_presenting = False
        self._holders: Memory | None = None
        self._live: LiveRun | None = None
        self._saves_by_rank = self._destination is not None and self._destination.is_dir()

    def start(self, caller: FrameType | None) -> None:
        try:
            with interrupts_held():
                recorder = Recorder(self._options)
                self._live = LiveRun(recorder, self._options)
                recorder.start(caller)
                self.recorder = recorder
                if self._saves_by_rank:
                    self._termination.install()
        except KeyboardInterrupt:  # The caller will never ask for a finish.
            if self.recorder:
                with self._termination.finishing():
                    self.recorder.discard()
                self.recorder = None
            raise
        except Exception as error:
            is_refusal = isinstance(error, RecordingError)
            self._refusal = str(error) if is_refusal else logged("start", error).removesuffix(".")
            warn(f"not profiling this code: {self._refusal}.")

    def finish(self, error: BaseException | None = None, at_last_line: bool = False) -> None:
        """Stop, and then present the profile even if an interrupt came meanwhile."""
        try:
            self.stop(error, at_last_line)
        finally:
            self.present()

    def stop(self, error: BaseException | None = None, at_last_line: bool = False) -> None:
        """Fill in `profile`, and make it `last()`. An interrupt is delivered only after that.

        `error` is what ended the code, if anything did. `present` must follow.
        """
        try:
            self._stop(error, at_last_line)
        except KeyboardInterrupt:
            if self.recorder:  # It came before interrupts were held.
                self._stop(error, at_last_line)
            raise

    def present(self) -> None:
        """Save and show what `stop` has left, once. An interrupt cuts this short."""
        if not self._awaits_presenting:
            return
        self._awaits_presenting, holders, self._holders = False, self._holders, None
        live, self._live = self._live, None
        with self._sigterm_held:
            if self._destination:
                try:
                    save_or_rescue(self.profile._analysis, self._destination)
                except KeyboardInterrupt:
                    warn("interrupted while saving; the profile is still in nbprof.last().")
                    raise
            if live:
                live.clear()
            if self._baseline:
                with fault_warned("compare the runs"):
                    self._display(compare(self._baseline, self.profile))
            if not self._options.quiet:
                self._show(holders)

    def _stop(self, error: BaseException | None, at_last_line: bool) -> None:
        global _newest
        recorder = self.recorder
        if recorder is None:
            self._fill_with_wall_time(self._refusal)
            if self._destination:
                warn(f"nothing was recorded, so {self._options.save} was not written.")
        elif recorder.was_inherited:
            self._fill_with_wall_time("the recording stayed with the parent of this forked process")
        else:
            recorder.check_can_stop()
            with interrupts_held():
                self._sigterm_held.enter_context(self._termination.finishing())
                self.recorder, self._awaits_presenting = None, True
                try:
                    trace = replace(recorder.stop(at_last_line), error=_name_of(error))
                    with fault_warned("find what holds the memory"):
                        self._holders = memory_at_failure(error)
                    holders = self._holders
                    trace = _with_failure(trace, holders) if holders else with_holder_of_leak(trace)
                    self._fill(trace, recorder.later)
                except Exception as fault:
                    warning = logged("process the recording", fault)
                    self._fill_with_wall_time(warning.removesuffix("."))
                    if self._options.quiet:
                        write(sys.stderr, f"{warning}\n")
                _newest = self.profile

    def _fill(self, trace: Trace, later: Sequence[Trace] = ()) -> None:
        from nbprof.model.recording import Recording

        self.profile._recording = Recording.of(trace, later)

    def _fill_with_wall_time(self, reason: str) -> None:
        from nbprof.model.trace import Trace

        wall_ns = clock.now_ns() - self._start_ns
        self._fill(Trace.untraced(time.time_ns() - wall_ns, wall_ns, reason))

    def _show(self, holders: Memory | None) -> None:
        if holders:
            with fault_warned("show what holds the memory"):
                self._display(holders)
        with fault_warned("show the report, which is in nbprof.last()"):
            trace = self.profile._analysis.recording.processes[0].trace
            if self._saves_by_rank and (trace.world_size or 1) > 1:  # Reports would interleave.
                folder = os.fspath(self._options.save or "")
                warn(f"rank {trace.rank} is done; nbprof.load({folder!r}) shows the job.")
                self._baseline = None
                return
            self._display(self._widget() or self.profile)

    def _widget(self) -> object:
        """Make the widget, if one was asked for and can be shown."""
        if self._options.widget and can_display():
            with fault_warned("make the widget"):
                return self.profile.widget()
        return None

    def _display(self, result: object) -> None:
        if not can_display():
            write(self._terminal or sys.stderr, f"{result}\n")
        else:
            from IPython.display import display

            display(result)


def _with_failure(trace: Trace, holders: Memory) -> Trace:
    inventory = holders._inventory
    others = (
        s
        for s in trace.memory.segments
        if all(s.device != o.device for o in inventory.segments[:1])
    )
    segments = (*others, *inventory.segments)
    return trace.with_memory(failed_allocation=inventory.failure, segments=segments)


def _name_of(error: BaseException | None) -> str | None:
    is_clean_exit = isinstance(error, Stopped) or (isinstance(error, SystemExit) and not error.code)
    return None if error is None or is_clean_exit else type(error).__name__


class profile:
    """Profile a `with` block, or each call of a decorated function.

    The keywords are the options of `%%gpuprofile`, as in `shapes=True` or `no_lines=True`. The
    block's value is the Profile, which has its figures once the block has ended. A decorated
    function's is `nbprof.last()`.
    """

    def __init__(
        self,
        *,
        memory: bool = False,
        shapes: bool = False,
        stack: bool = False,
        threads: bool = False,
        no_lines: bool = False,
        include: Sequence[str] = (),
        skip: int = 0,
        steps: int | None = None,
        stop: bool = False,
        watch_only: bool = False,
        limit: float = DEFAULT_LIMIT_MB,
        save: str | os.PathLike[str] | None = None,
        against: Profile | None = None,
        widget: bool = False,
        quiet: bool = False,
        framework: str = "auto",
        force: bool = False,
        **unknown: NoReturn,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "unknown")}
        self._options = Options.from_keywords(given | unknown)
        self._profilers: list[Profiler] = []

    def __enter__(self) -> Profile:
        profiler = Profiler(self._options)
        profiler.start(caller=sys._getframe(1))
        self._profilers.append(profiler)
        return profiler.profile

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not self._profilers:
            raise RecordingError("this profile was not started, so it cannot be stopped")
        if recorder := self._profilers[-1].recorder:
            recorder.check_can_stop()
        self._profilers.pop().finish(error)
        return self._options.stop and isinstance(error, Stopped)

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise OptionError("a generator runs in its consumer's loop: profile that loop instead")
        options = vars(self._options)

        def call(*args: Any, **kwargs: Any) -> Any:
            with profile(**options):
                return function(*args, **kwargs)

        async def call_and_await(*args: Any, **kwargs: Any) -> Any:
            with profile(**options):
                return await cast(Any, function(*args, **kwargs))

        wrapper = call_and_await if inspect.iscoroutinefunction(function) else call
        return cast(Callable[Arguments, Result], functools.wraps(function)(wrapper))
