"""The structured arguments of events: inputs, launches, collectives, waits and processes."""

import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbprof
from nbprof.formats.xla.paths import with_path
from nbprof.model.details import Details
from nbprof.model.roles import Role
from nbprof.model.trace import DeviceInfo
from tests.support.files import load_bytes, reloaded
from tests.support.traces import document, kernel, launch, note_codes, profile_from, span, trace_of
from tests.unit.test_other_profilers import FIRST, SECOND, nsight_export

INPUTS = {
    "Input type": ["float", "TensorList", "ScalarList", "Scalar", "Scalar", ""],
    "Input Dims": [[4, 8], [[2], [3, 5]], [], [], [], []],
    "Input Strides": [[1, 4], [[1], [5, 1]], [], [], [], []],
    "Concrete Inputs": ["", "", "[2, -1]", "False", "1.e-05", ""],
    "External id": 11,
}
LAUNCH = {
    "grid": [6, 2, 1],
    "block": [128, 1, 1],
    "registers per thread": 40,
    "shared memory": 0,
    "est. achieved occupancy %": 25,
}
COLLECTIVE = {
    "Collective name": "allgather",
    "dtype": "BFloat16",
    "In msg nelems": 100,
    "Out msg nelems": 200,
    "Group size": 2,
    "Process Group Name": "3",
    "Process Group Ranks": "[4, 6]",
}
WAIT = {
    "cuda_sync_kind": "Stream Wait Event",
    "device": 0,
    "stream": 7,
    "wait_on_stream": 20,
    "wait_on_cuda_event_record_corr_id": -1,
    "wait_on_cuda_event_id": 9,
}
EVENTS = [
    span("cpu_op", "op", 10, 20, **INPUTS),
    launch(1, 12),
    kernel("k", 1, 20, 5, **LAUNCH, **COLLECTIVE, **{"external id": 11}),
    span("cuda_sync", "wait", 26, 1, 7, correlation=2, **WAIT) | {"pid": 0},
]
DEVICE = {"id": 0, "name": "G", "computeMajor": 8, "computeMinor": 0, "numSms": 108}
EXPECTED = {
    "op": {
        "external_id": 11,
        "input_types": ("float", "TensorList", "ScalarList", "Scalar", "Scalar", ""),
        "input_shapes": ((4, 8), ((2,), (3, 5)), (), (), (), ()),
        "input_strides": ((1, 4), ((1,), (5, 1)), (), (), (), ()),
        "input_values": (None, None, (2, -1), False, 0.00001, None),
    },
    "cudaLaunchKernel": {},
    "k": {
        "external_id": 11,
        "grid": (6, 2, 1),
        "block": (128, 1, 1),
        "registers_per_thread": 40,
        "shared_memory_bytes": 0,
        "occupancy_percent": 25,
        "collective": "allgather",
        "collective_type": "BFloat16",
        "elements_in": 100,
        "elements_out": 200,
        "bytes_in": 200,
        "bytes_out": 400,
        "group_size": 2,
        "group_name": "3",
        "group_ranks": (4, 6),
    },
    "wait": {
        "wait": "Stream Wait Event",
        "wait_device": 0,
        "wait_stream": "7",
        "wait_on_stream": "20",
        "wait_event_id": 9,
    },
}


def recorded(profile):
    """Each event's columns from `external_id` on that the trace recorded, less the nulls."""
    table = profile.events.set_index("name").loc[:, "external_id":].drop(columns="phase")
    return {name: row.dropna().to_dict() for name, row in table.iterrows()}


def loaded(*events):
    return load_bytes(document(events, deviceProperties=[DEVICE]))


def test_every_argument_reaches_the_table():
    profile = loaded(*EVENTS)
    assert recorded(profile) == EXPECTED
    assert profile.events.process.tolist() == [100] * 4
    assert profile.events.shapes[0] == "float[4, 8], TensorList[[2], [3, 5]]"
    assert profile.to_dict()["devices"][0]["sm_count"] == 108
    assert trace_of(profile).details[0].inputs[0].shape == (4, 8)


def test_they_survive_cutting_merging_and_saving(tmp_path):
    trace = trace_of(loaded(*EVENTS))
    job = nbprof.merge(profile_from(dataclasses.replace(trace, rank=rank)) for rank in (0, 1))
    assert recorded(reloaded(job, tmp_path / "job.nbprof")) == EXPECTED
    part = reloaded(profile_from(trace).between(9000, 15000), tmp_path / "part.nbprof")
    assert recorded(part) == {name: EXPECTED[name] for name in ("op", "k")}


def test_the_exports_events_alone_give_them_back(tmp_path):
    loaded(*EVENTS).save(path := tmp_path / "p.json")
    export = json.loads(path.read_text())
    del export["nbprof"]
    assert export["deviceProperties"] == [DEVICE]
    assert recorded(load_bytes(json.dumps(export).encode())) == EXPECTED


def test_repeated_arguments_are_stored_once():
    steps = (span("cpu_op", "op", 10 + n, 1, **INPUTS | {"External id": n}) for n in range(50))
    trace = trace_of(loaded(*steps))
    assert len(trace.details) == 1
    assert trace.events.external_id.tolist() == list(range(50))


@pytest.mark.parametrize(
    ("call", "grid"), [("hipLaunchKernel", 512), ("hipExtModuleLaunchKernel", 2)]
)
def test_a_rocm_kernel_has_its_calls_grid_in_blocks(call, grid):
    args = {"grid": [512, 1, 1], "block": [256, 1, 1], "shared memory": 64}
    profile = loaded(
        span("cuda_runtime", call, 10, 2, correlation=1, **args), kernel("k", 1, 20, 5)
    )
    expected = {"grid": (grid, 1, 1), "block": (256, 1, 1), "shared_memory_bytes": 64}
    assert recorded(profile) == {call: expected, "k": expected}


@pytest.mark.parametrize(
    "value", ['"x"', "-3", "{}", "[[1], 2]", "1e999", "9" * 30, "null", "NaN", "inf", ""]
)
@pytest.mark.parametrize(
    ("key", "column"),
    [
        ("grid", "grid"),
        ("Group size", "group_size"),
        ("est. achieved occupancy %", "occupancy_percent"),
    ],
)
def test_a_bad_value_costs_only_its_argument(value, key, column):
    events = [EVENTS[1], EVENTS[2] | {"args": EVENTS[2]["args"] | {key: "@", "bytes": "#"}}]
    profile = load_bytes(document(events).replace(b'"@"', value.encode()).replace(b'"#"', b"1e999"))
    assert recorded(profile)["k"] == {k: v for k, v in EXPECTED["k"].items() if k != column}
    assert "events-lost" not in note_codes(profile)


@given(
    st.dictionaries(
        st.sampled_from([*INPUTS, *LAUNCH, *COLLECTIVE, *WAIT, "Input dims"]),
        st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=4), st.lists),
        max_size=4,
    )
)
def test_any_arguments_leave_the_event_usable(args):
    profile = loaded(span("cpu_op", "op", 10, 1, **INPUTS | LAUNCH | COLLECTIVE | WAIT | args))
    assert list(recorded(profile)) == ["op"]


def test_paths_stay_out():
    args = {"Input type": ["str"], "Concrete Inputs": ["/home/ann/a"], "kernel_file": "/tmp/k.py"}
    profile = loaded(span("cpu_op", "op", 10, 1, **args))
    assert recorded(profile) == {"op": {"input_types": ("str",), "input_values": ("~/a",)}}


def saved_and_exported(profile, folder):
    """The trace after saving, and each event of the export by name."""
    profile.save(path := folder / "p.json")
    events = {each["name"]: each for each in json.loads(path.read_text())["traceEvents"]}
    return trace_of(reloaded(profile, folder / "p.nbprof")), events


def test_a_kernels_file_is_kept_without_its_users_name(tmp_path):
    call = span("cpu_op", "triton_poi_0", 10, 1, kernel_file="/tmp/torchinductor_ann/qa/cqa.py")
    trace, events = saved_and_exported(loaded(call), tmp_path)
    assert trace.details[0].kernel_file == "qa/cqa.py"
    assert events["triton_poi_0"]["args"] == {"kernel_file": "qa/cqa.py"}


def test_xlas_ids_are_kept(tmp_path):
    ids = {"hlo_op": "dot.3", "program_id": 7, "run_id": -(2**62) - 5}
    host = {"ph": "M", "name": "process_name", "pid": 100, "args": {"name": "/host:CPU"}}
    work = span("", "dot", 10, 1, hlo_module="jit_f", **{k: str(v) for k, v in ids.items()})
    profile = load_bytes(json.dumps({"traceEvents": [host, work]}).encode())
    trace, events = saved_and_exported(profile, tmp_path)
    assert (trace.details[0].hlo_op, trace.details[0].program_id) == ("dot.3", 7)
    assert trace.events.external_id.tolist() == [ids["run_id"]]
    assert events["dot"]["args"] == ids


def test_cuptis_overhead_records_are_kept(tmp_path):
    record = span("overhead", "Command Buffer Full", 11, 5)
    trace, events = saved_and_exported(loaded(launch(1, 10), record), tmp_path)
    assert trace.events.duration_ns[trace.events.has(Role.FULL_QUEUE)].tolist() == [5000]
    assert events["Command Buffer Full"]["cat"] == "overhead"


def test_an_index_of_details_must_exist(tmp_path):
    profile = profile_from(dataclasses.replace(trace_of(loaded(*EVENTS)), details=()))
    with pytest.raises(nbprof.Error, match="details that do not exist"):
        reloaded(profile, tmp_path / "p.nbprof")


def test_nsight_keeps_launches_and_the_streams_of_each_process():
    table = "CUPTI_ACTIVITY_KIND_KERNEL"
    sizes = [size + axis for size in ("grid", "block") for axis in "XYZ"]
    columns = [*sizes, "registersPerThread", "staticSharedMemory", "dynamicSharedMemory"]
    profile = load_bytes(
        nsight_export(
            f"INSERT INTO {table} VALUES (55, 65, 0, 7, 1, {SECOND + (FIRST << 24)}, 1)",
            *(f"ALTER TABLE {table} ADD {name} DEFAULT {n}" for n, name in enumerate(columns, 1)),
            "ALTER TABLE TARGET_INFO_GPU ADD smCount DEFAULT 82",
        )
    )
    (device,) = profile.to_dict()["devices"]
    assert (device["sm_count"], device["stream_count"]) == (82, 2)
    assert profile.events.query("kind == 'kernel'").process.tolist() == [1, 2]
    assert recorded(profile)["gemm"] == {
        "grid": (1, 2, 3),
        "block": (4, 5, 6),
        "registers_per_thread": 7,
        "shared_memory_bytes": 8 + 9,
    }


@pytest.mark.parametrize(
    ("registers", "rest"),
    [
        (22, {"registers_per_thread": 22, "shared_memory_bytes": 48, "occupancy_percent": 12.5}),
        (2191500840, {}),
    ],
)
def test_xla_kernel_details(registers, rest):
    text = (
        f"regs:{registers} static_shared:16 dynamic_shared:32 grid:8,1,1 block:64,2,1 occ_pct:12.5"
    )
    events = [
        {"ph": "M", "pid": 100, "name": "process_name", "args": {"name": "/device:GPU:0"}},
        {"ph": "M", "pid": 100, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1"}},
        span("", "k", 10, 1, kernel_details=text),
    ]
    profile = load_bytes(document(events))
    assert recorded(profile) == {"k": {"grid": (8, 1, 1), "block": (64, 2, 1), **rest}}
    assert profile.events.process.isna().all()


def test_an_xplane_describes_its_device_and_process():
    profile = nbprof.load(Path(__file__).parents[1] / "data/h200/jax-training.xplane.pb.gz")
    assert trace_of(profile).devices.info == {
        0: DeviceInfo("NVIDIA H200", (9, 0), 150109880320, 132)
    }
    assert set(profile.events.process) == {1146}
    assert (8192, 1, 1) in set(profile.events.grid)


@pytest.mark.parametrize(
    ("path", "scopes"),
    [
        ("jit(step)/jit(main)/block/transpose(jvp(attention))/dot_general", ("block", "attention")),
        ("jit(step)/while/body/mlp/add", ("mlp",)),
        ("jit(step)/add", None),
    ],
)
def test_named_scopes_are_read_from_the_path_of_an_xla_operation(path, scopes):
    assert with_path(Details(), path).scopes == scopes
