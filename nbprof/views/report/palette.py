"""The colours of reports and charts. Each means one thing, and shows in light and dark themes.

The causes' are mostly from Okabe and Ito, and Tol, and stay distinct with colour blindness.
"""

GPU_COLOUR = "#3d9bd9"
"""Computing: a kernel, or with no GPU an operator."""
HOST_COLOUR = "#8fa3bf"
"""Time on the host, whatever it was for, as a line's is."""
MEMORY_COLOUR = "#6aa84f"
SERIES_COLOURS = ("#2f8f9d", "#c98a5e", "#3f7d5a", "#b56bc7", "#c9555f", "#5b7fbd", "#a89a2e")
"""For things that only a chart's own legend tells apart."""

CAUSE_COLOURS = {
    "compute": GPU_COLOUR,
    "communication": "#4f63e0",
    "copy": "#88ccee",
    "dataloader": "#d55e00",
    "sync": "#cc79a7",
    "compile": "#9a63d6",
    "allocation": "#8c6d31",
    "gc": "#009e73",
    "launch": "#e69f00",
    "python": "#e0d24a",
    "cpu_operator": "#999933",
    "host_copy": "#44aa99",
    "cold_start": "#b03a72",
    "tracing": "#b3a9c9",
    "queued": "#5f7486",
    "other": "#8a8a8a",
    "unknown": "#c4c4c4",
}


def colour(on_gpu: bool) -> str:
    return GPU_COLOUR if on_gpu else HOST_COLOUR
