"""The legend. Hues come from the report's palette, and differ in lightness as well."""

from nbprof.model.events import Kind
from nbprof.views.report.palette import CAUSE_COLOURS, GPU_COLOUR, HOST_COLOUR, MEMORY_COLOUR
from nbprof.views.timeline.parts import Category

LINE = Category("Line", HOST_COLOUR, in_tooltip=True)
STEP = Category("Step", "#6b7280")
SIGNPOST = Category("Signpost", "#d14d5c")
COLLECTIVE = Category("Collective", CAUSE_COLOURS["communication"])
BATCH = Category("Batch", CAUSE_COLOURS["dataloader"])
UTILISATION, POWER, MEMORY = GPU_COLOUR, "#b5835a", MEMORY_COLOUR

# No slice has one of these. They label what caused a slice, or a frame of the flame graph.
_NEUTRAL = CAUSE_COLOURS["other"]
CRITICAL_PATH = Category(
    "Critical path",
    _NEUTRAL,
    in_legend=False,
    button="the calls and GPU work that decided how long this took",
)
FINDING = Category("Finding", _NEUTRAL, in_legend=False, nests=False)
WHOLE = Category("Whole", _NEUTRAL, in_legend=False)
INPUTS = Category("Inputs", _NEUTRAL)
SCOPE = Category("Scope", _NEUTRAL, in_legend=False)
BACKWARD_OF = Category("Backward of", "#7fb3a0", in_legend=False)

_OF_KIND = {
    Kind.ANNOTATION: Category("Annotation", "#b3aa99"),
    Kind.PYTHON: Category("Python call", "#7d848f"),
    Kind.MODULE: Category("Module", BACKWARD_OF.colour),
    Kind.OPERATOR: Category("Operator", CAUSE_COLOURS["launch"]),
    Kind.RUNTIME: Category("Runtime call", "#b97a10"),
    Kind.OTHER: Category("Other", _NEUTRAL),
    Kind.KERNEL: Category("Kernel", GPU_COLOUR),
    Kind.MEMCPY: Category("Copy", CAUSE_COLOURS["copy"]),
    Kind.MEMSET: Category("Memset", CAUSE_COLOURS["copy"]),
}
_OPERATOR_ON_CPU = Category("Operator", GPU_COLOUR)


def of_kind(kind: Kind, has_gpu: bool) -> Category:
    """Beside a GPU an operator launches, and without one it computes, as in the time bar."""
    return _OF_KIND[kind] if has_gpu or kind != Kind.OPERATOR else _OPERATOR_ON_CPU
