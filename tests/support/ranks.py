"""Made-up Kineto traces of a job's ranks."""

import numpy as np

from tests.support.traces import Job, document


def rank_documents(
    ranks=2,
    steps=20,
    late_us=lambda rank, step: 0,
    comm_us=100,
    clock_us=None,
    buckets=1,
    start_us=0,
):
    """Each step computes for about 10 ms, and then all-reduces. `late_us` adds GPU work."""
    random, jobs = np.random.default_rng(0), [Job() for _ in range(ranks)]
    for step in range(steps):
        usual_us, began = 10_000 + random.uniform(0, 1000), [job.now for job in jobs]
        for rank, job in enumerate(jobs):
            job.run(usual_us + random.uniform(0, 100), "aten::mm")
            if extra_us := late_us(rank, step):
                job.run(extra_us, "aten::sort", "sort_kernel")
        for _ in range(buckets):
            end_us = max(job.gpu_free_at for job in jobs) + comm_us
            for job in jobs:
                lasts_us = end_us - job.gpu_free_at + random.uniform(0, 20)
                job.queue("ncclDevKernel_AllReduce_Sum_f32_RING_LL", lasts_us)
        for job, start in zip(jobs, began, strict=True):
            job.wait()
            job.add_range(f"ProfilerStep#{step}", start)
    return [
        document(
            job.events,
            distributedInfo={"rank": rank, "world_size": ranks},
            baseTimeNanoseconds=10**18 + 1000 * (start_us + (clock_us or {}).get(rank, 0)),
        )
        for rank, job in enumerate(jobs)
    ]
