"""Reading what PyTorch's out-of-memory errors say."""

from __future__ import annotations

import re
from traceback import walk_tb

from nbprof.model.origin import SourceLine
from nbprof.model.segments import FailedAllocation
from nbprof.source.sources import Sources
from nbprof.tensors import private
from nbprof.tensors.allocator import could_expand_segments

_ON_HOST = re.compile("CPUAllocator.*(can't allocate memory|not enough memory)", re.DOTALL)
_ON_GPU = re.compile(r"(CUDA|HIP)\b.{0,20}out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
_DEVICE = re.compile(r"\b(?:GPU|on device) (\d+)")
_UNITS = ("bytes", "KiB", "MiB", "GiB")
_SIZE = rf"(\d+(?:\.\d+)?) ({'|'.join(_UNITS)})"
_MOST_LINKED_ERRORS = 100


def failed_allocation(error: BaseException | None) -> FailedAllocation | None:
    """Describe the allocation that failed, if this error or one behind it says that one did."""
    chain = errors_behind(error)
    said = [(each, text) for each in chain for text in _texts(each) if _says_so(each, text)]
    if not said:
        return None
    # A wrapper may quote the original in part. Of several in full, the outermost is the latest.
    failed, text = max(said, key=lambda pair: (bool(_DEVICE.search(pair[1])), _is_torchs(pair[0])))
    line = next(filter(None, map(users_line, (failed, *chain))), None)
    tried, in_model = _size(text, "ried to allocate {}"), any(map(_is_in_model, chain))
    if _ON_HOST.search(text):
        return FailedAllocation("cpu", tried, line=line, in_model=in_model)
    allocated, cached = _size(text, "{} is allocated by"), _size(text, "{} is reserved by")
    unreserved, allowed = _size(text, "of which {} is free"), _size(text, "{} allowed")
    if allowed is not None and unreserved is not None:
        unreserved = max(0, min(unreserved, allowed - (allocated or 0) - (cached or 0)))
    return FailedAllocation(
        device=f"cuda:{device[1]}" if (device := _DEVICE.search(text)) else "cuda",
        asked_bytes=tried or _size(text, r"Requested(?: size)?\s*: {}"),
        allocated_bytes=allocated,
        cached_bytes=cached,
        unreserved_bytes=unreserved,
        total_bytes=allowed or _size(text, r"(?:total capaci?ty of|Device limit\s*:) {}"),
        could_expand=could_expand_segments(),
        line=line,
        is_rounded=tried is not None,
        in_model=in_model,
    )


def was_making_optimizer_state(error: BaseException | None) -> bool:
    """Say whether an optimizer failed halfway through its state, which it will never complete."""
    frames = (frame for each in errors_behind(error) for frame, _ in walk_tb(each.__traceback__))
    return any(frame.f_code.co_name == private.OPTIMIZER_STATE_INIT for frame in frames)


def errors_behind(error: BaseException | None) -> list[BaseException]:
    """List the error, then its causes, contexts and members, the nearest first."""
    chain = [] if error is None else [error]
    for each in chain:
        linked = [each.__cause__, each.__context__, *each.args]
        if isinstance(each, BaseExceptionGroup):
            linked += each.exceptions
        for other in linked:
            is_new = isinstance(other, BaseException) and all(other is not e for e in chain)
            if is_new and len(chain) < _MOST_LINKED_ERRORS:
                chain.append(other)  # type: ignore[arg-type]
    return chain


def _texts(error: BaseException) -> list[str]:
    return [argument for argument in error.args if type(argument) is str]


def _says_so(error: BaseException, text: str) -> bool:
    return bool(_is_torchs(error) or _ON_HOST.search(text) or _ON_GPU.search(text))


def _is_torchs(error: BaseException) -> bool:
    kind = type(error)
    return kind.__name__ == "OutOfMemoryError" and kind.__module__.partition(".")[0] == "torch"


def _is_in_model(error: BaseException) -> bool:
    passes = private.MODULE_CALL_NAME, private.ENGINE_RUN
    return any(frame.f_code.co_name in passes for frame, _ in walk_tb(error.__traceback__))


def _size(text: str, pattern: str) -> int | None:
    match = re.search(pattern.format(_SIZE), text)
    return round(float(match[1]) * 1024 ** _UNITS.index(match[2])) if match else None


def users_line(error: BaseException) -> SourceLine | None:
    sources = Sources()
    for frame, number in reversed(list(walk_tb(error.__traceback__))):
        if sources.is_user_code(frame.f_code):
            return sources.line(frame.f_code, number)
    return None
