"""The limits of known GPUs: dense rates, with 16-bit products accumulated in float32.

No figure is from a vendor's own sheet. Each row names the public lists that give it, and a figure
on which they disagree, or that only one hedged report gives, is left out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nbprof.model.trace import PeakRates

PRECISIONS = ("float32", "TF32", "16-bit", "fp8")
_SOURCES = {
    "C": "elchapuzasinformatico.com",
    "D": "astroC86/gpu-datasheet",
    "G": "lamonoai/gpumap",
    "K": "karpathy/llm.c",
    "L": "Lightning",
    "M": "stas00/ml-engineering",
    "N": "nicejunjie.github.io",
    "P": "PyTorch Inductor",
    "S": "sysrqmts.com",
    "T": "torchtitan",
}
# Whole names, since "L4" is part of "L40S". TFLOP/s for each precision, then GB/s.
_ROWS = {
    "Tesla T4": (8.1, None, 65, None, 320, "LS"),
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
    "NVIDIA GeForce RTX 3060": (12.7, 12.7, 25.5, None, 360, "KG"),
    "NVIDIA GeForce RTX 3090": (35.6, 35.6, 71, None, 936, "KLN"),
    "NVIDIA GeForce RTX 4090": (82.6, 82.6, 165.2, 330, 1008, "KG"),
    "NVIDIA GeForce RTX 5090": (105, 105, 210, 419, 1792, "G"),
    "AMD Instinct MI300X": (163.4, 654, 1307, 2615, 5300, "PM"),
}
_BY_NAME = {name: row for names, row in _ROWS.items() for name in names.split("|")}


@dataclass(frozen=True)
class Roof:
    flops_per_second: Mapping[str | None, float | None]
    """By precision. The key None stands for every other type."""
    bytes_per_second: float | None
    source: str | None


def roof_of(name: str | None, given: PeakRates | None) -> Roof:
    """Look up a device's limits. Any figure that the user has `given` replaces the table's."""
    flops: dict[str | None, float | None] = {}
    bandwidth, sources = None, []
    if row := _BY_NAME.get(name or ""):
        *tera, giga, letters = row
        flops = {p: rate * 1e12 for p, rate in zip(PRECISIONS, tera, strict=True) if rate}
        bandwidth = giga and giga * 1e9
        sources.append(f"{name}, as listed by {', '.join(_SOURCES[each] for each in letters)}")
    if given:
        if given.flops_per_second:
            flops = dict.fromkeys((*PRECISIONS, None), given.flops_per_second)
        bandwidth = given.bytes_per_second or bandwidth
        is_whole = given.flops_per_second and given.bytes_per_second
        sources = ["with_peak()", *([] if is_whole else sources)]
    return Roof(flops, bandwidth, " and ".join(sources) or None)
