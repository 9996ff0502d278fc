"""Finding the parts of a profile's report among its blocks."""

import re
from itertools import takewhile

from nbprof.analysis.time.causes import Cause
from nbprof.units import percent
from nbprof.views.render.text import render_text
from nbprof.views.report.blocks import (
    FindingCard,
    Fold,
    Overview,
    Report,
    Sentences,
    TimeBar,
    Warnings,
)
from nbprof.views.report.table import Table


def time_bar(profile):
    (bar,) = profile._report.all(TimeBar)
    return bar


def finding_cards(profile):
    return profile._report.all(FindingCard)


def tables(profile):
    return profile._report.all(Table)


def source_rows(profile):
    """Those of the table on the first screen."""
    return next(each for each in tables(profile) if each.title.startswith("Your code")).rows


def details(profile):
    """The sentences that are folded under Details."""
    (fold,) = [each for each in profile._report.all(Fold) if each.title == "Details"]
    return " ".join(text for each in Report([fold]).all(Sentences) for text in each.texts)


def above_the_table(profile):
    """The text of the first screen, but for warnings."""
    blocks = takewhile(lambda each: not isinstance(each, Table | Overview), profile._report.blocks)
    return render_text(Report(each for each in blocks if not isinstance(each, Warnings)))


def check_the_first_screen(profile):
    """Each thing has one figure: the headline and the top finding repeat the bar's shares."""
    parts, time = time_bar(profile).parts, profile._analysis.breakdown
    if time is None:
        return
    sums = time.idle_ns, time.busy_ns, time.ns_by_cause[Cause.COMPUTE]
    shares = {part.percent for part in parts if part.is_named}
    shares |= {percent(ns, time.window_ns) for ns in sums}
    assert set(re.findall(r"[<>]?\d+%", profile._report.headline)) <= shares
    for card, finding in zip(finding_cards(profile), profile.findings, strict=True):
        if finding.share:
            assert card.figure.endswith(
                tuple(f"({part.percent})" for part in parts if part.meaning == card.title)
            )
