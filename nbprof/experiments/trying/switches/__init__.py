"""The switches. Each is a file that applies, undoes, verifies and words one change."""

from nbprof.experiments.trying.switches import amp, batch, compile, fused, no_grad, tf32, workers
from nbprof.experiments.trying.switches.base import Switch

SWITCHES: dict[str, type[Switch]] = {
    "compile": compile.Compile,
    "amp": amp.Amp,
    "tf32": tf32.Tf32,
    "fused": fused.Fused,
    "no-grad": no_grad.NoGrad,
    "workers": workers.Workers,
    "batch": batch.Batch,
}
