"""Running the tutorial notebooks, and checking their text against their output."""

import copy
import json
import os
import re
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.kernel import TIMEOUT_SECONDS

FOLDER = Path(__file__).parents[2] / "notebooks"
MIB = 1 << 20

# The kernel sends the data behind each result that it displays, so no claim rests on its wording.
_FIGURES = "text/x-figures"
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
            if kind in ("Profile", "Comparison", "WhatIf", "Memory", "State"):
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
        "truncated": None,
        "findings": dict.fromkeys(["rule", "source", "message"]),
        "lines": {"source": None},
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
    """Run a tutorial as Jupyter does. Return it, and copies of the cells that ran a second time.

    Those are the ones that are profiled or have a claim. The set-up is not repeated for them.
    """
    notebook = nbformat.read(path, 4)
    ids = {claim.cell for claim in CLAIMS[number(path)]}
    ids |= {cell.id for cell in notebook.cells if cell.source.startswith("%%gpuprofile")}
    repeated = [copy.deepcopy(cell) for cell in notebook.cells if again and cell.id in ids]
    both = nbformat.v4.new_notebook(metadata=notebook.metadata)
    both.cells = [*notebook.cells, *repeated]
    NotebookClient(
        both,
        timeout=TIMEOUT_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        extra_arguments=[f"--IPKernelApp.code_to_run={_SEND_FIGURES}"],
    ).execute(cwd=str(FOLDER), env={**os.environ, "OMP_NUM_THREADS": "1"})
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
        kinds = ("Profile", "Comparison", "WhatIf", "Memory", "State", "DataFrame")
        self.profile, self.comparison, self.what_if, self.memory, self.state, self.rows = map(
            figures.get, kinds
        )

    def finds(self, rule, source="", message=""):
        return any(
            each["rule"] == rule and source in (each["source"] or "") and message in each["message"]
            for each in self.profile["findings"]
        )

    def leads_with(self, rule, source="", message=""):
        if self._is_strict and [each["rule"] for each in self.profile["findings"][:1]] != [rule]:
            return False
        return self.finds(rule, source, message)

    def is_faster(self):
        if self._is_strict:
            return self.comparison["verdict"] == "faster"
        return self.comparison["step_ratio"] < 0.9

    def share_of(self, cause):
        breakdown = self.profile["breakdown"]
        return breakdown["ns_by_cause"][cause] / breakdown["window_ns"]

    def column(self, name):
        return [row[name] for row in self.rows]

    def rows_by(self, name):
        return {row[name]: row for row in self.rows}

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
        Claim(
            "first",
            "The top finding is `dataloader`",
            lambda s: s.leads_with("dataloader") and not s.profile["truncated"],
        ),
        Claim(
            "second",
            "The loop is faster without the wait",
            lambda s: s.is_faster() and not s.finds("dataloader"),
        ),
        Claim(
            "second",
            "`python-bound` points at `statistics.stdev`",
            lambda s: s.leads_with("python-bound", "statistics.stdev"),
        ),
        Claim("third", "That helped too", Shown.is_faster),
        Claim(
            "third",
            "On a CPU, the top finding is now `unfused-attention`",
            lambda s: s.leads_with("unfused-attention"),
            CPU,
        ),
        Claim("fourth", "That finding is gone", lambda s: not s.finds("unfused-attention")),
        Claim("fourth", "on a CPU the loop is faster again", Shown.is_faster, CPU),
        Claim("total", "made fast in three steps", Shown.is_faster),
    ],
    3: [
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
    4: [
        Claim(
            "leaking",
            "Memory rises by 2 MiB a step",
            lambda s: s.finds("memory-growth", message="2.00 MiB"),
        ),
        Claim(
            "leaking",
            "`memory-growth` names the line that allocated what stayed",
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
            lambda s: s.held() - s.held(kind="variable") < MIB and s.held(name="inputs") == 2 * MIB,
        ),
    ],
    5: [
        Claim(
            "before",
            "The top finding, `recompile`, says what changed",
            lambda s: s.leads_with("recompile", message="105"),
        ),
        Claim(
            "before",
            "there are two pieces to compile for each length",
            lambda s: sorted(s.compiling_steps()) == sorted([*range(6)] * 2),
        ),
        Claim(
            "signposts",
            "Ours give the length of the batch",
            lambda s: s.column("parameters") == [{"length": n} for n in range(100, 106)],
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
    6: [
        Claim("loaded", "it has no source lines", lambda s: s.profile["lines"] == []),
        Claim(
            "loaded",
            "nearly all of its time is in a few steps",
            lambda s: "Nearly all of it is in 3 of" in s.profile["findings"][0]["message"],
        ),
        Claim(
            "annotations",
            "include three checkpoints",
            lambda s: s.rows_by("name")["checkpoint"]["count"] == 3,
        ),
        Claim(
            "part",
            "the longest event is a checkpoint",
            lambda s: s.column("name")[0] == "checkpoint",
        ),
        Claim(
            "fixed",
            "take less than half as long on average",
            lambda s: s.printed("fixed") < s.printed("theirs") / 2,
        ),
    ],
    7: [
        Claim(
            "before",
            "`straggler` names rank 1, and the line on which it spends more time",
            lambda s: s.finds("straggler", "time.sleep", "Rank 1"),
        ),
        Claim(
            "ranks",
            "Rank 0 seems to communicate far longer",
            lambda s: s.column("comm_ns")[0] > 2 * s.column("comm_ns")[1],
        ),
        Claim("after", "There is no straggler now", lambda s: not s.finds("straggler")),
        Claim(
            "after",
            "the reading itself, which `python-bound` points at",
            lambda s: s.leads_with("python-bound", "time.sleep"),
        ),
        Claim("totals", "it is shorter", lambda s: s.printed("after") < s.printed("before")),
    ],
    8: [
        Claim(
            "before",
            "`jax.jit` compiles again at every step",
            lambda s: set(s.compiling_steps()) == set(range(8)),
        ),
        Claim(
            "before",
            "The top finding, `recompile`, says how the input changed",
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
            "training",
            "The GPU is idle for over 90% of the time. The top finding is `launch-bound`",
            lambda s: (
                s.share_of("compute") + s.share_of("copy") < 0.1 and s.leads_with("launch-bound")
            ),
        ),
        Claim("faster-gpu", "would save almost nothing", lambda s: s.predicted_ratio() > 0.98),
        Claim("faster-host", "would halve the time", lambda s: 0.48 < s.predicted_ratio() < 0.52),
        Claim(
            "busy",
            "It keeps the GPU busy, and there a GPU twice as fast would save over a third",
            lambda s: s.share_of("compute") > 0.9 and s.predicted_ratio() < 2 / 3,
        ),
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
    10: [
        Claim(
            "plain",
            "Each token is a step, and the report gives the time to the first token",
            lambda s: (
                [step["kind"] for step in s.profile["steps"]] == ["prefill"] + ["decode"] * 15
                and s.profile["inference"]["first_token_ns"] > 0
            ),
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
}
