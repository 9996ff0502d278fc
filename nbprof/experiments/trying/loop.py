"""Following one run's models, backward passes and updates, and giving the switches their say."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from nbprof.capture.backends.pytorch.private import hide_from_dynamo, never_compiled
from nbprof.capture.marks import STEP_LISTENERS
from nbprof.experiments.trying.ending import Ending
from nbprof.experiments.trying.loaders import Loaders
from nbprof.experiments.trying.results import ResultLog
from nbprof.experiments.trying.steps import WARMUP_STEPS, Steps
from nbprof.experiments.trying.switches.base import Switch
from nbprof.patching import set_attribute, wrap
from nbprof.steps import Sign

_following: list[Loop] = []
"""The one of the current run, if any."""


class Loop:
    """A model is a module with weights that is called from outside any other."""

    def __init__(
        self, torch: Any, steps: Steps, ending: Ending, switches: Sequence[Switch]
    ) -> None:
        self.loaders = Loaders(torch, steps, ending, self._on_loader)
        self.results = ResultLog(torch)
        self.uses_a_scaler = False
        self.gives_tensors = True
        """Whether every model handed one floating-point tensor straight to the user's code."""
        self.objects: list[weakref.ref[Any]] = []
        """The models and the optimizers."""
        self._torch, self._steps, self._ending, self._switches = torch, steps, ending, switches
        self._models: dict[int, tuple[int, Callable[..., Any]]] = {}
        """By id, each one's number and what to call."""
        self._thread = threading.get_ident()
        self._is_busy = self._has_begun = self._is_in_scaler = False
        self._update_in_backward: int | None = None

    def install(self, undo: ExitStack) -> None:
        torch = self._torch
        undo.callback(self._close)
        self.loaders.install(undo)
        _following.append(self)
        set_attribute(
            undo, torch.nn.Module, "__call__", _module_call(torch, torch.nn.Module.__call__)
        )

        def eager(method: Callable[..., Any]) -> Callable[..., Any]:
            return never_compiled(torch, lambda *args, **kwargs: method(*args, **kwargs))

        wrap(undo, torch.autograd, "backward", eager(self._backward))
        wrap(undo, torch.amp.GradScaler, "scale", eager(self._scale))
        wrap(undo, torch.amp.GradScaler, "step", eager(self._scaler_step))
        hooks = sys.modules["torch.optim.optimizer"]
        undo.callback(hooks.register_optimizer_step_pre_hook(eager(self._before_step)).remove)
        undo.callback(hooks.register_optimizer_step_post_hook(eager(self._after_step)).remove)
        STEP_LISTENERS.append(self._steps.add_mark)
        undo.callback(STEP_LISTENERS.remove, self._steps.add_mark)
        for switch in self._switches:
            switch.begin(undo)

    def _close(self) -> None:
        self._models.clear()
        _following.clear()

    def _enter(self, module: Any, original: Any) -> Callable[..., Any] | None:
        if self.loaders.is_fetching or threading.get_ident() != self._thread:
            return None
        if id(module) not in self._models:
            if next(self._torch.nn.Module.parameters(module), None) is None:
                return None
            self._begin()
            forward: Callable[..., Any] = partial(original, module)
            for switch in self._switches:
                forward = switch.around_model(module, forward)
            self._models[id(module)] = len(self._models), forward
            self.objects.append(weakref.ref(module))
        number, forward = self._models[id(module)]
        self._steps.add(Sign.CALL, number)
        self._is_busy = self.loaders.has_run_a_model = True
        return forward

    def _leave(self, module: Any, output: Any) -> None:
        if self._steps.count < WARMUP_STEPS:
            is_float = isinstance(output, self._torch.Tensor) and output.is_floating_point()
            self.gives_tensors &= is_float and self._ending.sources.is_user_code(
                sys._getframe(2).f_code
            )
            self.results.add_output(output)
        self._steps.add(Sign.RETURN, self._models[id(module)][0])

    def _on_loader(self, loader: Any, number: int) -> None:
        self._begin()
        for switch in self._switches if number == self._steps.loader else ():
            switch.on_loader(loader)

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._steps.begin()
            for switch in self._switches:
                switch.before_the_steps()

    def _backward(self, backward: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        if self._is_busy:  # As in a checkpoint's recomputation.
            backward(tensors, *args, **kwargs)
            return
        self._begin()
        if not self.uses_a_scaler:
            self.results.add_loss(tensors)
        self._steps.add_backward_pass()
        for switch in self._switches:
            backward = switch.around_backward(backward)
        self._is_busy = True
        try:
            backward(tensors, *args, **kwargs)
        finally:
            self._is_busy = False
        if (optimizer := self._update_in_backward) is not None:
            self._update_in_backward = None
            self._steps.add(Sign.UPDATE, optimizer)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        if scaler.is_enabled():
            self.uses_a_scaler = True
            self.results.add_loss(outputs)
        return original(scaler, outputs)

    def _scaler_step(
        self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """An update that the scaler skips is a step too."""
        self._before_step(optimizer)
        self._is_in_scaler = True
        try:
            result = original(scaler, optimizer, *args, **kwargs)
        finally:
            self._is_in_scaler = False
        self._after_step(optimizer)
        return result

    def _before_step(self, optimizer: Any, *_arguments: object) -> None:
        if all(each() is not optimizer for each in self.objects):
            self._begin()
            self.objects.append(weakref.ref(optimizer))
        for switch in self._switches:
            switch.before_update(optimizer)

    def _after_step(self, optimizer: Any, *_arguments: object) -> None:
        if self._is_busy:  # A hook of the backward pass steps it.
            self._update_in_backward = 0
        elif not self._is_in_scaler:
            self._steps.add(Sign.UPDATE, id(optimizer))


@cache
def _module_call(torch: Any, original: Any) -> Any:
    """Every run has the same function, since Dynamo would compile again for each new one."""
    is_compiling = torch.compiler.is_compiling

    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _following or (loop := _following[0])._is_busy:
            return original(module, *args, **kwargs)
        if (forward := loop._enter(module, original)) is None:
            return original(module, *args, **kwargs)
        try:
            output = forward(*args, **kwargs)
        finally:
            loop._is_busy = False
        loop._leave(module, output)
        return output

    hide_from_dynamo(torch, [call], with_callees=False)
    hide_from_dynamo(torch, [Loop._enter, Loop._leave])
    return call
