"""The colours of reports and charts.

They come from the palettes of Okabe and Ito and of Tol, which stay distinct with colour blindness.
"""

GPU_COLOUR = "#3d9bd9"
HOST_COLOUR = "#e69f00"
SERIES_COLOURS = ("#3d9bd9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#0072b2", "#7b5fc9")

CAUSE_COLOURS = {
    "compute": GPU_COLOUR,
    "communication": "#332288",
    "copy": "#88ccee",
    "dataloader": "#d55e00",
    "sync": "#cc79a7",
    "compile": "#7b5fc9",
    "allocation": "#8c6d31",
    "gc": "#009e73",
    "launch": "#e69f00",
    "python": "#e0d24a",
    "cpu_operator": "#999933",
    "host_copy": "#44aa99",
    "cold_start": "#882255",
    "tracing": "#b3a9c9",
    "queued": "#5f7486",
    "other": "#8a8a8a",
    "unknown": "#c4c4c4",
}


def colour(on_gpu: bool) -> str:
    return GPU_COLOUR if on_gpu else HOST_COLOUR
