"""The limits of known GPUs: dense rates, with 16-bit products accumulated in float32.

No figure is from a vendor's own sheet. Each row names the public lists that give it, and a figure
on which they disagree, or that only one hedged report gives, is left out or marked as an estimate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nbprof.model.trace import DeviceInfo, PeakRates

PRECISIONS = ("float32", "TF32", "16-bit", "fp8")
_SOURCES = {
    "C": "elchapuzasinformatico.com",
    "D": "astroC86/gpu-datasheet",
    "E": "nbprof, as an estimate",
    "G": "lamonoai/gpumap",
    "K": "karpathy/llm.c",
    "L": "Lightning",
    "M": "stas00/ml-engineering",
    "N": "nicejunjie.github.io",
    "P": "PyTorch Inductor",
    "R": "cputronic.com",
    "S": "sysrqmts.com",
    "T": "torchtitan",
    "U": "tech4gamers.com",
}
# Whole names, since "L4" is part of "L40S". TFLOP/s for each precision, then GB/s.
_ROWS = {
    "Tesla T4": (8.1, None, 65, None, 320, "LS"),
    "Tesla P100-PCIE-16GB": (9.3, None, 18.7, None, 732, "RU"),
    "Tesla V100-SXM2-16GB|Tesla V100-SXM2-32GB": (15.7, None, 125, None, 900, "LKC"),
    "Tesla V100-PCIE-16GB|Tesla V100-PCIE-32GB": (14, None, 112, None, 897, "LS"),
    "NVIDIA A10": (31.2, 62.5, 125, None, 600, "GD"),
    "NVIDIA RTX A6000": (38.7, 77.4, 154.8, None, 768, "GT"),
    "NVIDIA A100-PCIE-40GB|NVIDIA A100-SXM4-40GB": (19.5, 156, 312, None, 1555, "GD"),
    "NVIDIA A100 80GB PCIe": (19.5, 156, 312, None, 1935, "GM"),
    "NVIDIA A100-SXM4-80GB": (19.5, 156, 312, None, 2039, "PM"),
    "NVIDIA L4": (30.3, 60, 121, 242, 300, "GL"),
    "NVIDIA L40S": (91.6, 183, 362, 733, 864, "MGT"),
    "NVIDIA H100 PCIe": (51, 378, 756, 1513, 2000, "MLK"),
    "NVIDIA H100 80GB HBM3": (67, 495, 989, 1979, 3350, "MPL"),
    "NVIDIA H100 NVL": (None, None, 835, None, 3900, "TG"),
    "NVIDIA H200": (67, 495, 989, 1979, 4800, "MG"),
    "NVIDIA H800": (None, None, 989, 1979, 3350, "D"),
    "NVIDIA B200": (None, 1125, 2250, 4500, 8000, "MT"),
    # Lists give it 468 to 504 TFLOP/s in 16 bits. These are for 188 multiprocessors at 2.5 GHz.
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": (120, 240, 480, 960, 1597, "E"),
    "NVIDIA GeForce RTX 3060": (12.7, 12.7, 25.5, None, 360, "KG"),
    "NVIDIA GeForce RTX 3090": (35.6, 35.6, 71, None, 936, "KLN"),
    "NVIDIA GeForce RTX 4090": (82.6, 82.6, 165.2, 330, 1008, "KG"),
    "NVIDIA GeForce RTX 5090": (105, 105, 210, 419, 1792, "G"),
    "AMD Instinct MI300X": (163.4, 654, 1307, 2615, 5300, "PM"),
}
_WITH_64_CORES = ((6, 0), (7, 0), (7, 2), (7, 5), (8, 0))
"""For each multiprocessor. Other compute capabilities from 5.0 on have 128."""
_BY_NAME = {name: row for names, row in _ROWS.items() for name in names.split("|")}


@dataclass(frozen=True)
class Roof:
    flops_per_second: Mapping[str | None, float | None]
    """By precision. The key None stands for every other type."""
    bytes_per_second: float | None
    source: str | None


def roof_of(device: DeviceInfo, given: PeakRates | None) -> Roof:
    """Look up a device's limits, or derive them. Any that the user has `given` replace those."""
    flops: dict[str | None, float | None] = {}
    bandwidth, sources = None, []
    if row := _BY_NAME.get(device.name or ""):
        *tera, giga, letters = row
        flops = {p: rate * 1e12 for p, rate in zip(PRECISIONS, tera, strict=True) if rate}
        bandwidth = giga * 1e9
        listed = ", ".join(_SOURCES[each] for each in letters)
        sources.append(f"{device.name}, as listed by {listed}")
    float32, derived_bandwidth = _derived(device)
    if (float32 and "float32" not in flops) or (derived_bandwidth and not bandwidth):
        flops, bandwidth = {"float32": float32, **flops}, bandwidth or derived_bandwidth
        sources.append("the card's own clocks")
    if given:
        if given.flops_per_second:
            flops = dict.fromkeys((*PRECISIONS, None), given.flops_per_second)
        bandwidth = given.bytes_per_second or bandwidth
        is_whole = given.flops_per_second and given.bytes_per_second
        sources = ["with_peak()", *([] if is_whole else sources)]
    return Roof(flops, bandwidth, " and ".join(sources) or None)


def _derived(device: DeviceInfo) -> tuple[float | None, float | None]:
    """Work out an NVIDIA card's float32 rate and bandwidth. Each cycle does two of either."""
    if device.capability is None or "AMD" in (device.name or ""):
        return None, None
    cores = 64 if device.capability in _WITH_64_CORES else 128
    flops = 2 * cores * (device.sm_count or 0) * (device.clock_khz or 0) * 1e3
    bandwidth = 2 * (device.memory_clock_khz or 0) * 1e3 * (device.memory_bus_bits or 0) / 8
    return flops or None, bandwidth or None
