"""Formatting numbers and names for people to read."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TypeVar

Value = TypeVar("Value")

UNKNOWN = "?"
_TIME_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"))
_DECIMAL_UNITS = ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"))
_SIZE_UNITS = ((2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))


def duration(ns: int) -> str:
    return _scaled(ns, _TIME_UNITS, "ns")


def long_duration(ns: int) -> str:
    """As `duration`, but in minutes and hours where those are easier to read."""
    minutes, seconds = divmod(round(ns / 10**9), 60)
    if minutes < 2:
        return duration(ns)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def size(size_bytes: int) -> str:
    return _scaled(size_bytes, _SIZE_UNITS, "B")


def flop_rate(per_second: float) -> str:
    return _scaled(round(per_second), _DECIMAL_UNITS, "") + "FLOP/s"


def byte_rate(per_second: float) -> str:
    return _scaled(round(per_second), _DECIMAL_UNITS, "") + "B/s"


def rounded(value: float, digits: int = 3) -> str:
    """Keep this many significant digits, and use no exponent."""
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def percent(part: float, whole: float) -> str:
    """Never rounds something to 0%, or less than everything to 100%."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 1:
        return "<1%"
    return ">99%" if 99.5 <= share < 100 else f"{share:.0f}%"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def elided(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def known(value: Value | None, show: Callable[[Value], str]) -> str:
    return UNKNOWN if value is None else show(value)


def named_ranks(ranks: Iterable[int | range]) -> str:
    """For example "ranks 0-3, 7"."""
    runs: list[range] = []
    for run in sorted(
        (r if isinstance(r, range) else range(r, r + 1) for r in ranks), key=lambda run: run.start
    ):
        is_adjacent = bool(runs) and runs[-1].stop == run.start
        runs.append(range(runs.pop().start, run.stop) if is_adjacent else run)
    texts = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    is_several = len(runs) > 1 or any(run[1:] for run in runs)
    return f"{'ranks' if is_several else 'rank'} {', '.join(texts)}"


def _scaled(value: int, units: tuple[tuple[int, str], ...], base_unit: str) -> str:
    """Three significant digits."""
    for scale, unit in units:
        scaled = value / scale
        if scaled >= 0.9995:
            decimals = 0 if scaled >= 99.95 else 1 if scaled >= 9.995 else 2
            return f"{scaled:,.{decimals}f} {unit}"
    return f"{value} {base_unit}"
