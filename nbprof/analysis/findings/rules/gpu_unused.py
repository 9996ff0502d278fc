"""A model runs on the CPU of a machine that has a GPU."""

from dataclasses import dataclass, replace
from typing import Self

from nbprof.analysis.core.names import aten, operators_named
from nbprof.analysis.findings.cost import Cost, cost_of
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.intervals import Intervals

_LEAST_SHARE = 0.2
_SHORTEST_NS = 100_000_000
_HEAVY = aten("mm addmm bmm convolution conv1d conv2d conv3d scaled_dot_product_attention lstm")
_IN_A_LIBRARY = {
    "Transformers": {"use_cpu": "False"},
    "Lightning": {"accelerator": '"gpu"'},
    "pipeline": {"device": "0"},
}


@dataclass(frozen=True)
class GpuUnused(Rule):
    name, label, tier = "gpu-unused", "operators", Tier.MISTAKE
    needs_idle_time = is_about_time = False

    gpu: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, program = process.trace, process.program
        state = trace.devices.state_after
        visible = [each for each in state.devices if each.cuda_index is not None] if state else []
        names = [each.name for each in (visible if trace.is_live else trace.devices.info.values())]
        has_work = process.devices or process.coverage.launches or trace.gaps.unread_device
        if not names or has_work or (program.main_model and not program.main_model.is_on_cpu):
            return None
        cost = _cost_of_operators(process) if process.is_captured else _cost_of_lines(process)
        return cls(cost, names[0] or "GPU") if cost else None

    def describe(self, program: Program) -> Wording:
        model, fix = program.main_model, Fix()
        variable = model.variable if model and model.variable else "model"
        advice = f'Move the model and each input to it, as with `{variable}.to("cuda")`.'
        if program.facts.is_gpu_build is False:
            advice = "This build of PyTorch cannot use it. Install one for CUDA, and restart."
        elif program.library in _IN_A_LIBRARY:
            change = settings.of_the_library(
                program, self.cost.line, _IN_A_LIBRARY[program.library]
            )
            advice, fix = change.sentence, change.fix
        return Wording(
            "The GPU is not used",
            f"The model ran on the CPU, though the machine has a {self.gpu}.",
            advice,
            fix,
            brief=f"in operators, while the {self.gpu} was unused",
        )


def _cost_of_operators(process: ProcessAnalysis) -> Cost | None:
    heavy = Intervals.of(process.events, operators_named(process.trace, _HEAVY))
    computing = process.account.has(Cause.COMPUTE)
    layers = cost_of(process, computing, within=heavy)
    if not layers.reaches(_LEAST_SHARE) or heavy.total_ns < _SHORTEST_NS:
        return None
    cost, line = cost_of(process, computing), process.program.line_of_the_model
    return replace(cost, line=line, ns_by_line={}) if line else cost


def _cost_of_lines(process: ProcessAnalysis) -> Cost | None:
    """Nothing is traced until the code initialises CUDA, so only the lines were timed."""
    line = process.program.line_of_the_model
    rows = (row for row in process.lines if line and (row.file, row.line) == (line.file, line.line))
    time_ns = sum(row.cpu_ns for row in rows)
    is_much = time_ns >= max(_SHORTEST_NS, _LEAST_SHARE * process.trace.wall_ns)
    return Cost(line=line) if is_much else None
