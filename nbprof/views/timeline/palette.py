"""The legend. Hues come from the report's palette, and differ in lightness as well."""

from nbprof.model.events import Kind
from nbprof.views.report.palette import CAUSE_COLOURS, GPU_COLOUR, HOST_COLOUR
from nbprof.views.timeline.parts import Category

LINE = Category("Line", "#8fa3bf", in_tooltip=True)
STEP = Category("Step", "#6b7280")
SIGNPOST = Category("Signpost", "#7b5fc9")
COLLECTIVE = Category("Collective", CAUSE_COLOURS["communication"])
CRITICAL_PATH = Category(
    "Critical path",
    "#d55e00",
    in_legend=False,
    button="the calls and GPU work that decided how long this took",
)
FINDING = Category("Finding", "#d55e00", in_legend=False, nests=False)
BACKWARD_OF = Category("Backward of", "#e8d95a", in_legend=False)
WHOLE = Category("Whole", "#8a8a8a", in_legend=False)
BATCH = Category("Batch", "#d55e00")
INPUTS = Category("Inputs", HOST_COLOUR)

UTILISATION, POWER, MEMORY = GPU_COLOUR, "#d55e00", "#009e73"

OF_KIND = {
    Kind.ANNOTATION: Category("Annotation", "#b3aa99"),
    Kind.PYTHON: Category("Python call", "#c2c7cf"),
    Kind.MODULE: Category("Module", "#e8d95a"),
    Kind.OPERATOR: Category("Operator", HOST_COLOUR),
    Kind.RUNTIME: Category("Runtime call", "#a63d57"),
    Kind.OTHER: Category("Other", "#999999"),
    Kind.KERNEL: Category("Kernel", GPU_COLOUR),
    Kind.MEMCPY: Category("Copy", "#009e73"),
    Kind.MEMSET: Category("Memset", "#7fd1b9"),
}
