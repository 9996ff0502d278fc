"""Rates against the roof, collectives, and names that tell kernels apart."""

import re

import pytest

import nbprof
from nbprof.analysis.efficiency.peaks import roof_of
from nbprof.model.trace import DeviceInfo
from nbprof.source.kernel_names import short_kernel_name, short_kernel_names
from tests.support.files import reloaded
from tests.support.reports import details
from tests.support.traces import Job
from tests.unit.test_rules import loop, rules

A100 = {0: DeviceInfo("NVIDIA A100-SXM4-40GB", (8, 0), sm_count=108)}
HALF = "c10::Half"


def products(
    us,
    rows=4096,
    inner=4096,
    columns=4096,
    type=HALF,
    name="gemm",
    info=A100,
    strides=None,
    **launch,
):
    inputs = {"Input type": [type] * 2, "Input Dims": [[rows, inner], [inner, columns]]}
    inputs |= {"Input Strides": strides} if strides else {}

    def step(job, _):
        with job.inside("aten::mm", **inputs):
            job.queue(name, us, **launch)

    return loop(step, info=info, tf32_allowed=True)


def efficiency(profile):
    return profile.to_dict()["efficiency"]


@pytest.mark.parametrize(
    ("type", "name", "tera"),
    [("float", "ampere_sgemm", 19.5), ("float", "xmma_gemm_tf32f32", 156), (HALF, "gemm", 312)],
)
def test_the_roof_is_that_of_the_type_that_ran(type, name, tera):
    figures = efficiency(products(10_000, type=type, name=name))
    assert figures["peak_share"] == pytest.approx(2 * 4096**3 / 0.01 / (tera * 1e12))
    assert (figures["bound"], figures["covered_share"]) == ("compute", 1)


def test_a_thin_product_is_judged_against_memory():
    profile = products(25, rows=1)
    assert efficiency(profile)["bound"] == "memory"
    assert efficiency(profile)["peak_share"] == pytest.approx(0.86, abs=0.01)
    assert "mostly set by memory bandwidth" in details(profile)
    assert "low-efficiency" not in rules(profile)


@pytest.mark.parametrize("name", ["NVIDIA A100", "NVIDIA A10G", None])
def test_an_unknown_card_has_rates_but_no_share_until_it_is_given_a_peak(name, tmp_path):
    profile = products(1000, info={0: DeviceInfo(name)})
    assert (efficiency(profile)["peak_share"], efficiency(profile)["peak_source"]) == (None, None)
    rate = efficiency(profile)["flops_per_second"]
    judged = profile.with_peak(flops_per_second=2 * rate, bytes_per_second=1e12)
    assert efficiency(judged)["peak_share"] == pytest.approx(0.5)
    assert efficiency(reloaded(judged, tmp_path / "p.nbprof")) == efficiency(judged)
    with pytest.raises(nbprof.Error, match="positive"):
        profile.with_peak(flops_per_second=0)


@pytest.mark.parametrize(("rows", "us", "share"), [(1, 43, None), (4096, 2199, 0.5)])
def test_with_no_bandwidth_only_what_arithmetic_must_bound_has_a_share(rows, us, share):
    profile = products(us, rows, info={}).with_peak(flops_per_second=125e12)
    assert efficiency(profile)["peak_share"] == pytest.approx(share, abs=0.001)
    assert ("of the GPU's limit" in details(profile)) == (share is not None)


@pytest.mark.parametrize("name", ["Tesla V100-SXM2-16GB", "Tesla V100-PCIE-16GB"])
def test_decoding_on_a_v100_is_judged_against_its_bandwidth(name):
    profile = products(43, rows=1, info={0: DeviceInfo(name)})
    assert efficiency(profile)["peak_share"] == pytest.approx(0.87, abs=0.01)


def test_what_has_no_formula_is_null_and_lowers_the_coverage():
    inputs = {"Input type": [HALF] * 2, "Input Dims": [[64, 64]] * 2}
    profile = loop(lambda job, _: [job.run(500, name, **inputs) for name in ("aten::mm", "my::op")])
    assert efficiency(profile)["covered_share"] == 0.5
    assert profile.operators.set_index("name").flops.isna().to_dict() == {
        "aten::mm": False,
        "my::op": True,
    }


def test_without_shapes_a_busy_gpu_is_told_how_to_record_them():
    profile = loop(lambda job, _: job.run(1000), options=())
    assert efficiency(profile) is None
    assert "--shapes" in details(profile)


def test_a_range_has_its_share_of_the_work():
    profile = products(1000)
    middle_ns = profile.to_dict()["wall_ns"] // 2 + 300_000
    halves = [efficiency(profile.between(*span)) for span in ((0, middle_ns), (middle_ns, 1e12))]
    assert sum(half["flops"] for half in halves) == pytest.approx(efficiency(profile)["flops"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"columns": 4095}, "4,095 is not a multiple of 8"),
        ({"grid": [4, 4, 1], "block": [128, 1, 1]}, "16 blocks for the GPU's 108"),
        ({"rows": 4095, "strides": [[1, 4095], [4096, 1]]}, "4,095 is not a multiple of 8"),
        ({"rows": 4095, "strides": [[4096, 1], [4096, 1]]}, "in 16-bit)."),
        ({"columns": 1500, "type": "float", "name": "gemm_tf32"}, "in TF32)."),
        ({"columns": 1502, "type": "float", "name": "gemm_tf32"}, "not a multiple of 4"),
        ({"grid": [8, 12, 1], "block": [128, 1, 1]}, "in 16-bit)."),
        ({}, "(27.5 TFLOP/s in 16-bit)."),
    ],
)
def test_low_efficiency_gives_the_reason_that_the_trace_shows(settings, reason):
    (finding,) = products(5000, **settings).findings
    assert finding.rule == "low-efficiency"
    assert reason in finding.message


@pytest.mark.parametrize(
    ("before", "after", "groups", "blamed"),
    [(3, 64, 1, None), (100, 100, 100, None), (100, 64, 1, 100), (3, 100, 1, 100)],
)
def test_an_images_channels_and_depthwise_ones_need_no_padding(before, after, groups, blamed):
    settings = ["[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", str(groups)]
    inputs = {
        "Input type": [HALF, HALF, ""] + ["Scalar"] * 6,
        "Input Dims": [[8, before, 64, 64], [after, before // groups, 3, 3]] + [[]] * 7,
        "Concrete Inputs": ["", "", "", *settings],
    }
    profile = loop(lambda job, _: job.run(5000, "aten::convolution", **inputs), info=A100)
    (finding,) = profile.findings
    assert re.findall(r"its size of (\d+)", finding.message) == ([str(blamed)] if blamed else [])


@pytest.mark.parametrize(("share", "expected"), [(0.29, ["low-efficiency"]), (0.31, [])])
def test_the_share_of_the_roof_that_is_low(share, expected):
    assert rules(products(2 * 4096**3 / 312e6 / share)) == expected


@pytest.mark.parametrize(
    ("shapes", "us", "fires"), [(1, 950, False), (1, 1050, True), (8, 190, False), (8, 210, True)]
)
def test_slow_shapes_must_be_costly_alone_and_together(shapes, us, fires):
    def step(job, _):
        job.run(10_000 - shapes * us)
        for index in range(1, shapes + 1):
            job.run(
                us, "aten::mm", **{"Input type": [HALF] * 2, "Input Dims": [[8 * index, 8], [8, 8]]}
            )

    assert ("low-efficiency" in rules(loop(step, info=A100))) == fires


def test_the_roofline_has_a_point_for_each_shape_and_the_roof_that_applies():
    figure = products(1000).plot.roofline()
    points, roof = figure.data
    assert {tick.strip("0.,") for tick in figure.layout.xaxis.ticktext} <= {"1", "2", "5"}
    assert len(points.x) == 1
    assert roof.name == "16-bit roof"
    assert max(roof.y) == 312
    (hint,) = loop(lambda job, _: job.run(9), options=()).plot.roofline().layout.annotations
    assert "--shapes" in hint.text
    (hint,) = loop(lambda job, _: job.run(9)).plot.roofline().layout.annotations
    assert "record_shapes=True" in hint.text


def all_reduces(*times_us, compute_us=100, elements=1 << 20, name="allreduce"):
    job = Job()
    told = {"Collective name": name, "dtype": "Float", "Group size": 4}
    told |= {"In msg nelems": elements, "Out msg nelems": elements}
    for us in times_us:
        job.queue("ncclDevKernel_Generic", us, **told)
    job.run(compute_us)
    return job.profile()


def test_the_table_of_collectives():
    assert all_reduces(100, 300).to_dict()["collectives"] == [
        {
            "name": "all_reduce",
            "count": 2,
            "bytes": 8 << 20,
            "total_ns": 400_000,
            "max_ns": 300_000,
            "exposed_ns": 400_000,
            "bus_bytes_per_second": pytest.approx((8 << 20) * 1.5 / 400e-6),
        }
    ]


@pytest.mark.parametrize(
    ("silent", "found", "said"),
    [
        (
            all_reduces(*[200] * 9, 1900),
            all_reduces(*[200] * 9, 2100),
            "One all_reduce of 4.00 MiB",
        ),
        (all_reduces(1200, 1200), all_reduces(1300, 1300), "bus bandwidth of 4.84 GB/s"),
        (all_reduces(1300, compute_us=12_500), all_reduces(1300, compute_us=11_000), "bandwidth"),
        (all_reduces(1300, elements=170_000), all_reduces(1300, elements=180_000), "bandwidth"),
    ],
)
def test_slow_collective(silent, found, said):
    assert "slow-collective" not in rules(silent)
    assert said in next(each.message for each in found.findings if each.rule == "slow-collective")


@pytest.mark.parametrize("name", ["gather", "scatter", "reduce_scatter", "all_gather"])
def test_a_rank_does_not_send_its_own_part(name):
    (row,) = all_reduces(100, name=name).to_dict()["collectives"]
    assert (row["name"], row["bus_bytes_per_second"]) == (name, pytest.approx((3 << 20) / 100e-6))


@pytest.mark.parametrize(("us", "is_faulty"), [(1570, False), (3500, True)])
def test_a_bandwidth_that_pcie_explains_is_not_called_a_fault(us, is_faulty):
    (finding,) = (f for f in all_reduces(us, us).findings if f.rule == "slow-collective")
    assert ("far below" in finding.advice) == is_faulty
    assert ("PCIe" in finding.advice) != is_faulty


def test_a_return_type_is_not_a_kernels_name():
    name = "std::enable_if<(8>0)&&T<Half>::ok, void>::type lib::rms_norm<c10::Half, 8>(int)"
    assert short_kernel_name(name) == "rms_norm"


@pytest.mark.parametrize(
    "names",
    [
        [
            f"void cutlass::device_kernel<grouped_gemm<Shape<{a}, {b}>>>(P)"
            for a, b in ((64, 128), (128, 64), (128, 128))
        ],
        ["triton_poi_fused_" + "add_" * 30 + str(number) for number in range(3)],
        ["void k<int*>()", "void k<int&>()"],
    ],
)
def test_kernels_get_names_that_can_be_told_apart(names):
    short = short_kernel_names({name: name for name in names}).values()
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 64


@pytest.mark.parametrize(("us", "reason"), [(200, "bound by memory"), (5000, "than any GPU's own")])
def test_a_product_of_one_row_is_judged_by_the_memory_that_it_moves(us, reason):
    assert reason in products(us, rows=1).findings[0].message


def test_a_card_that_is_not_listed_gets_a_roof_from_its_clocks():
    """A T4's properties, whose published rates are 8.1 TFLOP/s and 320 GB/s."""
    clocks = {"clock_khz": 1_590_000, "memory_clock_khz": 5_001_000, "memory_bus_bits": 256}
    roof = roof_of(DeviceInfo(name="New", capability=(7, 5), sm_count=40, **clocks), None)
    assert roof.flops_per_second["float32"] == pytest.approx(8.1e12, rel=0.01)
    assert roof.bytes_per_second == pytest.approx(320e9, rel=0.01)
