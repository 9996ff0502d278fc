"""Following a finding's advice as a user would: paste its code where it says, and run again."""

import re
import textwrap
from pathlib import Path

_HEADING = re.compile(r"# (Before|In place of) (In\[\d+\]) lines? (\d+)(?: to (\d+))?:\n")


def pasted(fix, cells):
    """Give the texts of these cells, which are by name, with the fix made."""
    cells, parts = dict(cells), _HEADING.split(fix)[1:]
    edits = [parts[index : index + 5] for index in range(0, len(parts), 5)]
    assert edits, fix
    for how, name, first, last, code in sorted(edits, key=lambda edit: int(edit[2]))[::-1]:
        lines, start = cells[name].split("\n"), int(first) - 1
        indent = re.match(r"\s*", lines[start])[0]
        end = start if how == "Before" else int(last or first)
        lines[start:end] = textwrap.indent(code.rstrip("\n"), indent).split("\n")
        cells[name] = "\n".join(lines)
    return list(cells.values())


class Notebook:
    """A set-up cell and a profiled one. `between` runs after each recording."""

    def __init__(self, kernel, setup, cell, between="", options=""):
        self.kernel, self._between = kernel, between
        self.cells = [textwrap.dedent(each).strip("\n") for each in (setup, cell)]
        self.cells[1] = f"%%gpuprofile {options}\n{self.cells[1]}"
        self._run()

    def _run(self):
        self._names = [self.kernel.run(cell).cell for cell in self.cells]
        self.kernel.run(f"judged = nbprof.last()\n{self._between}")
        self.findings = self.kernel.value("judged.to_dict()['findings']")
        self.rules = [each["rule"] for each in self.findings]

    def finding(self, rule):
        assert rule in self.rules, self.kernel.value("str(judged)")
        return self.findings[self.rules.index(rule)]

    def paste(self, fix):
        self.cells = pasted(fix, dict(zip(self._names, self.cells, strict=True)))
        self._run()

    def check_fix(self, rule, words):
        """The finding's code must have these words, run, and end the finding."""
        finding = self.finding(rule)
        assert words in (finding["fix"] or ""), finding
        self.paste(finding["fix"])
        assert rule not in self.rules, self.findings


def as_if_on(card):
    """Give code that has the recording judged as if another card had made it."""
    capability = {"P100": (6, 0), "T4": (7, 5), "GTX 1650": (7, 5), "A100": (8, 0)}[card]
    return textwrap.dedent(f"""
        import dataclasses, sys
        sys.path.append({str(Path(__file__).parents[2])!r})
        from tests.support.traces import changed, profile_from, trace_of
        trace = trace_of(judged)
        cards = {{
            index: dataclasses.replace(each, name={card!r}, capability={capability})
            for index, each in trace.devices.info.items()
        }}
        judged = profile_from(changed(trace, info=cards))
    """)
