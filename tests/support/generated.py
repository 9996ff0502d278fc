"""Plausible Kineto traces from a seed: threads, streams and waits that obey CUDA's ordering."""

import random
import re

PID, MAIN, EPOCH_US = 4000, 4000, 1_700_000_000_000
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}Functor<float>>(int)"
OPERATORS = {
    "aten::mm": "ampere_sgemm_128x64_nn",
    "aten::bmm": "ampere_sgemm_64x64_tn",
    "aten::add": ELEMENTWISE.format("Add"),
    "aten::mul": ELEMENTWISE.format("Mul"),
    "aten::relu": ELEMENTWISE.format("Clamp"),
    "aten::_softmax": "void softmax_warp_forward<float, float, float, 7>(float*)",
    "aten::embedding": "void at::native::indexSelectSmallIndex<float, long>(float*)",
    "aten::argmax": "void at::native::reduce_kernel<512, 1, ArgMaxOps<float>>(int)",
}
ACTIONS = {  # And their weights.
    "kernel": 30, "python": 3, "item": 2, "upload": 2, "synchronize": 1, "switch": 3, "join": 2,
    "event": 1, "graph": 1, "malloc": 0.5, "cpu": 1, "collective": 1, "memset": 1,
}  # fmt: skip


class Machine:
    """Writes the events of host threads and GPU streams that obey CUDA's ordering."""

    def __init__(self, rng):
        self.rng, self.events, self.ids = rng, [], 0
        devices, streams = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 2, 4])
        self.streams = [(d, 7 + 4 * d + s) for d in range(devices) for s in range(streams)]
        self.free_us = dict.fromkeys(self.streams, 0.0)
        self.kernel_us = rng.choice([2, 20, 200, 3000])
        self.has_shapes, self.has_sync_records = rng.random() < 0.4, rng.random() < 0.4

    def new_id(self):
        self.ids += 1
        return self.ids

    def span(self, cat, name, start, end, pid, tid, **args):
        event = {
            "ph": "X",
            "cat": cat,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": start,
            "dur": end - start,
        }
        self.events.append(event | {"args": args})

    def enqueue(self, stream, cat, name, after_us, length_us, **args):
        start = max(after_us + self.rng.uniform(3, 8), self.free_us[stream] + 1)
        self.free_us[stream] = end = start + length_us
        self.span(cat, name, start, end, *stream, device=stream[0], stream=stream[1], **args)
        return end


class Thread:
    """Each action is a generator that yields before it touches the GPU, so threads interleave."""

    def __init__(self, machine, tid, now_us=0.0):
        self.machine, self.rng, self.tid, self.now_us = machine, machine.rng, tid, now_us
        self.stream, self.operator = self.rng.choice(machine.streams), 0

    def within(self, cat, name, body, **args):
        start, outer = self.now_us, self.operator
        self.operator = own = self.machine.new_id()
        self.now_us += self.rng.uniform(1, 8)
        yield from body
        self.now_us += self.rng.uniform(1, 3)
        self.operator, args = outer, args | {"External id": own}
        self.machine.span(cat, name, start, self.now_us, PID, self.tid, **args)
        self.now_us += self.rng.uniform(0.5, 6)

    def call(self, name, work=(), until=lambda: 0, least_us=4, sync_kind=None):
        yield
        machine, start = self.machine, self.now_us
        link = {"correlation": machine.new_id(), "External id": self.operator}
        for cat, work_name, length_us, args in work:
            machine.enqueue(self.stream, cat, work_name, start, length_us, **link, **args)
        self.now_us = max(start + least_us * self.rng.uniform(1, 2), until() + 3)
        machine.span("cuda_runtime", name, start, self.now_us, PID, self.tid, **link)
        if sync_kind and machine.has_sync_records:
            device, stream = self.stream
            where = dict(cuda_sync_kind=sync_kind, device=device, stream=stream, **link)
            machine.span(
                "cuda_sync", sync_kind, start + 1, self.now_us - 1, device, stream, **where
            )

    def pause(self, length_us):
        self.now_us += length_us
        yield

    def stream_is_free(self):
        return self.machine.free_us[self.stream]

    def blocking_copy(self, name, size):
        copy = ("gpu_memcpy", name, 1 + size / 1e4, {"bytes": size})
        yield from self.call("cudaMemcpyAsync", [copy], self.stream_is_free)
        yield from self.call("cudaStreamSynchronize", [], self.stream_is_free, 2, "Stream Sync")

    def act(self, action, draw):
        """`draw` is the same for this action in every step."""
        machine, rng = self.machine, self.rng
        operator, kernel = draw.choice(list(OPERATORS.items()))
        length_us = machine.kernel_us * draw.lognormvariate(0, 1) * rng.uniform(0.9, 1.1)
        other = draw.choice(machine.streams)
        if action == "kernel":
            shapes = [[4] * (operator == "aten::bmm") + [64, 64]] * 2
            args = {"Input Dims": shapes, "Input type": ["float"] * 2} if machine.has_shapes else {}
            body = self.call("cudaLaunchKernel", [("kernel", kernel, length_us, {})])
            yield from self.within("cpu_op", operator, body, **args)
        elif action == "python":
            yield from self.pause(draw.choice([50, 800, 20_000]) * rng.uniform(0.8, 1.2))
        elif action == "item":
            copy = self.blocking_copy("Memcpy DtoH (Device -> Pinned)", 4)
            body = self.within("cpu_op", "aten::_local_scalar_dense", copy)
            yield from self.within("cpu_op", "aten::item", body)
        elif action == "upload":
            copy = self.blocking_copy("Memcpy HtoD (Pageable -> Device)", 2 ** draw.randint(8, 26))
            yield from self.within("cpu_op", "aten::copy_", copy)
        elif action == "synchronize":
            own = [stream for stream in machine.streams if stream[0] == self.stream[0]]
            done = lambda: max(machine.free_us[stream] for stream in own)  # noqa: E731
            yield from self.call("cudaDeviceSynchronize", [], done, sync_kind="Context Sync")
        elif action == "switch":
            self.stream = other
        elif action == "join":
            yield from self.call("cudaEventRecord")
            yield from self.call("cudaStreamWaitEvent", sync_kind="Stream Wait Event")
            machine.free_us[self.stream] = max(self.stream_is_free(), machine.free_us[other])
        elif action == "event":
            yield from self.call("cudaEventRecord")
            done_us = machine.free_us[other]
            yield from self.pause(draw.choice([5, 500]))
            yield from self.call("cudaEventSynchronize", [], lambda: done_us, 2, "Event Sync")
        elif action == "graph":
            kernels = draw.choices(list(OPERATORS.values()), k=draw.randint(1, 20))
            work = [("kernel", name, length_us, {}) for name in kernels]
            yield from self.call("cudaGraphLaunch", work, least_us=15)
        elif action == "malloc":
            yield from self.call("cudaFree", [], self.stream_is_free, 100)
            yield from self.call("cudaMalloc", least_us=300)
        elif action == "cpu":
            yield from self.within("cpu_op", "aten::sort", self.pause(draw.choice([5, 3000])))
        elif action == "collective":
            args = {"Collective name": "allreduce", "dtype": "Float", "Group size": 2}
            args |= {"In msg nelems": 2**18, "Out msg nelems": 2**18}
            name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
            body = self.call("cudaLaunchKernel", [("kernel", name, 5 * length_us + 30, args)])
            yield from self.within("cpu_op", "record_param_comms", body, **args)
        elif action == "memset":
            work = [("gpu_memset", "Memset (Device)", 1, {"bytes": 512})]
            yield from self.call("cudaMemsetAsync", work)

    def run(self, plan):
        for action, seed in plan:
            yield from self.act(action, random.Random(seed))

    def backward(self, plan):
        """Autograd's thread launches while this one waits."""
        worker = Thread(self.machine, self.tid + 50, self.now_us + 20)
        worker.stream, name = self.stream, "autograd::engine::evaluate_function: MmBackward0"
        for part in plan:
            for _ in worker.within("cpu_op", name, worker.run([part])):
                self.now_us = worker.now_us
                yield
        self.now_us = worker.now_us + 20


def new_plan(rng, actions, longest):
    chosen = rng.choices(actions, [ACTIONS[a] for a in actions], k=rng.randint(1, longest))
    return [(action, rng.random()) for action in chosen]


def program(thread, steps, is_main):
    rng = thread.rng
    actions = ["kernel", *(a for a in ACTIONS if a != "kernel" and rng.random() < 0.45)]
    forward, update = new_plan(rng, actions, rng.choice([3, 30])), new_plan(rng, ["kernel"], 25)
    backward = new_plan(rng, ["kernel", "collective"][: rng.randint(1, 2)], 15)
    trains, is_marked = (is_main and rng.random() < 0.5 for _ in range(2))
    loader = rng.choice([None, None, "_SingleProcess", "_MultiProcessing"]) if is_main else None
    batch_us = rng.choice([100, 5000, 50_000])

    def step(index):
        if loader:
            name = f"enumerate(DataLoader)#{loader}DataLoaderIter.__next__"
            waiting = thread.pause(batch_us * rng.lognormvariate(0, 0.3))
            yield from thread.within("user_annotation", name, waiting)
        if rng.random() < (0.05 if index else 0.5):
            yield from thread.pause(rng.choice([2000, 100_000]))
        yield from thread.run(forward)
        if trains:
            yield from thread.backward(backward)
            yield from thread.within(
                "user_annotation", "Optimizer.step#SGD.step", thread.run(update)
            )

    for index in range(steps):
        body, name = step(index), f"ProfilerStep#{index}"
        yield from thread.within("user_annotation", name, body) if is_marked else body
    if is_main and rng.random() < 0.7:
        yield from thread.act("synchronize", rng)


def generate(seed):
    """Make a Kineto trace. Half of them are then varied, as by `vary`."""
    rng = random.Random(seed)
    machine, steps = Machine(rng), rng.choice([1, 2, 4, 8, 20])
    threads = [Thread(machine, MAIN + n, 10.0 * n) for n in range(rng.choice([1, 1, 2, 3]))]
    running = {thread: program(thread, steps, thread is threads[0]) for thread in threads}
    while running:
        thread = min(running, key=lambda each: each.now_us)
        if next(running[thread], "done") == "done":
            del running[thread]
    digits = rng.choice([0, 3])  # Older traces have whole microseconds, so zero-length events.
    for event in machine.events:
        start, end = round(event["ts"], digits), round(event["ts"] + event["dur"], digits)
        event.update(ts=EPOCH_US + start, dur=round(end - start, digits))
    card = {
        "name": "NVIDIA A100-SXM4-40GB",
        "totalGlobalMem": 40 << 30,
        "computeMajor": 8,
        "numSms": 108,
    }
    cards = [card | {"id": n, "computeMinor": 0} for n in range(3)]
    trace = {"schemaVersion": 1, "deviceProperties": cards, "traceEvents": machine.events}
    return vary(trace, rng) if rng.random() < 0.5 else (trace, "as generated")


def vary(trace, rng):
    """Change a trace as full buffers, schedules, clocks and other threads do."""
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    spans = [e for e in events if e.get("ph") == "X" and isinstance(e.get("ts"), int | float)]
    times, share = sorted(e["ts"] for e in spans) or [0], rng.choice([0.02, 0.3, 0.9])

    def on_gpu(event):
        return re.search("kernel|memcpy|memset", event.get("cat", "").lower())

    def in_second_thread(event):
        args = dict(event.get("args") or {})
        for key in ("correlation", "External id", "external id", "stream"):
            if isinstance(args.get(key), int) and args[key] >= (key != "stream"):
                args[key] += 100 if key == "stream" else 10**7
        tid = event["tid"] + 100 if isinstance(event["tid"], int) else f"{event['tid']}00"
        return event | {"tid": tid, "ts": event["ts"] + offset_us, "args": args}

    low, high = sorted(rng.choices(times, k=2))
    offset_us = rng.choice([-3000, -40, 17, 900])
    changes = {
        "GPU records lost": lambda: [e for e in spans if not on_gpu(e) or rng.random() > share],
        "records lost": lambda: [e for e in spans if rng.random() > share],
        "GPU records stop": lambda: [e for e in spans if not on_gpu(e) or e["ts"] < high],
        "cut to a window": lambda: [e for e in spans if low <= e["ts"] <= high],
        "no operators": lambda: [e for e in spans if e.get("cat") != "cpu_op"],
        "shuffled": lambda: rng.sample(spans, len(spans)),
        "skewed": lambda: [e | {"ts": e["ts"] + offset_us} if on_gpu(e) else e for e in spans],
        "second thread": lambda: spans + [in_second_thread(e) for e in spans],
    }
    how = rng.choice(list(changes))
    known = set(map(id, spans))
    events = [e for e in events if id(e) not in known] + changes[how]()
    return (trace | {"traceEvents": events} if isinstance(trace, dict) else events), how
