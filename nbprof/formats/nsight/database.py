"""Reading an SQLite file whose tables and columns vary, and which may be damaged."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbprof.formats.io.input_file import Progress

_BATCH_ROWS = 4096


def open_read_only(path: Path) -> sqlite3.Connection:
    # An immutable file gets no lock and no journal, so its folder can be read-only.
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
    connection.text_factory = lambda text: text.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    # Despite its name, this is what lets SQLite read the start of a file that was cut off.
    connection.execute("PRAGMA writable_schema = ON")
    return connection


class Database:
    """Reads tables, taking an absent one as empty and an absent column as None."""

    def __init__(self, connection: sqlite3.Connection, progress: Progress) -> None:
        self.is_damaged = False
        self._connection, self._progress = connection, progress
        self._rows_read = self._rows_expected = 0
        # Views and virtual tables have no pages of their own, and can compute without end.
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self._tables = {name for (name,) in connection.execute(query)}

    def has(self, table: str) -> bool:
        return table in self._tables

    def expect(self, *tables: str) -> None:
        """Say which tables the progress is to cover."""
        for table in filter(self.has, tables):
            for rows in self._query(f"SELECT max(rowid) FROM {table}"):
                self._rows_expected += rows[0][0] if isinstance(rows[0][0], int) else 0

    def batches(self, table: str, *columns: str) -> Iterator[list[tuple[Any, ...]]]:
        """Yield batches of rows, as a tuple of values for each column."""
        for rows in self._select(table, columns):
            yield list(zip(*rows, strict=True))
            self._rows_read += len(rows)
            self._progress(self._rows_read, max(self._rows_read, self._rows_expected))

    def rows(self, table: str, *columns: str, most: int = _BATCH_ROWS) -> list[Any]:
        return next(self._select(table, columns), [])[:most]

    def look_up(self, table: str, column: str, id: Any) -> Any:
        rows = next(self._query(f"SELECT {column} FROM {table} WHERE id = ? LIMIT 1", id), None)
        return rows[0][0] if rows else None

    def _select(self, table: str, columns: tuple[str, ...]) -> Iterator[list[Any]]:
        if not self.has(table):
            return iter(())
        present = {row[1] for rows in self._query(f"PRAGMA table_info({table})") for row in rows}
        selected = ", ".join(f'"{name}"' if name in present else "NULL" for name in columns)
        return self._query(f"SELECT {selected} FROM {table}")

    def _query(self, query: str, *parameters: Any) -> Iterator[list[Any]]:
        """Batches of rows, up to any damage."""
        rows = []
        try:
            for row in self._connection.execute(query, parameters):
                rows.append(row)
                if len(rows) == _BATCH_ROWS:
                    yield rows
                    rows = []
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            self.is_damaged = True
        if rows:
            yield rows
