"""What an event is for. Readers work it out from names, so that analysis never has to.

Files store these by name, so the order is free to change. Capture needs them before it may import
numpy.
"""

from enum import IntEnum, auto


class Role(IntEnum):
    # Spans that a framework or nbprof makes. The user's annotations have no role.
    PROFILER_STEP = 0
    BATCH = auto()
    """A request for a batch, which does not say who makes it."""
    BATCH_IN_PROCESS = auto()
    BATCH_FROM_WORKERS = auto()
    START_WORKERS = auto()
    STOP_WORKERS = auto()
    UPDATE = auto()
    ZERO_GRAD = auto()
    EVALUATION = auto()
    GENERATION = auto()
    CHECKPOINT = auto()
    GARBAGE_COLLECTION = auto()
    COMPILE = auto()
    COMPILED_REGION = auto()
    FRAMEWORK_SPAN = auto()
    """Any other span that a framework makes."""

    # Operators.
    ATEN = auto()
    ATEN_BOOKKEEPING = auto()
    """One that computes nothing itself, such as a view."""
    ATEN_FOREACH = auto()
    """One that works on many tensors at once."""
    LIBRARY_OPERATOR = auto()
    """One that another library has registered with PyTorch."""
    FRAMEWORK_CALL = auto()
    """A call into the framework's C++ that computes nothing on the CPU."""
    FUSED_ON_CPU = auto()
    FUSED_LAUNCH = auto()
    """The call of one of Inductor's GPU kernels that reads all of each argument."""
    REENTRANT_CHECKPOINT = auto()

    # XLA's spans on the host.
    JIT_CALL = auto()
    DISPATCH = auto()
    """A jitted call hands its program over."""
    EXECUTOR = auto()
    """A program runs on the CPU."""
    QUEUE_WAIT = auto()
    """A wait under XLA's own limit on the computations that are outstanding."""
    ARRAY_WAIT = auto()
    ARRAY_UPLOAD = auto()

    # Calls into the GPU's runtime or driver.
    LAUNCH = auto()
    GRAPH_LAUNCH = auto()
    GRAPH_CALL = auto()
    """Any other call about a CUDA graph."""
    BEGIN_CAPTURE = auto()
    END_CAPTURE = auto()
    DEVICE_SYNC = auto()
    STREAM_SYNC = auto()
    EVENT_SYNC = auto()
    STREAM_WAIT = auto()
    """Makes a stream wait, and not the host."""
    POLL = auto()
    """Asks whether the GPU has caught up."""
    BLOCKING_COPY = auto()
    ASYNC_COPY = auto()
    FREE = auto()
    """Gives device memory back, after waiting for the device."""
    RELEASE = auto()
    """Gives device memory back through the driver."""
    ALLOCATE = auto()
    """Any other call that gets or frees memory."""
    SET_UP = auto()
    QUERY = auto()

    # CUPTI's overhead records.
    BUFFER_REQUEST = auto()
    KERNEL_LOADING = auto()
    FULL_QUEUE = auto()

    # Copies.
    UPLOAD = auto()
    """From the host. Its memory was pinned, or the trace does not say."""
    DOWNLOAD = auto()
    PAGEABLE_UPLOAD = auto()
    PAGEABLE_DOWNLOAD = auto()
    HOST_COPY = auto()
    DEVICE_COPY = auto()
    PEER_COPY = auto()
    FILL = auto()

    # Kernels.
    MATRIX_PRODUCT = auto()
    LAYOUT_CONVERSION = auto()
    UNFUSED_ELEMENTWISE = auto()
    FUSIBLE = auto()
    """A reduction or a concatenation, which a compiler would fuse with elementwise kernels."""
    MULTI_TENSOR = auto()
    COMPILED_KERNEL = auto()

    # Collectives: kernels, or gloo's spans.
    REDUCE_SCATTER = auto()
    ALL_REDUCE = auto()
    ALL_GATHER = auto()
    ALL_TO_ALL = auto()
    BROADCAST = auto()
    SEND_RECV = auto()
    REDUCE = auto()
    GATHER = auto()
    SCATTER = auto()
    BARRIER = auto()
    OTHER_COLLECTIVE = auto()


BATCHES = (Role.BATCH, Role.BATCH_IN_PROCESS, Role.BATCH_FROM_WORKERS)
ATEN_OPERATORS = (Role.ATEN, Role.ATEN_BOOKKEEPING, Role.ATEN_FOREACH)
SYNCS = (Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.EVENT_SYNC)
CUPTI_OVERHEADS = (Role.BUFFER_REQUEST, Role.KERNEL_LOADING, Role.FULL_QUEUE)
UPLOADS = (Role.UPLOAD, Role.PAGEABLE_UPLOAD)
DOWNLOADS = (Role.DOWNLOAD, Role.PAGEABLE_DOWNLOAD)
PAGEABLE_COPIES = (Role.PAGEABLE_UPLOAD, Role.PAGEABLE_DOWNLOAD, Role.HOST_COPY)
COLLECTIVES = tuple(role for role in Role if role >= Role.REDUCE_SCATTER)

OWN_SPAN_NAMES = {
    Role.BATCH: "Waiting for a batch",
    Role.START_WORKERS: "DataLoader: starting workers",
    Role.STOP_WORKERS: "DataLoader: stopping workers",
    Role.EVALUATION: "Evaluating",
    Role.GENERATION: "Generating",
    Role.CHECKPOINT: "Saving a checkpoint",
    Role.GARBAGE_COLLECTION: "Python GC",
}
"""What the spans that nbprof times itself are called."""


class Family(IntEnum):
    """What a kernel computes. Of operators, only convolutions and attention have one."""

    PRODUCTS = 0
    CONVOLUTIONS = auto()
    ATTENTION = auto()
    ELEMENTWISE = auto()
    NORMS = auto()
    REDUCTIONS = auto()
    INDEXING = auto()
    OPTIMIZER = auto()
    COLLECTIVES = auto()
    OTHER = auto()


class Precision(IntEnum):
    """The arithmetic that a kernel's name shows."""

    FLOAT64 = 0
    FLOAT32 = auto()
    TF32 = auto()
    HALF = auto()
    """float16."""
    BFLOAT16 = auto()
    FLOAT8 = auto()
    TENSOR_CORES = auto()
    """One of the four above. The name does not say which."""


REDUCED_PRECISIONS = (
    Precision.TF32,
    Precision.HALF,
    Precision.BFLOAT16,
    Precision.FLOAT8,
    Precision.TENSOR_CORES,
)
