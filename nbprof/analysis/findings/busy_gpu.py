"""Where a busy GPU's time goes, by family of kernel, and what the largest responds to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod

import numpy as np

from nbprof.analysis.core.precision import in_a_convolution
from nbprof.analysis.findings.program import Program
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, is_among
from nbprof.model.events import Events
from nbprof.model.roles import Family, Precision
from nbprof.model.trace import Trace
from nbprof.units import counted

_BOUND_BY_MEMORY = (Family.ELEMENTWISE, Family.NORMS, Family.REDUCTIONS)
_KERNEL_PROFILER = "A kernel profiler, such as Nsight Compute, shows what limits them."


def computing_by_family(processes: Sequence[ProcessAnalysis]) -> list[tuple[Family, int]]:
    """Divide the window's computing, as the mean of the GPUs, the largest family first."""
    sums = Counter[Family]()
    for process in processes:
        part = process.account.take(process.account.has(Cause.COMPUTE))
        each_ns = process.window.spans.covered_within(part.start_ns, part.end_ns)
        families = _families(process)[part.work]
        for family in Family:
            own_ns = int(each_ns[families == family.value].sum())
            sums[family] += own_ns // (process.device_count * len(processes))
    return (+sums).most_common()


def _families(process: ProcessAnalysis) -> Ints:
    """Give each event's family. A product that computes a convolution counts as that."""
    family = process.events.family
    family = np.where(family == NONE, Family.OTHER.value, family)
    convolves = in_a_convolution(process.links) & is_among(family, (Family.PRODUCTS, Family.OTHER))
    return np.where(convolves, Family.CONVOLUTIONS.value, family)


def family_advice(process: ProcessAnalysis, family: Family) -> str:
    program, events = process.program, process.events
    kernels = events.take(
        events.on_device & (_families(process) == family.value) & process.in_window
    )
    if family in (Family.PRODUCTS, Family.CONVOLUTIONS):
        return _about_products(program, kernels, family.name.capitalize())
    if family is Family.ATTENTION:
        advice = "Attention grows with the square of the length, so shorten the sequences."
        may_be_hopper = program.card.capability == (9, 0) or not program.card.is_known
        newer = " On a Hopper GPU, FlashAttention-3 or cuDNN's kernel may be faster."
        return advice + newer * may_be_hopper
    if family in _BOUND_BY_MEMORY:
        can_fuse = program.can_compile and not program.is_compiled
        fusing = ", and to fusing, as `torch.compile` does" * can_fuse
        subject = "Elementwise kernels" if family is Family.ELEMENTWISE else family.name.title()
        return f"{subject} are bound by memory, so they respond to smaller types{fusing}."
    if family is Family.INDEXING:
        return "Lookups are bound by memory, so they respond to fewer or narrower rows."
    if family is Family.OPTIMIZER:
        return "An update costs the same for any batch, so it responds to larger batches."
    return _about_the_launch(process, kernels)


def _about_products(program: Program, kernels: Events, subject: str) -> str:
    def share(*precisions: Precision) -> float:
        time_ns = kernels.duration_ns
        return float(time_ns[is_among(kernels.precision, precisions)].sum() / (time_ns.sum() or 1))

    card = program.card
    if program.generates:
        return (
            "Each token reads all the weights, so smaller weights are faster, and a larger batch "
            "costs little more."
        )
    if card.is_known and not (card.has_tensor_cores or card.is_amd):
        return f"{subject} have no faster type on this GPU, so only less work helps."
    less_work = "a smaller model, smaller inputs or fewer passes"
    if share(Precision.TF32, Precision.FLOAT32) > 0.5:
        half = "bfloat16" if card.has_tf32 else "float16"
        return f"{subject} in 32 bits would be faster in {half}."
    if card.has_float8 and share(Precision.FLOAT8) < 0.5:
        return f"{subject} respond to a narrower type, such as float8, or to {less_work}."
    are_half = share(Precision.HALF, Precision.BFLOAT16) > 0.5
    return f"{subject} {'in 16 bits respond only' if are_half else 'respond'} to {less_work}."


def blocks_of_the_longest(trace: Trace, kernels: Events) -> int | None:
    details = kernels.details[kernels.duration_ns.argmax()] if len(kernels) else NONE
    launch = trace.details[details].launch if details != NONE else None
    return prod(launch.grid_in_blocks) if launch and launch.grid_in_blocks else None


def _about_the_launch(process: ProcessAnalysis, kernels: Events) -> str:
    blocks = blocks_of_the_longest(process.trace, kernels)
    processors = process.trace.devices.info_of(process.accounted_devices[0]).sm_count
    if blocks and processors and 2 * blocks < processors:
        return (
            f"The longest has {counted(blocks, 'block')} for the GPU's {processors} "
            "multiprocessors, so give it more."
        )
    return _KERNEL_PROFILER
