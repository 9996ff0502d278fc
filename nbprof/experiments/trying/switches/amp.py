"""`--amp`: autocast around each model's call.

Around the whole cell, autocast would keep its first copy of the weights, and stop the learning.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.fixes import autocast, settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program, lines_at
from nbprof.capture.backends.pytorch.private import hide_from_dynamo
from nbprof.experiments.trying import private
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import Call, Switch

_PRODUCTS = aten("mm addmm bmm baddbmm _convolution _cudnn_rnn mkldnn_rnn_layer")
_LOSS_SCALE = 1024.0
"""Stands in for a GradScaler. A power of two changes no digit, and this one seldom overflows."""


class Amp(Switch):
    why_no_effect = "No product or convolution ran in 16 bits."

    def obstacle(self) -> Obstacle | None:
        program = self.process.program
        if program.device == "cuda" and not (program.card.has_tensor_cores or program.card.is_amd):
            return Obstacle("no_effect", f"The {program.card.name} has no tensor cores.")
        return None

    def is_on(self, run: Run) -> bool:
        trace = run.process.trace
        inputs = set(trace.events.shapes[operators_named(trace, _PRODUCTS)].tolist())
        texts = (trace.strings[each] for each in inputs if each >= 0)
        return any("BFloat16" in text or "Half" in text for text in texts)

    def change(self, program: Program) -> Change:
        if program.library in ("Transformers", "Lightning"):
            return settings.mixed_precision(program, program.line_of_the_model)
        fix = autocast.around(program, program.lines_of_models, self.baseline.gives_tensors)
        if fix and self._scales_the_loss():
            process = self.process
            updates_ns = process.events.start_ns[process.host.updating].tolist()
            scaling = autocast.with_a_scaler(
                program, lines_at(process.trace, process.host, updates_ns)
            )
            fix = scaling and (*scaling, *(edit for edit in fix if edit not in scaling))
        return Change(autocast.in_words(program), fix)

    def begin(self, undo: ExitStack) -> None:
        self._weights: dict[int, Any] = {}
        self._is_scaling = self._scales_the_loss()
        undo.callback(self._weights.clear)

    def around_model(self, model: Any, forward: Call) -> Call:
        torch, program = self.torch, self.process.program
        device, dtype = program.device, getattr(torch, autocast.type_for(program))
        self._weights |= {id(each): each for each in model.parameters()}

        def in_float32(tensor: Any) -> Any:
            return tensor.float() if tensor.dtype is dtype else tensor

        def call(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device, dtype):
                output = forward(*args, **kwargs)
            return private.with_tensors_changed(torch, in_float32, output)

        hide_from_dynamo(torch, [call], with_callees=False)
        return call

    def around_backward(self, backward: Call) -> Call:
        def scaled(losses: Any, *args: Any, **kwargs: Any) -> None:
            self._multiply_gradients(_LOSS_SCALE)
            backward(private.with_tensors_changed(self.torch, _scaled, losses), *args, **kwargs)
            self._multiply_gradients(1 / _LOSS_SCALE)

        return scaled if self._is_scaling else backward

    def before_update(self, optimizer: Any) -> None:
        if self._is_scaling:
            groups = optimizer.param_groups
            self._weights |= {id(each): each for group in groups for each in group["params"]}
            if groups[0]["params"][0].is_cuda and not groups[0].get("fused"):
                self.torch.cuda.synchronize()  # As a real scaler does, to look for overflows.

    def _scales_the_loss(self) -> bool:
        is_float16 = autocast.type_for(self.process.program) == "float16"
        return is_float16 and self.baseline.trains and not self.baseline.uses_a_scaler

    def _multiply_gradients(self, factor: float) -> None:
        gradients = [each.grad for each in self._weights.values() if each.grad is not None]
        private.multiply_all(self.torch, gradients, factor)


def _scaled(loss: Any) -> Any:
    return loss * _LOSS_SCALE
