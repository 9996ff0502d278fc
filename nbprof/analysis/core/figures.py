"""Combining the rows of several processes. Each field's annotation declares how."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from operator import itemgetter
from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

Row = TypeVar("Row")


def _sum_of_known(values: list[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def sum_by_key(mappings: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sums = Counter[str]()
    for mapping in mappings:
        sums.update(mapping)
    return dict(sums)


Name: TypeAlias = Annotated[str, itemgetter(0)]
"""The same in all the rows that are combined."""
Total: TypeAlias = Annotated[int, sum]
TotalIfKnown: TypeAlias = Annotated[int | None, _sum_of_known]
TotalByName: TypeAlias = Annotated[Mapping[str, int], sum_by_key]


def combined(rows: Sequence[Row]) -> Row:
    """Make one row of several. Every field must be `Annotated` with a function of its values."""
    row_type = type(rows[0])
    rules = _rules_of(row_type)  # type: ignore[arg-type]
    if len(rows) == 1:
        return rows[0]
    return row_type(
        **{name: rule([getattr(r, name) for r in rows]) for name, rule in rules.items()}
    )


def combined_by(tables: Iterable[Iterable[Row]], key: Callable[[Row], Hashable]) -> list[Row]:
    """Combine the rows that have the same key. Repeats of a key within one table stay apart."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for table in tables:
        seen = Counter[Hashable]()
        for row in table:
            seen[key(row)] += 1
            groups[key(row), seen[key(row)]].append(row)
    return [combined(rows) for rows in groups.values()]


@cache
def _rules_of(row_type: type) -> dict[str, Callable[[list[Any]], Any]]:
    hints = get_type_hints(row_type, include_extras=True)
    hints = {field.name: hints[field.name] for field in fields(row_type) if field.init}
    if bare := [name for name, hint in hints.items() if not hasattr(hint, "__metadata__")]:
        raise TypeError(f"{row_type.__name__} does not declare how to combine {', '.join(bare)}")
    return {name: hint.__metadata__[0] for name, hint in hints.items()}
