"""The names that CUDA and ROCm give to calls, copies and kernels, which all formats repeat."""

from __future__ import annotations

import re
from functools import lru_cache

from nbprof.formats.labels.patterns import Patterns
from nbprof.model.roles import Family, Precision, Role
from nbprof.source.kernel_names import signature_of

CALLS = Patterns(
    {
        # First, since the name of one of XLA's launches goes on with that of its kernel.
        Role.LAUNCH: "Launch(Cooperative)?Kernel",
        Role.GRAPH_LAUNCH: "GraphLaunch",
        Role.GRAPH_CALL: "^(cu|cuda|hip|Cuda)Graph(?!ics)",
        Role.BEGIN_CAPTURE: "StreamBeginCapture",
        Role.END_CAPTURE: "StreamEndCapture",
        Role.DEVICE_SYNC: "(Device|Ctx|Thread)Synchronize",
        Role.EVENT_SYNC: "EventSynchronize",
        Role.STREAM_SYNC: "StreamSynchronize",
        Role.STREAM_WAIT: "StreamWaitEvent",
        Role.POLL: "(Event|Stream)Query",
        Role.ASYNC_COPY: "Memcpy.*Async",
        Role.BLOCKING_COPY: "Memcpy",
        Role.FREE: r"^(cuda|hip)Free(_v\d+)?$",
        Role.RELEASE: r"^cuMem(Free|Unmap)(_v\d+)?$",
        Role.ALLOCATE: (
            "^(cuda|cu|hip)(Malloc|Free|HostAlloc|HostMalloc|Mem(Alloc|Free|Create|Map|Unmap))"
        ),
        Role.SET_UP: (
            "Module|Library|Func|Ctx|Init|Create|DeviceProp|Attribute|Occupancy|PriorityRange"
            "|SetDevice|IsCapturing|SymbolAddress|EntryPoint|ProcAddress"
        ),
        Role.QUERY: "Get|Peek",
    }
)
OVERHEADS = Patterns(
    {
        Role.BUFFER_REQUEST: "^Activity Buffer Request$",
        Role.KERNEL_LOADING: (
            "^(Lazy Function Loading|Runtime Triggered Module Loading|Driver Compiler)$"
        ),
        Role.FULL_QUEUE: "^Command Buffer Full$",
    }
)
COPIES = Patterns(
    {
        Role.PEER_COPY: "PtoP|P2P|Peer",
        Role.HOST_COPY: "HtoH|H2H|HostToHost",
        Role.PAGEABLE_UPLOAD: "Pageable ->",
        Role.PAGEABLE_DOWNLOAD: "-> Pageable",
        Role.UPLOAD: "Hto[DA]|H2D|HostToDevice|Host -> Device",
        Role.DOWNLOAD: "[DA]toH|D2H|DeviceToHost|Device -> Host",
        Role.DEVICE_COPY: "[DA]to[DA]|D2D|DeviceToDevice|Device -> Device",
    }
)
KERNELS = Patterns(
    {
        Role.COMPILED_KERNEL: "^triton_(poi|red|per|tem|for)?_",
        Role.LAYOUT_CONVERSION: (
            "nchwToNhwc|nhwcToNchw|tensorTransformGeneric|batched_transpose"
            "|transpose_(NCHW2CNHW|CNHW2NCHW)"
        ),
        Role.MULTI_TENSOR: "multi_tensor_apply",
        Role.UNFUSED_ELEMENTWISE: "elementwise_kernel",
        Role.FUSIBLE: r"\breduce_kernel|CatArrayBatchedCopy",
        Role.MATRIX_PRODUCT: "(?<!convolve_)sgemm|(?<![csz])gemm_|nvjet|^Cijk_",
    }
)

# The patterns below are for names in snake case.
_COMMUNICATES = re.compile(
    "(?<![a-z])(all_?(reduce|gather|to_?all)|reduce_?scatter|cross_device_reduce|deep_ep::|nvshmem)"
)
_NCCL = re.compile("(?<![a-z])[nr]ccl")
COLLECTIVE_KINDS = Patterns(
    {
        Role.REDUCE_SCATTER: "reduce_?scatter",
        Role.ALL_REDUCE: "all_?reduce|cross_device_reduce",
        Role.ALL_GATHER: "all_?gather",
        Role.ALL_TO_ALL: "all_?to_?all|dispatch|combine",
        Role.BROADCAST: "broadcast",
        Role.SEND_RECV: "send|recv",
        Role.REDUCE: "reduce",
        Role.GATHER: "gather",
        Role.SCATTER: "scatter",
        Role.BARRIER: "barrier",
    }
)
FAMILIES = Patterns(
    {
        Family.ATTENTION: "flash|fmha|attention|attn|sdpa",
        Family.OPTIMIZER: "multi_tensor_apply|adam|fused_sgd",
        Family.NORMS: r"(layer|batch|group|instance|rms)_?norm|bn_[fb]w|rowwise_moments|gamma_beta",
        Family.CONVOLUTIONS: "conv(?!er)|fprop|[dw]grad|winograd|cudnn_|implicit_gemm|igemm|im2col",
        Family.PRODUCTS: (
            "(?<!fb)gemm|gemv|matmul|^bmm_|nvjet|^cijk_|^triton_tem_|dot_kernel|split_kreduce"
        ),
        Family.INDEXING: "(?<!with_)index|gather|scatter|(?<!rotary_)embedding",
        Family.ELEMENTWISE: "elementwise|dropout_kernel|^triton_poi_|^(loop|wrapped)_(?!reduce)",
        Family.REDUCTIONS: "reduce|soft_?max|^triton_(red|per)_",
    }
)
PRECISIONS = Patterns(
    {
        Precision.FLOAT8: "e4m3|e5m2|fp8",
        Precision.TF32: "tf32",
        Precision.BFLOAT16: "bf16|bfloat16",
        Precision.HALF: "fp?16|float16|half|hgemm",
        Precision.TENSOR_CORES: "tensorop|[sh](1688|16816|884)|nvjet",
        Precision.FLOAT64: r"[dz]gemm|^[^<]*<double|^[^<(]*\((?!.*float).*double( const)?\*",
        Precision.FLOAT32: r"scudnn|[cs]gemm|<float\b|f32f32_f32f32|winograd|fft",
    }
)
"""For a whole name, in lower case."""

_WORD_BREAK = re.compile("(?<=[a-z])(?=[A-Z])")
_LONGEST_HEAD = 200
"""What a kernel does is named early. The rest, up to thousands of characters, is only types."""


@lru_cache(maxsize=4096)
def kernel_labels(demangled: str) -> tuple[Role | None, Family, Precision | None]:
    name = signature_of(demangled)[:_LONGEST_HEAD]
    role, precision = KERNELS.label(name), PRECISIONS.label(demangled.lower())
    words = _snake_case(name)
    head = words.partition("(")[0]
    # Inductor names a kernel after the operators around it, collectives included.
    if not head.startswith("triton_") and (_NCCL.search(words) or _COMMUNICATES.search(head)):
        return collective_kind(head), Family.COLLECTIVES, precision
    if (family := FAMILIES.label(head.partition("<")[0])) is None:
        family = FAMILIES.label(head)  # A generic kernel is named by its template's arguments.
    return role, Family.OTHER if family is None else family, precision


def collective_kind(name: str) -> Role:
    return COLLECTIVE_KINDS.label(_snake_case(name)) or Role.OTHER_COLLECTIVE


def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()
