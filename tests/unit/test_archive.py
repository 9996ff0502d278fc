"""The .nbprof format."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import nbprof
from nbprof.formats.native.migrations import VERSION
from nbprof.formats.native.packing import pack, unpack
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.origin import Origin
from nbprof.model.roles import Family, Role
from nbprof.model.state import DeviceState, Snapshot
from nbprof.model.trace import DeviceInfo
from tests.support.files import contents, load_bytes, reloaded
from tests.support.stored_schema import stored_schema
from tests.support.traces import changed, profile_from, trace_of

DATA = Path(__file__).parents[1] / "data"
SAMPLE = DATA / f"version-{VERSION}.nbprof"


def edited(edit, member="trace.json", sample=SAMPLE):
    """The sample, after `edit` has changed one of its JSON members in place."""
    output = io.BytesIO()
    with zipfile.ZipFile(sample) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name == member:
                edit(value := json.loads(data))
                data = json.dumps(value)
            target.writestr(name, data)
    return output.getvalue()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("kind", ["", "-job"])
@pytest.mark.parametrize("suffix", [".nbprof", ".json.gz"])
def test_every_released_version_still_opens(version, kind, suffix):
    name = f"version-{version}{kind}"
    figures = nbprof.load(DATA / f"{name}{suffix}").to_dict()
    for key, then in json.loads((DATA / f"{name}.figures.json").read_text()).items():
        if isinstance(then, list):
            assert then
            pairs = zip(figures[key], then, strict=True)
            for now, row in pairs:
                # The time is the same, but "other" has since been divided into its causes.
                causes = [each.get("idle_by_cause", {}).values() for each in (now, row)]
                assert sum(causes[0]) == sum(causes[1]) or "idle_by_cause" not in row
                kept = row.keys() - {"idle_by_cause", "idle_cause"}
                assert {name: now[name] for name in kept} == {name: row[name] for name in kept}
        else:
            assert figures[key] == then


def test_the_stored_schema_changes_only_on_purpose():
    assert stored_schema() == (DATA / "stored-schema.txt").read_text(), (
        "Old files must still open. Give a new field a default; for any other change raise VERSION "
        "and convert on load. Then run: python -m scripts.format_sample"
    )


@pytest.mark.parametrize("name", ["p.nbprof", "p.json", "P.JSON.GZ"])
def test_everything_survives_saving(tmp_path, name):
    device = DeviceState(power_watts=1.5, context_created_by=Origin(3, ""), unavailable={"a": "é"})
    trace = changed(
        trace_of(nbprof.load(SAMPLE)),
        state_after=Snapshot(driver="loaded", fork_safe=True, devices=(device,)),
        info={0: DeviceInfo("A", (9, 0), 2**35)},
        rank=2,
    )
    assert contents(reloaded(profile_from(trace), tmp_path / name)) == contents(trace)


@given(
    st.sampled_from(["?", "i1", "i2", "i4", "i8", "f4", "f8"]).flatmap(
        lambda dtype: arrays(dtype, st.integers(0, 300))
    ),
    st.booleans(),
)
def test_packing_is_lossless(column, ordered):
    column = np.sort(column) if ordered else column
    assert contents(unpack(*pack(column))) == contents(column)


def test_a_newer_file_says_so():
    with pytest.raises(nbprof.Error, match="newer nbprof"):
        load_bytes(edited(lambda marker: marker.update(version=VERSION + 1), "nbprof.json"))


def test_absent_fields_take_defaults_and_unknown_ones_are_ignored():
    def edit(manifest):
        trace = manifest["recording"]["processes"][0]["trace"]
        del trace["notes"], trace["events"]["shapes"]
        trace["from_the_future"] = 1

    trace = trace_of(load_bytes(edited(edit)))
    assert trace.notes == ()
    assert set(trace.events.shapes) == {-1}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda trace: trace.update(wall_ns="long"), "wall_ns"),
        (lambda trace: trace.update(wall_ns=2**64), "too large"),
        (lambda trace: trace.pop("lanes"), "lanes"),
        (lambda trace: trace["events"].update(lane=trace["traced"].pop("end_ns")), "length"),
    ],
)
def test_a_damaged_manifest_names_its_fault(edit, cause):
    with pytest.raises(nbprof.Error, match=f"damaged.*{cause}"):
        load_bytes(edited(lambda manifest: edit(manifest["recording"]["processes"][0]["trace"])))


def test_a_lone_surrogate_is_replaced():
    def edit(manifest):
        manifest["recording"]["processes"][0]["trace"]["error"] = "a\ud800"

    assert trace_of(load_bytes(edited(edit))).error == "a?"


def test_labels_are_stored_by_name():
    def rename(manifest):
        names = {"UPDATE": "FUSIBLE", "LAUNCH": "OF_A_NEWER_NBPROF"}
        manifest["labels"]["role"] = [names.get(name, name) for name in manifest["labels"]["role"]]

    events = trace_of(load_bytes(edited(rename))).events
    assert events.role[events.is_a(Kind.RUNTIME)].tolist() == [NONE] * 3
    assert events.family[events.is_a(Kind.KERNEL)].tolist() == [Family.PRODUCTS] * 3
    assert events.has(Role.FUSIBLE).sum() == 3


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_is_labelled(version):
    trace = trace_of(load_bytes((SAMPLE.parent / f"version-{version}.nbprof").read_bytes()))
    assert trace.events.has(Role.UPDATE).any()
    assert trace.events.has(Role.LAUNCH).sum() == len(trace.events.rows(Kind.KERNEL)) > 0
    assert trace.provenance.framework == "PyTorch"


def test_kinds_are_stored_by_name():
    def swap(manifest):
        names = {"KERNEL": "MEMSET", "MEMSET": "KERNEL"}
        manifest["kinds"] = [[n, names.get(name, name)] for n, name in manifest["kinds"]]

    assert len(trace_of(load_bytes(edited(swap))).events.rows(Kind.MEMSET)) == 3


@given(st.data())
def test_an_inconsistent_manifest_is_refused_or_usable(data):
    def edit(value):
        key = "recording"
        while value[key] and isinstance(value[key], dict | list):
            value = value[key]
            key = data.draw(
                st.sampled_from(list(value if type(value) is dict else range(len(value))))
            )
            if data.draw(st.integers(0, 3)) == 3:
                break
        value[key] = data.draw(st.sampled_from([None, -1, 0, 5, 2**63, 1.5, "x", [], [[]], {}]))

    try:
        profile = load_bytes(edited(edit))
    except nbprof.Error as error:
        assert "damaged" in str(error)  # noqa: PT017
    else:
        assert str(profile) and profile._repr_html_() and len(profile.events)  # noqa: PT018


@given(st.data())
def test_a_damaged_file_is_refused_or_unchanged(data):
    damaged = bytearray(SAMPLE.read_bytes())
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        profile = load_bytes(damaged)
    except nbprof.Error:
        return
    assert contents(profile) == contents(nbprof.load(SAMPLE))


def test_a_cut_file_is_refused():
    with pytest.raises(nbprof.Error, match="cut off"):
        load_bytes(SAMPLE.read_bytes()[:-100])


def test_version_2_keeps_the_steps_that_its_updates_ended():
    def edit(manifest):
        marks = [{"time_ns": time_ns} for time_ns in (300_000, 500_000, 900_000)]
        manifest["recording"]["processes"][0]["trace"] |= {"step_marks": [], "update_marks": marks}

    steps = load_bytes(edited(edit, sample=DATA / "version-2.nbprof")).to_dict()["steps"]
    assert [step["start_ns"] + step["wall_ns"] for step in steps] == [300_000, 500_000, 900_000]


def test_version_1_keeps_its_devices_and_step_marks():
    def edit(manifest):
        manifest["trace"] |= {
            "device_capabilities": [[0, [9, 0]]],
            "device_memory_bytes": [[1, 5]],
            "step_marks_ns": [10, 20],
        }

    trace = trace_of(load_bytes(edited(edit, sample=DATA / "version-1.nbprof")))
    assert trace.devices.info == {
        0: DeviceInfo("Constructed GPU", (9, 0)),
        1: DeviceInfo(None, None, 5),
    }
    assert [mark.time_ns for mark in trace.step_marks] == [10, 20]
