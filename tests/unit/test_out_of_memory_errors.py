"""The wordings of PyTorch's out-of-memory errors, rebuilt from the strings in its library."""

import pytest

from nbprof.analysis.memory.fragmentation import request_text
from nbprof.fragmentation import would_fit
from nbprof.model.segments import Block, FailedAllocation, Segment
from nbprof.tensors.out_of_memory import failed_allocation

MIB = 1 << 20
OutOfMemoryError = type("OutOfMemoryError", (RuntimeError,), {"__module__": "torch"})

ASYNC = """Allocation on device 1 would exceed allowed memory. (out of memory)
Currently allocated     : 14.00 GiB
Requested               : 2.00 MiB
Device limit            : 16.00 GiB
Free (according to CUDA): 1.00 MiB"""
REFUSED = (
    "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
    "per_process_memory_fraction limit. Requested size: 512.00 MiB"
)
ORDINARY = "CUDA out of memory. Tried to allocate {} MiB. GPU 0 has a total capacity of 16.00 GiB"


@pytest.mark.parametrize(
    ("text", "device", "asked"),
    [
        (ASYNC, "cuda:1", "2.00 MiB"),
        (REFUSED, "cuda", "512 MiB"),
        (ORDINARY.format("2.00"), "cuda:0", "up to 2.00 MiB"),
        (ORDINARY.format("20.00"), "cuda:0", "up to 20.0 MiB"),
        (ORDINARY.format("22.00"), "cuda:0", "22.0 MiB"),
    ],
)
def test_the_device_and_the_request_are_read(text, device, asked):
    failure = failed_allocation(OutOfMemoryError(text))
    assert failure.device == device
    assert request_text(failure) == asked


def test_another_librarys_error_of_that_name_is_not_pytorchs():
    error = type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})
    assert failed_allocation(error("Out of memory allocating 8,000,000,000 bytes")) is None


@pytest.mark.parametrize(
    ("gap_mib", "gap_stream", "stream", "fits"),
    [
        (20, 0, None, True),
        (5, 0, None, None),
        (1, 0, None, False),
        (20, 7, None, None),
        (20, 7, 0, False),
        (20, 7, 7, True),
    ],
)
def test_a_gap_makes_room_only_if_it_surely_serves_the_request(gap_mib, gap_stream, stream, fits):
    failure = FailedAllocation("cuda:0", 20 * MIB, 0, 0, 0, is_rounded=True, stream=stream)
    blocks = Block(0, gap_mib * MIB, False), Block(gap_mib * MIB, 50 * MIB, False)
    segments = [Segment(0, blocks, stream=gap_stream), Segment(0, (Block(1 << 30, MIB, False),))]
    assert would_fit(failure, segments, {0}) is fits
