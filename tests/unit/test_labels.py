"""What each name means, and what it must not be taken for."""

import dataclasses

import pytest

from nbprof.analysis.trace import TraceAnalysis
from nbprof.formats.labels import gpu, host
from nbprof.formats.labels.labelling import labelled
from nbprof.formats.labels.patterns import Patterns
from nbprof.model.columns import NONE
from nbprof.model.events import Events, Kind
from nbprof.model.roles import Family, Precision, Role
from nbprof.model.trace import Provenance, Trace
from nbprof.source.frame_names import Frame
from nbprof.source.module_names import class_of, module_name
from tests.support.traces import Job, changed, kernel, launch, operator, profile_of, trace_of

LOADER = "enumerate(DataLoader)#_{}DataLoaderIter.__next__"
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, {}>(int)"

# For each label: the names that must get it, and then those that must not.
SPANS = {
    Role.PROFILER_STEP: (["ProfilerStep#12"], ["ProfilerStep", "my ProfilerStep#1"]),
    Role.BATCH_FROM_WORKERS: ([LOADER.format("MultiProcessing")], ["MultiProcessing"]),
    Role.BATCH_IN_PROCESS: ([LOADER.format("SingleProcess")], ["SingleProcess"]),
    Role.BATCH: (["enumerate(DataPipe)#Mapper"], ["enumerate(items)"]),
    Role.UPDATE: (["Optimizer.step#SGD.step"], ["Optimizer.step", "MyOptimizer.step#a"]),
    Role.ZERO_GRAD: (["Optimizer.zero_grad#SGD.zero_grad"], ["zero_grad"]),
    Role.GARBAGE_COLLECTION: (["Python GC"], ["Python GCN"]),
    Role.COMPILE: (["compile_inner (dynamo_timed)"], ["compile", "torch.compile: f"]),
    Role.COMPILED_REGION: (["Torch-Compiled Region: 0/0"], ["MyCompiledFunction"]),
    Role.FRAMEWORK_SPAN: (["nccl:all_reduce", "## Call CompiledFxGraph"], ["## forward ##"]),
    Role.ALL_REDUCE: (["gloo:all_reduce"], ["all_reduce", "igloo:all_reduce"]),
    Role.EVALUATION: ([], ["Evaluating"]),
    Role.GENERATION: ([], ["Generating"]),
}
OPERATORS = {
    Role.UPDATE: (["Optimizer.step#SGD.step"], ["aten::step"]),
    Role.ATEN_BOOKKEEPING: (["aten::t", "aten::view_as"], ["aten::tanh", "aten::topk"]),
    Role.ATEN_FOREACH: (["aten::_foreach_add_"], ["aten::add_"]),
    Role.ATEN: (["aten::mm"], ["flatten::mm"]),
    Role.FRAMEWORK_CALL: (["c10d::allreduce_", "record_param_comms"], ["torchvision::nms"]),
    Role.LIBRARY_OPERATOR: (["torchvision::nms"], ["autograd::engine::evaluate_function: A"]),
    Role.FUSED_ON_CPU: (["graph_0_cpp_fused_add_0"], ["fused"]),
    Role.FUSED_LAUNCH: (["triton_poi_fused_add_0"], ["triton_poi_fused_embedding_0"]),
    Role.REENTRANT_CHECKPOINT: (["CheckpointFunctionBackward"], ["Checkpoint"]),
}
OPERATOR_FAMILIES = {
    Family.CONVOLUTIONS: (["aten::cudnn_convolution", "aten::conv2d"], ["prims::convert"]),
    Family.ATTENTION: (["aten::_flash_attention_forward"], ["aten::bmm"]),
}
FRAMES = {
    Role.EVALUATION: (
        ["/a/transformers/trainer.py(9): evaluation_loop"],
        ["trainer.py(9): evaluation_loop"],
    ),
    Role.GENERATION: (["transformers/generation/utils.py(9): generate"], ["a.py(9): generate"]),
    Role.START_WORKERS: (
        ["torch/utils/data/dataloader.py(9): _get_iterator"],
        ["dataloader.py(9): _get_iterator"],
    ),
    Role.CHECKPOINT: (["C:\\lib\\torch\\serialization.py(9): save"], ["PIL/Image.py(9): save"]),
}
XLA_SPANS = {
    Role.JIT_CALL: (["PjitFunction(f)"], ["PjitFunction"]),
    Role.COMPILE: (["backend_compile_and_load"], ["compile"]),
    Role.DISPATCH: (["PjRtCpuExecutable::Execute"], ["Execute"]),
    Role.EXECUTOR: (["ThunkExecutor::Execute"], ["ExecutorState::Process"]),
    Role.ARRAY_WAIT: (["np.asarray(jax.Array)"], ["np.asarray"]),
    Role.ARRAY_UPLOAD: (["DevicePut", "BatchedDevicePutWithSharding"], ["shard_args"]),
    Role.QUEUE_WAIT: (["ComputeSemaphoreAcquire"], ["Acquire"]),
    Role.FRAMEWORK_CALL: (["ExecutorState::Process"], ["dot.3"]),
}
XLA_FRAMES = {
    Role.COMPILE: (["$compiler.py:9 backend_compile"], ["$re.py:9 compile"]),
    Role.ARRAY_WAIT: (["$api.py:9 block_until_ready"], ["$a.py:9 block"]),
}
CALLS = {
    Role.LAUNCH: (["hipModuleLaunchKernel", "LaunchKernel MemcpyLike"], ["cudaLaunchHostFunc"]),
    Role.GRAPH_LAUNCH: (["cuGraphLaunch (CudaGraph:24)"], ["cudaGraphInstantiate"]),
    Role.GRAPH_CALL: (["cudaGraphInstantiate"], ["cudaGraphicsMapResources"]),
    Role.BEGIN_CAPTURE: (["cudaStreamBeginCapture"], ["cudaStreamIsCapturing"]),
    Role.END_CAPTURE: (["cudaStreamEndCapture"], ["cudaStreamGetCaptureInfo"]),
    Role.DEVICE_SYNC: (["cuCtxSynchronize", "hipDeviceSynchronize"], ["cuStreamSynchronize"]),
    Role.EVENT_SYNC: (["cudaEventSynchronize"], ["cudaEventRecord"]),
    Role.STREAM_SYNC: (["cudaStreamSynchronize"], ["cudaStreamWaitEvent"]),
    Role.STREAM_WAIT: (["cudaStreamWaitEvent"], ["cudaStreamSynchronize"]),
    Role.POLL: (["cudaEventQuery"], ["cudaEventElapsedTime"]),
    Role.ASYNC_COPY: (["hipMemcpyDtoDAsync"], ["cudaMemsetAsync"]),
    Role.BLOCKING_COPY: (["cudaMemcpy", "hipMemcpyWithStream"], ["cudaMemcpyAsync"]),
    Role.FREE: (["cudaFree"], ["cudaFreeAsync", "cudaFreeHost"]),
    Role.RELEASE: (["cuMemFree_v2", "cuMemUnmap"], ["cuMemFreeHost"]),
    Role.ALLOCATE: (["cudaMalloc", "cuMemCreate"], ["cudaMemGetInfo"]),
    Role.SET_UP: (["cuModuleLoad"], ["hipModuleLaunchKernel", "cuCtxSynchronize"]),
    Role.QUERY: (["cudaPeekAtLastError"], ["cudaEventRecord"]),
}
OVERHEADS = {
    Role.BUFFER_REQUEST: (["Activity Buffer Request"], ["Buffer Flush"]),
    Role.KERNEL_LOADING: (["Lazy Function Loading"], ["Loading"]),
    Role.FULL_QUEUE: (["Command Buffer Full"], ["Stream Sync"]),
}
COPIES = {
    Role.UPLOAD: (["MemcpyH2D", "Memcpy HtoD (Pinned -> Device)"], ["MemcpyD2H"]),
    Role.DOWNLOAD: (["MemcpyD2H", "CopyDeviceToHost"], ["Memcpy DtoH (Device -> Pageable)"]),
    Role.PAGEABLE_UPLOAD: (["Memcpy HtoD (Pageable -> Device)"], ["Memcpy HtoD (Host -> Device)"]),
    Role.PAGEABLE_DOWNLOAD: (["Memcpy DtoH (Device -> Pageable)"], ["MemcpyD2H"]),
    Role.HOST_COPY: (["Memcpy HtoH (Pageable -> Pinned)"], ["MemcpyH2D"]),
    Role.DEVICE_COPY: (
        ["MemcpyD2D", "CopyDeviceToDevice", "Memcpy DtoD (Device -> Device)"],
        ["Memcpy PtoP (Device -> Device)"],
    ),
    Role.PEER_COPY: (["MemcpyP2P", "Memcpy PtoP (Device -> Device)"], ["MemcpyD2D"]),
}
KERNELS = {
    Role.COMPILED_KERNEL: (["triton_poi_fused_all_reduce_0", "triton__0d1d"], ["triton_mm"]),
    Role.LAYOUT_CONVERSION: (["void nchwToNhwcKernel<float>()"], ["max_pool_nchw"]),
    Role.MULTI_TENSOR: (["void multi_tensor_apply_kernel<A>()"], ["tensor_apply"]),
    Role.UNFUSED_ELEMENTWISE: ([ELEMENTWISE.format("Add")], ["triton_poi_fused_add_0"]),
    Role.FUSIBLE: (["void at::native::reduce_kernel<1>()"], ["small_reduce_kernel"]),
    Role.MATRIX_PRODUCT: (["ampere_sgemm_32x32"], ["implicit_convolve_sgemm", "volta_cgemm_32"]),
    Role.ALL_REDUCE: (
        ["ncclDevKernel_AllReduce_Sum", "void (anonymous namespace)::two_shot_all_reduce<4>()"],
        ["small_reduce_kernel", "SmallReduce", "f(AllReduceParams)", "_Z19small_reduce_kernelv"],
    ),
    Role.ALL_GATHER: (["oneShotAllGather"], ["small_gather", "recall_gather"]),
    Role.REDUCE_SCATTER: (["ncclKernel_ReduceScatter"], ["scatter_reduce"]),
    Role.ALL_TO_ALL: (["deep_ep::intranode::dispatch<8>()"], ["dispatch", "small_to_all"]),
    Role.BROADCAST: (["ncclKernel_Broadcast"], ["broadcast_kernel"]),
    Role.SEND_RECV: (["ncclDevKernel_SendRecv"], ["send"]),
    Role.REDUCE: (["ncclKernel_Reduce_Sum"], ["reduce_kernel"]),
    Role.GATHER: (["ncclKernel_Gather"], ["vectorized_gather_kernel"]),
    Role.SCATTER: (["ncclKernel_Scatter"], ["scatter_kernel"]),
    Role.BARRIER: (["nvshmemi_barrier"], ["barrier"]),
    Role.OTHER_COLLECTIVE: (["rccl_main_kernel"], ["apply<FuncClass>()"]),
}
FAMILIES = {
    Family.COLLECTIVES: (["ncclDevKernel_Generic"], ["small_reduce_kernel", "small_gather"]),
    Family.ATTENTION: (["void cutlass::device_kernel<flash::Fwd>()"], ["softmax_warp_forward"]),
    Family.OPTIMIZER: (["void multi_tensor_apply_kernel<FusedAdam>()"], ["add_kernel"]),
    Family.NORMS: (["bn_fw_tr_1C11"], ["normal_kernel", ELEMENTWISE.format("GroupNorm")]),
    Family.CONVOLUTIONS: (["sm80_xmma_dgrad_implicit_gemm"], ["convert_kernel"]),
    Family.PRODUCTS: (["void cutlass::Kernel2<cutlass_80_sgemm>()"], ["fbgemm_gpu::permute"]),
    Family.INDEXING: (["index_elementwise_kernel", "small_gather"], ["rotary_embedding_kernel"]),
    Family.ELEMENTWISE: ([ELEMENTWISE.format("Add"), "loop_add_fusion"], ["loop_reduce_fusion"]),
    Family.REDUCTIONS: (["small_reduce_kernel"], ["ncclKernel_AllReduce"]),
    Family.OTHER: (["twice"], ["gemm"]),
}
PRECISIONS = {
    Precision.FLOAT64: (["volta_dgemm_64x64", "void fft<double>()"], ["k<float, double>()"]),
    Precision.FLOAT32: (["ampere_sgemm_32x32"], ["ampere_fp16_sgemm", "k<float4>()"]),
    Precision.TF32: (["sm80_xmma_gemm_f32f32_tf32f32"], ["sm80_xmma_gemm_f32f32_f32f32"]),
    Precision.BFLOAT16: (["ampere_bf16_s16816gemm", "k<c10::BFloat16>()"], ["sgemm_16x16"]),
    Precision.HALF: (["ampere_fp16_s16816gemm", "k<c10::Half>()"], ["sgemm_16x16"]),
    Precision.FLOAT8: (["sm90_xmma_gemm_e4m3bf16"], ["sgemm_8x8"]),
    Precision.TENSOR_CORES: (["nvjet_tst_128x8"], ["cutlass_80_simt_sgemm"]),
}
TABLES = [
    (Kind.ANNOTATION, None, SPANS),
    (Kind.OPERATOR, None, OPERATORS),
    (Kind.PYTHON, None, FRAMES),
    (Kind.OPERATOR, "JAX", XLA_SPANS),
    (Kind.PYTHON, "JAX", XLA_FRAMES),
    (Kind.RUNTIME, None, CALLS),
    (Kind.OTHER, None, OVERHEADS),
    (Kind.MEMCPY, None, COPIES),
    (Kind.KERNEL, None, KERNELS),
    (Kind.OPERATOR, None, OPERATOR_FAMILIES),
    (Kind.KERNEL, None, FAMILIES),
    (Kind.KERNEL, None, PRECISIONS),
]
CASES = [
    pytest.param(kind, framework, label, *names, id=f"{kind.name}-{framework}-{label.name}")
    for kind, framework, table in TABLES
    for label, names in table.items()
]


def trace_with(kind, *names, framework=None, **options):
    events = Events.of([0] * len(names), end_ns=0, kind=kind, name=range(len(names)), lane=0)
    trace = dataclasses.replace(
        Trace.untraced(0, 0, None),
        events=events,
        strings=names,
        provenance=Provenance(framework=framework),
    )
    return labelled(trace, **options)


@pytest.mark.parametrize(("kind", "framework", "label", "meant", "others"), CASES)
def test_a_label_goes_to_its_names_and_no_others(kind, framework, label, meant, others):
    events = trace_with(kind, *meant, *others, framework=framework).events
    labels = getattr(events, type(label).__name__.lower())
    assert [name for name, own in zip(meant + others, labels, strict=True) if own == label] == meant


def test_every_pattern_has_names_above():
    tables = [each for module in (gpu, host) for each in vars(module).values()]
    labels = {repr(label) for t in tables if isinstance(t, Patterns) for label in t.patterns}
    assert labels - {repr(label) for _, _, table in TABLES for label in table} == set()


def test_an_old_file_has_only_the_names_of_nbprofs_own_spans():
    names = "Evaluating", "jax.jit: f", "Evaluating twice"
    roles = trace_with(Kind.ANNOTATION, *names, has_own_spans=True).events.role
    assert roles.tolist() == [Role.EVALUATION, Role.COMPILE, NONE]


def test_a_collectives_recorded_name_overrules_its_kernels():
    told = {"Collective name": "_allgather_base"}
    trace = trace_of(profile_of(kernel("ncclDevKernel_Generic", 1, 10, 5, **told)))
    assert trace.events.role.tolist() == [Role.ALL_GATHER]


def test_a_kernel_keeps_its_demangled_name():
    names = trace_with(Kind.KERNEL, "_ZN3lib4gemmIfEEv", "plain").demangled_names()
    assert names == {"_ZN3lib4gemmIfEEv": "lib::gemm<float>", "plain": "plain"}


@pytest.mark.parametrize(
    ("kind", "name", "fact", "value"),
    [
        (Kind.KERNEL, "sm80_xmma_wgrad_implicit_gemm", "has_backward_kernels", True),
        (Kind.KERNEL, ELEMENTWISE.format("GeluBackward"), "has_backward_kernels", True),
        (Kind.KERNEL, "flash_bwd_kernel", "has_backward_kernels", True),
        (Kind.KERNEL, "sm80_xmma_dgrad_implicit_gemm", "has_backward_kernels", False),
        (Kind.KERNEL, "igemm_bwd_gtcx3_nhwc", "has_backward_kernels", False),
        (Kind.KERNEL, "kernel_grouped_conv_bwd_data", "has_backward_kernels", False),
        (Kind.KERNEL, "turing_sgemm", "kernels_capability", (7, 5)),
        (Kind.KERNEL, "capturing_kernel", "kernels_capability", None),
        (Kind.KERNEL, ELEMENTWISE.format("Add"), "framework", "PyTorch"),
        (Kind.KERNEL, "gemm", "framework", None),
        (Kind.OPERATOR, "aten::mm", "framework", "PyTorch"),
        (Kind.RUNTIME, "hipMalloc", "calls_hip", True),
        (Kind.RUNTIME, "LaunchKernel chipSelect", "calls_hip", False),
        (Kind.PYTHON, "transformers/trainer.py(9): train", "library", "Transformers"),
        (Kind.PYTHON, "lightning/pytorch/loops/fit_loop.py(9): run", "library", "Lightning"),
        (Kind.PYTHON, "keras/src/backend/torch/trainer.py(9): fit", "library", "Keras"),
        (Kind.PYTHON, "trainer.py(9): train", "library", None),
        (Kind.PYTHON, "transformers/models/bert.py(9): forward", "library", None),
    ],
)
def test_what_a_name_shows_of_the_program(kind, name, fact, value):
    assert getattr(trace_with(kind, name).provenance, fact) == value


@pytest.mark.parametrize(("name", "framework"), [("EagerExecute", "TensorFlow"), ("dot", "JAX")])
def test_xlas_frameworks_are_told_apart(name, framework):
    assert trace_with(Kind.OPERATOR, name, framework="JAX").provenance.framework == framework


def test_a_live_trace_with_no_operators_is_not_pytorch():
    trace = trace_of(
        profile_of(operator("aten::empty", 1, 1), launch(1, 10), kernel("k", 1, 20, 5))
    )
    live = changed(trace, options=())
    assert TraceAnalysis(live).program.framework == "PyTorch"
    bare = changed(live, events=live.events.take(~live.events.is_a(Kind.OPERATOR)))
    assert TraceAnalysis(bare).program.framework is None
    assert TraceAnalysis(bare).program.is_python


@pytest.mark.parametrize("name", ["Memcpy DtoD (Device -> Device)", "MemcpyD2D"])
def test_a_faster_gpu_copies_faster_however_the_copy_is_spelt(name):
    job = Job()
    for _ in range(20):
        job.queue(name, 1000, "cudaMemcpyAsync", cat="gpu_memcpy")
    prediction = job.profile().what_if(gpu=0.5)
    assert prediction.after_ns / prediction.before_ns == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("file", "runs_the_cell", "is_the_frameworks"),
    [
        ("asyncio/events.py", True, False),
        ("runpy.py", True, False),
        ("tqdm/asyncio.py", False, False),
        ("einops/einops.py", False, False),
        ("torch/nn/functional.py", False, True),
        ("torchvision/ops.py", False, False),
    ],
)
def test_whose_a_frame_is(file, runs_the_cell, is_the_frameworks):
    assert Frame(file, 1, "f").runs_the_cell == runs_the_cell
    assert Frame(file, 1, "f").is_the_frameworks == is_the_frameworks


@pytest.mark.parametrize("path", ["model.fc", "Linear", "Linear#2"])
def test_a_modules_name_gives_its_class_back(path):
    assert class_of(module_name(path, "Linear")) == "Linear"


@pytest.mark.parametrize(
    ("path", "is_a_cell"),
    [("/tmp/ipykernel_71/4103.py", True), ("/src/ipykernel_tools/run.py", False), ("a.py", False)],
)
def test_a_cells_frames_are_told_by_their_folder(path, is_a_cell):
    assert Frame.at(path, 1, "f").is_in_a_cell is is_a_cell
