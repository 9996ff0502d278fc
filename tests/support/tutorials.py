"""Running the tutorial notebooks, and checking their text against their output."""

import copy
import json
import os
import re
import tempfile
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.compiled import SHARED_CACHE
from tests.support.kernel import TIMEOUT_SECONDS

FOLDER = Path(__file__).parents[2] / "notebooks"
MIB = 1 << 20

# The kernel sends the data behind each result that it displays, so no claim rests on its wording.
_FIGURES = "text/x-figures"
_RESULTS = ("Profile", "Comparison", "WhatIf", "Memory", "State", "Trials", "Timings")
_SEND_FIGURES = f"""
def _send_figures():
    import json
    from IPython.core.formatters import BaseFormatter

    class Figures(BaseFormatter):
        format_type = {_FIGURES!r}

        def __call__(self, shown):
            kind = type(shown).__name__
            if kind == "DataFrame":
                return '{{"DataFrame": %s}}' % shown.reset_index().to_json(orient="records")
            if kind in {_RESULTS!r}:
                return json.dumps({{kind: shown.to_dict()}})

    formatter = get_ipython().display_formatter
    formatter.formatters[Figures.format_type] = Figures(parent=formatter)

_send_figures()
"""
# The part of that data which stays with the output. None keeps the whole value.
_KEPT = {
    "Profile": {
        "bottleneck": None,
        "breakdown": None,
        "inference": None,
        "run": None,
        "findings": dict.fromkeys(["rule", "source", "message", "fix"]),
        "lines": dict.fromkeys(
            ["source", "self_cpu_ns", "self_gpu_ns", "fused_into", "graph_break"]
        ),
        "steps": dict.fromkeys(["start_ns", "kind"]),
        "compiles": dict.fromkeys(["start_ns", "recompile"]),
    },
    "Comparison": {
        **dict.fromkeys(["verdict", "step_ratio", "judged_by"]),
        "lines": dict.fromkeys(["before_source", "after_cpu_ns"]),
    },
    "Memory": {
        "holders": dict.fromkeys(["name", "kind", "bytes", "graph_bytes"]),
        "failure": None,
    },
    "State": {"fork_safe": None, "initialised_by": None, "devices": {"context_created_by": None}},
}


def number(path):
    return int(Path(path).name.partition("-")[0])


TUTORIALS = sorted(FOLDER.glob("*.ipynb"), key=number)


def executed(path, again=True):
    """Run a tutorial in an empty folder. Return it, and copies of the cells that ran a second time.

    Those are the ones that are profiled or have a claim, except `%%gputry`, which repeats its own.
    The set-up is not repeated for them.
    """
    notebook = nbformat.read(path, 4)
    ids = {claim.cell for claim in CLAIMS[number(path)]}
    ids |= {cell.id for cell in notebook.cells if cell.source.startswith("%%gpuprofile")}
    ids -= {cell.id for cell in notebook.cells if cell.source.startswith("%%gputry")}
    repeated = [copy.deepcopy(cell) for cell in notebook.cells if again and cell.id in ids]
    both = nbformat.v4.new_notebook(metadata=notebook.metadata)
    both.cells = [*notebook.cells, *repeated]
    client = NotebookClient(
        both,
        timeout=TIMEOUT_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        extra_arguments=[f"--IPKernelApp.code_to_run={_SEND_FIGURES}"],
        shutdown_kernel="immediate",
    )
    with tempfile.TemporaryDirectory() as folder:
        client.execute(cwd=folder, env={**os.environ, **SHARED_CACHE, "OMP_NUM_THREADS": "1"})
        assert not (left := os.listdir(folder)), f"{path} left files behind: {left}"
    notebook.metadata = both.metadata
    for output in (output for cell in both.cells for output in cell.get("outputs", [])):
        if figures := output.get("data", {}).pop(_FIGURES, None):
            kept = {kind: _part(d, _KEPT.get(kind)) for kind, d in json.loads(figures).items()}
            output.metadata["figures"] = json.dumps(kept)
    return notebook, repeated


def _part(data, keys):
    if keys is None or data is None:
        return data
    if isinstance(data, list):
        return [_part(each, keys) for each in data]
    return {key: _part(data[key], inner) for key, inner in keys.items()}


class Shown:
    """What a cell shows. Unless `is_strict`, it allows for the timings of a busy machine."""

    def __init__(self, cell, is_strict):
        self._is_strict = is_strict
        texts = (o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs)
        self.text = "\n".join(texts)
        figures = {}
        for output in cell.outputs:
            figures |= json.loads(output.get("metadata", {}).get("figures", "{}"))
        self.profile, self.comparison = figures.get("Profile"), figures.get("Comparison")
        self.trials, self.timings = figures.get("Trials"), figures.get("Timings")
        self.memory, self.state = figures.get("Memory"), figures.get("State")
        self.what_if, self.rows = figures.get("WhatIf"), figures.get("DataFrame")

    def finds(self, rule, source="", message="", fix=""):
        wanted = {"source": source, "message": message, "fix": fix}
        return any(
            each["rule"] == rule and all(part in (each[key] or "") for key, part in wanted.items())
            for each in self.profile["findings"]
        )

    def leads_with(self, rule, source="", message="", fix=""):
        if self._is_strict and [each["rule"] for each in self.profile["findings"][:1]] != [rule]:
            return False
        return self.finds(rule, source, message, fix)

    def is_faster(self):
        if self._is_strict:
            return self.comparison["verdict"] == "faster"
        return self.comparison["step_ratio"] < 0.9

    def second_candidate_is_faster(self):
        row = self.timings["candidates"][1]
        return row["verdict"] == "faster" if self._is_strict else row["ratio"] < 0.9

    def variant_is_faster(self):
        row = self.trials["variants"][1]
        return row["verdict"] == "faster" if self._is_strict else 1 / row["speedup"] < 0.9

    def lines(self, source):
        return [each for each in self.profile["lines"] if source in (each["source"] or "")]

    def own_ns(self, source):
        """The time of a line's own kernels, or with no GPU its own time on the host."""
        is_on_a_gpu = any(each["self_gpu_ns"] for each in self.profile["lines"])
        key = "self_gpu_ns" if is_on_a_gpu else "self_cpu_ns"
        return sum(each[key] for each in self.lines(source))

    def share_of(self, cause):
        breakdown = self.profile["breakdown"]
        return breakdown["ns_by_cause"][cause] / breakdown["window_ns"]

    def column(self, name):
        return [row[name] for row in self.rows]

    def printed(self, name):
        """The number that the cell printed after `name`."""
        return float(re.search(rf"^{name}: ([\d.]+)", self.text, re.MULTILINE)[1])

    def held(self, **match):
        holders = self.memory["holders"]
        return sum(each["bytes"] for each in holders if match.items() <= each.items())

    def predicted_ratio(self):
        return self.what_if["after_ns"] / self.what_if["before_ns"]

    def compiling_steps(self):
        """For each compile, the index of its step."""
        starts_ns = [step["start_ns"] for step in self.profile["steps"]]
        return [bisect(starts_ns, each["start_ns"]) - 1 for each in self.profile["compiles"]]


@dataclass(frozen=True)
class Claim:
    cell: str
    words: str
    """As they are in the tutorial's text."""
    holds: Callable[[Shown], bool]
    machines: tuple[str, ...] = ("cpu", "gpu", "simulator")


def false_claims(path, cells, machine="cpu", is_strict=False):
    """Describe each claim that these cells' outputs do not bear out. Empty if there is none."""
    cells, problems = {cell.id: cell for cell in cells}, []
    for claim in CLAIMS[number(path)]:
        if machine in claim.machines:
            shown = Shown(cells[claim.cell], is_strict)
            try:
                problem = None if claim.holds(shown) else "does not bear that out"
            except (LookupError, TypeError, ValueError) as error:
                problem = f"lacks the figures for that ({error!r})"
            if problem:
                problems.append(
                    f'{Path(path).name} says "{claim.words}", but cell {claim.cell} {problem}:'
                    f"\n{shown.text}"
                )
    return "\n\n".join(problems)


CPU, GPU = ("cpu",), ("gpu", "simulator")
REAL = ("cpu", "gpu")
"""The simulator invents its timings, and computes nothing."""

CLAIMS = {
    1: [
        Claim(
            "before",
            "most of each step goes on Python code",
            lambda s: s.profile["bottleneck"] == "python" and s.share_of("python") > 0.5,
        ),
        Claim(
            "before",
            "**The top finding** names a line of `position_codes`",
            lambda s: s.leads_with("python-bound", "rows"),
        ),
        Claim("before", "also in functions from earlier cells", lambda s: s.lines("rows =")),
        Claim(
            "lines",
            "These lines took the most time of their own",
            lambda s: any("rows =" in source for source in s.column("source")),
        ),
        Claim("after", "the loop is faster", Shown.is_faster),
        Claim(
            "after",
            "the slow lines no longer run",
            lambda s: any(
                "rows =" in (line["before_source"] or "") and not line["after_cpu_ns"]
                for line in s.comparison["lines"]
            ),
        ),
    ],
    2: [
        Claim("first", "the loop waits for batches", lambda s: s.finds("dataloader")),
        Claim(
            "first",
            "On a CPU, another is that the attention is computed in separate steps",
            lambda s: s.finds("unfused-attention"),
            CPU,
        ),
        Claim(
            "timed",
            "The results agree",
            lambda s: s.timings["candidates"][1]["results_agree"],
            REAL,
        ),
        Claim(
            "timed", "on a CPU the fused operator is faster", Shown.second_candidate_is_faster, CPU
        ),
        Claim("tried", "Two workers are faster", Shown.variant_is_faster),
        Claim(
            "tried",
            "the edit is there to copy",
            lambda s: "num_workers=2, persistent_workers=True" in s.trials["variants"][1]["fix"],
        ),
        Claim(
            "tried",
            "The loss has not moved",
            lambda s: s.trials["variants"][1]["result_change"] < 1e-4,
            REAL,
        ),
        Claim("second", "With both fixes, the loop is faster", Shown.is_faster),
    ],
    3: [
        Claim(
            "stopped",
            "ends after ten steps, and the report estimates how long all 100,000 would take",
            lambda s: (
                (s.profile["run"]["steps"], s.profile["run"]["planned_steps"]) == (10, 100_000)
            ),
        ),
        Claim(
            "watched",
            "`--watch-only` traces nothing",
            lambda s: s.profile["lines"] == [] and s.profile["run"]["steps"] == 120,
        ),
        Claim(
            "watched",
            "the top finding is that steps get slower",
            lambda s: s.leads_with("slowdown"),
        ),
        Claim(
            "late",
            "the top finding names the line in `learning_curve`",
            lambda s: s.leads_with("python-bound", "np.mean(history"),
        ),
        Claim("mended", "The slowdown is gone", lambda s: not s.finds("slowdown")),
        Claim(
            "totals",
            "the run takes less than half as long",
            lambda s: s.printed("after") < s.printed("before") / 2,
        ),
    ],
    4: [
        Claim(
            "leaking",
            "Memory rises by 2 MiB a step",
            lambda s: s.finds("memory-growth", message="2.00 MiB"),
        ),
        Claim(
            "leaking",
            "The finding about it names the line that allocated what stayed",
            lambda s: s.finds("memory-growth", "hidden = body(inputs)"),
        ),
        Claim("mended", "the finding goes", lambda s: not s.finds("memory-growth")),
        Claim(
            "graph",
            "`losses` is the largest holder: through their graphs, those 80 bytes keep 40 MiB",
            lambda s: (
                "take 80 bytes" in s.text
                and s.memory["holders"][0]["name"] == "losses"
                and s.memory["holders"][0]["graph_bytes"] // MIB == 40
            ),
        ),
        Claim("no-graph", "that memory is free", lambda s: 0 < s.held(name="losses") < MIB),
        Claim("output", "A cell's result stays in `Out`", lambda s: s.text.startswith("tensor(")),
        Claim(
            "failure",
            "The report names the line that asked, and how much it asked for",
            lambda s: (
                "torch.outer" in s.memory["failure"]["line"]["source"]
                and s.memory["failure"]["asked_bytes"] == 4 * 2**50
            ),
        ),
        Claim(
            "left",
            "The traceback holds the 128 MiB of `features`. The notebook's outputs hold 64 MiB",
            lambda s: (s.held(kind="traceback"), s.held(kind="output")) == (128 * MIB, 64 * MIB),
        ),
        Claim(
            "release",
            "no output or traceback holds a tensor, and your variables are untouched",
            lambda s: s.held() - s.held(kind="variable") < MIB and s.held(name="hidden") == 2 * MIB,
        ),
    ],
    5: [
        Claim(
            "loaded",
            "The GPU is idle for over a third of the time, waiting for the host",
            lambda s: s.share_of("launch") > 1 / 3,
        ),
        Claim("loaded", "it has no source lines", lambda s: s.profile["lines"] == []),
        Claim("faster-gpu", "would save under a third", lambda s: 2 / 3 < s.predicted_ratio() < 1),
        Claim("faster-both", "To save nearly half", lambda s: 0.5 <= s.predicted_ratio() < 0.55),
        Claim(
            "judged",
            "Both lines do the same FLOPs",
            lambda s: s.rows[0]["flops"] == s.rows[1]["flops"] > 0,
        ),
        Claim(
            "judged",
            "the first reads all the weights again for each row",
            lambda s: s.rows[0]["bytes"] > 100 * s.rows[1]["bytes"],
        ),
        Claim(
            "judged",
            "it is bound by memory and computes at a fraction of the second's rate",
            lambda s: (
                s.rows[0]["bound"] == "memory"
                and s.rows[0]["flops_per_second"] < s.rows[1]["flops_per_second"]
            ),
        ),
        Claim("judged", "is bound by computing", lambda s: s.rows[1]["bound"] == "compute", REAL),
    ],
    6: [
        Claim(
            "inside",
            "Each matrix product has its own time",
            lambda s: s.own_ns("h = x @ weights") and s.own_ns("return h @ weights"),
        ),
        Claim(
            "inside",
            "its time is on that later line",
            lambda s: s.own_ns("h.sigmoid()") and not s.own_ns("h.sin()"),
        ),
        Claim(
            "inside",
            'On a GPU, the line with `sin` says "fused into line 5"',
            lambda s: [each["fused_into"] for each in s.lines("h.sin()")] == [5],
            GPU,
        ),
        Claim("inside", "On a CPU it is left out", lambda s: not s.lines("h.sin()"), CPU),
        Claim(
            "inside",
            'The line with `print` says "graph break"',
            lambda s: s.lines("print(")[0]["graph_break"],
        ),
        Claim("before", "Every step compiles", lambda s: s.compiling_steps() == [*range(5)]),
        Claim(
            "before",
            "the top finding says what changed",
            lambda s: s.leads_with("recompile", message="from 103 to 104"),
        ),
        Claim(
            "after",
            "Now there is one compile, in the first step",
            lambda s: s.compiling_steps() == [0] and not s.finds("recompile"),
        ),
        Claim(
            "after",
            "The comparison leaves that out as warm-up, and the rest is far faster",
            lambda s: s.comparison["judged_by"] == "after_warmup" and s.is_faster(),
        ),
    ],
    7: [
        Claim(
            "plain",
            "Each token is a step, and the report gives the time to the first token",
            lambda s: (
                [step["kind"] for step in s.profile["steps"]] == ["prefill"] + ["decode"] * 15
                and s.profile["inference"]["first_token_ns"] > 0
            ),
        ),
        Claim(
            "plain",
            "The top finding is that there is no key-value cache",
            lambda s: s.leads_with("no-kv-cache"),
        ),
        Claim("cached", "On a CPU, each later token is now much faster", Shown.is_faster, CPU),
        Claim("same", "The tokens are the same", lambda s: "tokens: True" in s.text, REAL),
        Claim(
            "same",
            "under a tenth of the FLOPs",
            lambda s: 0 < s.printed("cached") < s.printed("plain") / 10,
        ),
        Claim(
            "rates",
            "the batch makes several times as many tokens a second",
            lambda s: s.rows[1]["tokens a second"] > 3 * s.rows[0]["tokens a second"],
        ),
    ],
    8: [
        Claim("slow", "Each batch of `fit` is a step", lambda s: len(s.profile["steps"]) == 16),
        Claim(
            "slow",
            "the loop waits for batches, and its code sets the dataset's `workers`",
            lambda s: s.leads_with("dataloader", fix="data.workers = "),
        ),
        Claim("quick", "With workers, `fit` is faster", Shown.is_faster),
        Claim(
            "before",
            "`jax.jit` compiles again at every step",
            lambda s: set(s.compiling_steps()) == set(range(5)),
        ),
        Claim(
            "before",
            "The top finding says how the input changed",
            lambda s: s.leads_with("recompile", message="511"),
        ),
        Claim(
            "after",
            "Now only the first step compiles",
            lambda s: set(s.compiling_steps()) == {0} and not s.finds("recompile"),
        ),
        Claim(
            "after",
            "The comparison leaves that out as warm-up, and the rest is far faster",
            lambda s: s.comparison["judged_by"] == "after_warmup" and s.is_faster(),
        ),
    ],
    9: [
        Claim(
            "fork",
            "Profiling initialises nothing either",
            lambda s: "Fork is safe: True and works: True" in s.text,
        ),
        Claim("context", "forking stays safe", lambda s: s.state["fork_safe"], CPU),
        Claim(
            "initialised",
            "PyTorch's own flag stays False",
            lambda s: "PyTorch says initialised: False" in s.text,
        ),
        Claim(
            "initialised",
            "forking is no longer safe, and `%gpustate` names the cell",
            lambda s: (
                not s.state["fork_safe"] and "is_available" in s.state["initialised_by"]["source"]
            ),
            GPU,
        ),
        Claim(
            "context",
            "`%gpustate` names the line",
            lambda s: (
                [made["line"] for d in s.state["devices"] if (made := d["context_created_by"])]
                == [3]
            ),
            GPU,
        ),
    ],
    10: [
        Claim(
            "before",
            "The top finding names rank 1, and the line on which it spends more time",
            lambda s: s.leads_with("straggler", "time.sleep", "Rank 1"),
        ),
        Claim(
            "ranks",
            "Rank 0 seems to communicate far longer",
            lambda s: s.column("comm_ns")[0] > 2 * s.column("comm_ns")[1],
        ),
        Claim("after", "There is no straggler now", lambda s: not s.finds("straggler")),
        Claim(
            "after",
            "the reading itself, which the top finding points at",
            lambda s: s.leads_with("python-bound", "time.sleep"),
        ),
        Claim("totals", "it is shorter", lambda s: s.printed("after") < s.printed("before")),
        Claim(
            "part",
            "The reading is that step's costliest line",
            lambda s: "time.sleep" in s.column("source")[0],
        ),
    ],
}
