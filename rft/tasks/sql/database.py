"""What the checker needs from a database, whichever kind it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rft.tasks.sql.rows import Row, cell

MOST_ROWS = 100_000
MOST_CHARACTERS = 20_000_000
ONLY_READING = "only one statement, which reads and changes nothing, is allowed"


class QueryError(Exception):
    """The query is at fault, and not the database. The message finishes "The query failed: "."""


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    reads_table: bool


class Database(Protocol):
    dialect: str
    """Its name for people."""
    grammar: str
    """Its name for sqlglot."""
    columns: dict[str, list[str]]
    """Their names, by table."""

    def tables(self) -> dict[str, list[str]]:
        """Each table and view with its columns, spelled as in a CREATE statement."""

    def spelled(self, name: str) -> str:
        """A table's or a column's, in quotes if it needs them."""

    def run(self, query: str) -> Result:
        """Raises QueryError where the query is at fault."""

    def close(self) -> None: ...


def too_slow(seconds: float) -> QueryError:
    return QueryError(f"it ran for more than {seconds:g} seconds (task.timeout)")


def fetched(cursor: Iterable[Sequence[object]]) -> list[Row]:
    rows: list[Row] = []
    characters = 0
    for values in cursor:
        rows.append(tuple(map(cell, values)))
        characters += sum(len(value or " ") for value in rows[-1])
        if len(rows) > MOST_ROWS or characters > MOST_CHARACTERS:
            raise QueryError(f"it returns more than {MOST_ROWS:,} rows or {MOST_CHARACTERS:,} characters")
    return rows
