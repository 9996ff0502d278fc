"""A timeline's data, read as the browser reads it."""

from collections import Counter

from nbprof.model.columns import NONE
from nbprof.views.timeline.parts import SliceLane


def rows_of(timeline):
    lanes = (lane for lane in timeline.lanes if isinstance(lane, SliceLane))
    return [(lane, row) for lane in lanes for row in lane.rows]


def lit(timeline, target):
    """The number and the time of the slices that a click lights up, by their category."""
    labels = {index for index, label in enumerate(timeline.labels) if target.key in label.keys}
    origins = {index for index, origin in enumerate(timeline.origins) if labels & set(origin)}
    counts, times_ns = Counter(), Counter()
    for _, row in rows_of(timeline):
        columns = row.label, row.origin, row.end_ns - row.start_ns
        for label, origin, duration_ns in zip(*(c.tolist() for c in columns), strict=True):
            if label in labels or origin in origins:
                category = timeline.labels[label].category.name
                counts[category] += 1
                times_ns[category] += duration_ns
    return counts, times_ns


def gpu_ns(times_ns):
    return sum(times_ns[name] for name in ("Kernel", "Collective", "Copy", "Memset"))


def flame_paths(timeline, column):
    """Each frame's own figure, by the names that lead to it."""
    frames, paths = timeline.frames, []
    for parent, label in zip(frames.parent.tolist(), frames.label.tolist(), strict=True):
        paths.append(() if parent == NONE else (*paths[parent], timeline.labels[label].name))
    times_ns = Counter()
    for path, time_ns in zip(paths, getattr(frames, column).tolist(), strict=True):
        times_ns[path] += time_ns
    return +times_ns
