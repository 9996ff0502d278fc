"""The parts of placing compiled code that only a GPU could try for real."""

from types import SimpleNamespace

import pytest

import nbprof
from nbprof.formats.building.alignment import aligned
from nbprof.formats.xla.hlo import Frame, Instruction
from nbprof.formats.xla.placing import with_compiled_calls
from nbprof.model.origin import SourceLine
from nbprof.source.kernel_names import short_kernel_name
from tests.support.traces import profile_from, trace_of
from tests.unit.test_h200 import FOLDER


@pytest.mark.parametrize(
    ("calls", "kernels", "owners"),
    [
        (["a", None, "b"], ["a", "gemm", "b"], [0, 1, 2]),
        (["a", None, "b"], ["a", "gemm", "split_k", "b"], [0, 1, 1, 2]),
        ([None, None, "a"], ["gemm", "gemm", "a"], [0, 1, 2]),
        ([None, None, "a"], ["gemm", "gemm", "split_k", "a"], [None, None, None, 2]),
        (["a", "b"], ["a", "copy", "b"], [0, None, 1]),
        (["a", "b"], ["b", "a"], None),
        (["a", "b"], ["a"], None),
    ],
)
def test_alignment(calls, kernels, owners):
    assert aligned(calls, kernels) == owners


@pytest.mark.parametrize("matches", [True, False])
def test_a_command_buffers_kernels_follow_the_schedule_or_are_left_alone(matches):
    """The kernels are an H200's. The schedule is made up from their first run."""
    profile = nbprof.load(FOLDER / "jax-training.xplane.pb.gz")
    trace, names = trace_of(profile), profile.events.query("kind == 'kernel'").name.tolist()
    count = len(names) // 10
    schedule = [
        Instruction(name, "fusion" if "fusion" in name else "custom-call", "jit(train)/x", line, ())
        for line, name in enumerate(names[:count], 1)
    ]
    if not matches:
        schedule.append(schedule[0]._replace(name="another_fusion", opcode="fusion"))
    module = SimpleNamespace(
        function="train",
        id=next(each.program_id for each in trace.details if each.function == "train"),
        instructions={f"{n}": each for n, each in enumerate(schedule)},
        schedule=lambda: schedule,
        body_of=lambda _: [],
        stack_of=lambda each: [Frame("a.py", each.frame, "train")],
    )

    def line_of(frame, _may_be_stale):
        return SourceLine(frame.file, frame.line, "", frame.function)

    placed = profile_from(with_compiled_calls(trace, [module], line_of, "0.11.0"))
    lines = placed.events.query("kind == 'kernel'").line
    if matches:
        assert lines.tolist() == [*range(1, count + 1)] * 10
    else:
        assert lines.isna().all()
        assert "100% could not be placed" in " ".join(placed.to_dict()["notes"])


def test_a_numba_kernel_loses_its_tags():
    assert short_kernel_name("__main__::twice[abi:v1][abi:cw51cXTL](Array<float, 1>)") == "twice"
