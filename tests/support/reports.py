"""Finding the parts of a profile's report among its blocks."""

from nbprof.views.report.blocks import FindingCard, TimeBar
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
