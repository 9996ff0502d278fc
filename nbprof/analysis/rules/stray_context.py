"""A device has a context that nothing uses. It costs memory rather than time."""

from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
from nbprof.model.lines import SourceLine
from nbprof.model.state import stray_context_warning


def check(evidence: Evidence) -> Diagnosis | None:
    state = evidence.trace.state_after
    strays = [device for device in state.devices if device.context_is_stray] if state else []
    if not strays:
        return None
    origin, line = strays[0].context_created_by, None
    if origin and origin.file and origin.line:
        line = SourceLine(origin.file, origin.line, origin.source)
    return Diagnosis(
        "stray-context",
        Stake(line=line),
        " ".join(map(stray_context_warning, strays)),
        "Name the device in calls such as synchronize(), mem_get_info() and torch.load(), or hide "
        "the others with CUDA_VISIBLE_DEVICES. %gpustate shows which cell created it.",
    )
