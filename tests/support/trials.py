"""Running `%%gputry` in a kernel, and checking what it leaves and what it says to paste."""

import textwrap

from tests.support.pasting import pasted

QUICK = "--steps 3 --rounds 1"
HELPERS = """
import hashlib, multiprocessing, os, pathlib, random, sys, time, numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def seed():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)

def digest(*values):
    "Hash every bit of these, and the global generators."
    leaves = torch.utils._pytree.tree_leaves([*values, torch.get_rng_state(), random.getstate()])
    parts = [v.tolist() if hasattr(v, "tolist") else v for v in [*leaves, np.random.get_state()[1]]]
    return hashlib.sha256(repr(parts).encode()).hexdigest()

def files():
    paths = sorted(pathlib.Path().rglob("*"))
    return {str(p): p.is_file() and hashlib.sha256(p.read_bytes()).hexdigest() for p in paths}

def patches():
    import builtins, logging, signal
    optimizers = sys.modules["torch.optim.optimizer"]
    return list(map(repr, [
        nn.Module.__call__, DataLoader.__iter__, torch.save, torch.autograd.backward, builtins.open,
        sys.stdout.write.__code__, logging.Logger.callHandlers, sys.gettrace(),
        [each for each in sys.meta_path if 'nbprof' in repr(each)],
        *map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), sorted(os.environ.items()),
        len(optimizers._global_optimizer_post_hooks), multiprocessing.active_children(),
        torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"),
        torch.get_float32_matmul_precision(),
    ]))

def keep_rehearsals():
    "Have `rehearsed` hold the losses, or the outputs, of each variant of the last trials."
    from nbprof.experiments.trying.table import TrialTable
    make = vars(TrialTable).get("_make") or TrialTable.of
    def of(procedure):
        runs = (each.rehearsal for each in procedure.variants)
        rehearsed[:] = [run and [v.ravel()[0].item() for v in run.results.values] for run in runs]
        return make(procedure)
    TrialTable._make, TrialTable.of = make, of
rehearsed = []
"""


def text(code):
    return textwrap.dedent(code).strip("\n")


def tried(kernel, options, cell, **settings):
    """Give the reply, and the variants by name."""
    reply = kernel.run(f"%%gputry t {options}\n{text(cell)}", **settings)
    assert not reply.stderr
    trials = kernel.value("t.to_dict()")
    assert not trials["notes"]
    return reply, {each["name"]: each for each in trials["variants"]}


def refusal(kernel, cell):
    _, variants = tried(kernel, f"--fused {QUICK}", cell)
    assert [(name, each["status"]) for name, each in variants.items()] == [
        ("as written", "refused")
    ]
    return variants["as written"]["reason"]


def check_no_trace_is_left(kernel, setup, cell, options, state):
    """A real run after the trials must end as one without, from a fresh state and a trained one."""

    def states(is_tried):
        kernel.run(setup)
        for _ in range(2):
            if is_tried:
                before = kernel.value(f"[digest({state}), files(), patches()]")
                reply, variants = tried(kernel, f"{options} {QUICK}", cell)
                assert kernel.value(f"[digest({state}), files(), patches()]") == before
                assert all(each["rounds"] for each in variants.values()), reply.text
                assert (reply.stdout, kernel.value("t.to_dict()['state_escaped']")) == ("", False)
            kernel.run(cell)
            yield kernel.value(f"digest({state})")

    plain = list(states(is_tried=False))
    assert plain[0] != plain[1]
    assert list(states(is_tried=True)) == plain


def check_edit(kernel, setup, cell, option, words):
    """The edit must have these words, and give the variant's results and not the original's."""
    kernel.run("keep_rehearsals()")
    names = [kernel.run(setup).cell]
    reply, variants = tried(kernel, f"{option} {QUICK}", cell)
    (variant,), (_, expected) = list(variants.values())[1:], kernel.value("rehearsed")
    assert words in (variant["fix"] or ""), reply.text
    cells = text(setup), f"%%gputry t {option} {QUICK}\n{text(cell)}"
    for each in pasted(variant["fix"], dict(zip([*names, reply.cell], cells, strict=True))):
        reply = kernel.run(each)
    assert kernel.value("t.variants[1].status") == "already_on", reply.text
    assert kernel.value("rehearsed[0]")[:5] == expected[:5]
    return variant
